"""Makes a timm backbone with the weights that were asked for, or stops."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.models import PretrainedCfg
from torch import nn

from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import say

WEIGHTS_FILE = "model.safetensors"
OTHER_STARTS = (
    "In params.yaml, set model.weights to a local file of these weights, "
    "or to none to train from scratch."
)


def create_backbone(name: str, weights: str, size: tuple[int, int], **options: Any) -> nn.Module:
    """For images of this (width, height). `weights` is "pretrained", "none" or a file's path."""
    config = pretrained_config(name)
    if config.fixed_input_size:  # a transformer, whose position embeddings timm then resizes
        options["img_size"] = size[::-1]
    if weights == "none":
        return timm.create_model(name, **options)
    if weights != "pretrained":
        _require_weights_of(name, weights)
        return load_timm(name, {"file": weights}, options)
    if not config.has_weights:
        raise BoxwrightError(f"timm has no pretrained weights for {name}.\n{OTHER_STARTS}")
    # timm would ask the Hub even then, which costs time offline and could change a rerun's model.
    if cached := config.hf_hub_id and _cached(config.hf_hub_id):
        return load_timm(name, {"file": cached, "custom_load": False}, options)
    with _downloading(config.hf_hub_id or name, OTHER_STARTS):
        return load_timm(name, {}, options)


def pretrained_config(name: str) -> PretrainedCfg:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise BoxwrightError(
            f"params.yaml: model.backbone: timm has no model {name}. "
            "timm.list_models(pretrained=True) lists the names."
        )
    return config


def hub_weights(repository: str, remedy: str) -> str:
    """The path of a Hub repository's weights, downloaded only if they are not in its cache."""
    if cached := _cached(repository):
        return cached
    with _downloading(repository, remedy):
        return hf_hub_download(repository, WEIGHTS_FILE)


def _cached(repository: str) -> str | None:
    path = try_to_load_from_cache(repository, WEIGHTS_FILE)
    return path if isinstance(path, str) else None


@contextmanager
def _downloading(repository: str, remedy: str) -> Iterator[None]:
    say(f"Fetching the pretrained weights of {repository}")
    try:
        with _quiet("huggingface_hub"):
            yield
    except Exception as error:  # a connection that is cut off raises the HTTP client's own errors
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES):
            raise
        if not isinstance(error, OSError) and "http" not in type(error).__module__:
            raise
        raise TransientError(
            f"The pretrained weights could not be downloaded from "
            f"https://huggingface.co/{repository}.\n{remedy}"
        ) from error


def _require_weights_of(name: str, file: str) -> None:
    try:
        # Only the whole network is loaded strictly: a wrong file would leave a part random.
        load_timm(name, {"file": file}, {"num_classes": 0})
    except Exception as error:  # each file format's reader has errors of its own
        raise BoxwrightError(
            f"params.yaml: model.weights: {file} does not hold timm's weights of {name}."
        ) from error


def load_timm(name: str, source: dict[str, Any], options: dict[str, Any]) -> nn.Module:
    with _quiet("timm"):
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)


@contextmanager
def _quiet(library: str) -> Iterator[None]:
    """Both chatter about things that are as intended, such as the unused classifier's weights."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
