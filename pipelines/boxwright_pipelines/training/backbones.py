"""Makes a timm backbone with the weights that were asked for, or stops."""

import logging
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from timm.models import PretrainedCfg
from torch import nn

from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import say

# Both chatter about things that are as intended, such as the unused classifier's weights.
logging.getLogger("timm").setLevel(logging.ERROR)
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

OTHER_STARTS = (
    "In params.yaml, set model.weights to a local file of these weights, "
    "or to none to train from scratch."
)


def create_backbone(name: str, weights: str, size: tuple[int, int], **options: Any) -> nn.Module:
    """For images of this (width, height). `weights` is "pretrained", "none" or a file's path."""
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        raise BoxwrightError(
            f"params.yaml: model.backbone: timm has no model {name}. "
            "timm.list_models(pretrained=True) lists the names."
        )
    if config.fixed_input_size:  # a transformer, whose position embeddings timm then resizes
        options["img_size"] = size[::-1]
    if weights == "none":
        return timm.create_model(name, **options)
    if weights == "pretrained":
        return _download(name, config, options)
    source = {"pretrained": True, "pretrained_cfg_overlay": {"file": weights}}
    try:
        # Only the whole network is loaded strictly: a wrong file would leave a part random.
        timm.create_model(name, num_classes=0, **source)  # type: ignore[arg-type]
    except Exception as error:  # each file format's reader has errors of its own
        raise BoxwrightError(
            f"params.yaml: model.weights: {weights} does not hold timm's weights of {name}."
        ) from error
    return timm.create_model(name, **source, **options)  # type: ignore[arg-type]


def _download(name: str, config: PretrainedCfg, options: dict[str, Any]) -> nn.Module:
    if not config.has_weights:
        raise BoxwrightError(f"timm has no pretrained weights for {name}.\n{OTHER_STARTS}")
    # timm would ask the Hub even then, which costs time offline and could change a rerun's model.
    cached = config.hf_hub_id and try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    if isinstance(cached, str):
        options["pretrained_cfg_overlay"] = {"file": cached, "custom_load": False}
    else:
        say(f"Fetching the pretrained weights of {name}")
    try:
        return timm.create_model(name, pretrained=True, **options)
    except OSError as error:
        raise TransientError(
            f"The pretrained weights of {name} could not be downloaded from "
            f"https://huggingface.co/{config.hf_hub_id}.\n{OTHER_STARTS}"
        ) from error
