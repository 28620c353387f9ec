"""params.yaml: its sections, reading it with clear errors, and writing it with comments."""

import difflib
import json
import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from boxwright.errors import BoxwrightError, require_known_format
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.export import ExportParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.config.section import Section
from boxwright_pipelines.config.train import TrainParams

FORMAT_VERSION = 1
COMMENT_WIDTH = 100


class Params(Section):
    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    """The layout of this project. Leave it as it is."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the first weights and the order and augmentation of images, but not the splits."""
    data: DataParams = DataParams()
    """The labelled images."""
    model: ModelParams = ModelParams()
    """The network."""
    augment: AugmentParams = AugmentParams()
    """Random changes to the training images. 0 turns any of them off."""
    train: TrainParams = TrainParams()
    """How the model learns. What auto chose is printed when training starts."""
    detect: DetectParams = DetectParams()
    """How a detector's candidates become detections, in evaluation and in the exported file."""
    export: ExportParams = ExportParams()
    """Smaller variants of the model, each written only if it loses at most 0.01 on validation."""
    release: ReleaseParams = ReleaseParams()
    """What `boxwright run` asks of a model before it goes live."""

    @property
    def exports(self) -> ExportParams:
        """A release that serves INT8 needs that file."""
        return self.export.model_copy(update={"int8": self.export.int8 or self.release.int8})


def load_params(path: Path) -> Params:
    values = _parse(path.read_bytes(), path.name) or {}
    if not isinstance(values, dict):
        raise BoxwrightError(f"{path.name} must hold keys and values, such as `seed: 0`.")
    if isinstance(version := values.get("format_version"), int):
        require_known_format(path.name, version, FORMAT_VERSION)
    # A section whose keys are all commented out reads as null.
    kept = {k: v for k, v in values.items() if v is not None or k not in Params.model_fields}
    params = _validate(kept, path.name)
    # With a default, a file that was cut short would quietly train on the demo.
    if "source" not in params.data.model_fields_set:
        raise BoxwrightError(f"{path.name}: data.source is missing. Name your images there.")
    return params


def apply_settings(params: Params, settings: Iterable[str]) -> Params:
    """`params` with settings such as "train.epochs=20" applied. Values are YAML."""
    values = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise BoxwrightError(
                f"--set {setting}: write it as KEY=VALUE, such as train.epochs=20."
            )
        try:
            values[key.strip()] = _parse(text, f"--set {key}")
        except BoxwrightError:
            values[key.strip()] = text  # such as a pattern that starts with a bracket
    return apply_values(params, values, "--set")


def apply_values(params: Params, changes: Mapping[str, Any], origin: str) -> Params:
    """`params` with values such as {"train.epochs": 20} or {"train": {"epochs": 20}} applied."""
    values = params.model_dump()
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        target = values.get(section) if section else values
        if not isinstance(target, dict):
            raise BoxwrightError(f"{origin}: {_unknown_key(key)}")
        if not section and isinstance(value, Mapping) and isinstance(target.get(name), dict):
            value = {**target[name], **value}
        target[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return _validate(values, origin)


def require_data_keys(keys: Iterable[str]) -> None:
    """For what only reads a source, and would pass over any other key."""
    for key in keys:
        if key.partition(".")[0] != "data" or key == "data.source":
            raise BoxwrightError(
                f"{key} would have no effect. Only keys that say how to read the source do, "
                "such as data.format."
            )


def source_params(source: str | Sequence[str], settings: Iterable[str]) -> DataParams:
    """How to read the sources that a command names, outside any project."""
    sources = [source] if isinstance(source, str) else list(source)
    if not sources or not all(sources):
        raise BoxwrightError(
            "The source is empty. Give a folder, an archive, a URL or a known name."
        )
    settings = list(settings)
    params = apply_settings(Params(), settings)
    require_data_keys(setting.partition("=")[0].strip() for setting in settings)
    data = params.data.model_dump() | {"source": sources if len(sources) > 1 else sources[0]}
    return _validate({"data": data}, "The command").data


def render_params(section: BaseModel, indent: str = "") -> str:
    """The text of params.yaml, with a comment on every key."""
    blocks = []
    for name, field in type(section).model_fields.items():
        prefix = f"{indent}# "
        comment = textwrap.fill(
            " ".join((field.description or "").split()),
            COMMENT_WIDTH,
            initial_indent=prefix,
            subsequent_indent=prefix,
        )
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            blocks.append(f"\n{comment}\n{name}:\n{render_params(value, '  ')}")
        else:
            blocks.append(f"{comment}\n{indent}{name}: {_as_yaml(value)}\n")
    return "".join(blocks)


def _as_yaml(value: object) -> str:
    if isinstance(value, str) and value.isidentifier() and _parse(value, "") == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _parse(text: str | bytes, origin: str) -> Any:
    # DVC's own parser, so that the two agree on what 1e-3 and `no` mean.
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise BoxwrightError(f"{place}: not valid YAML: {problem}.") from None


def _validate(values: dict[str, Any], origin: str) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        by_key: dict[str, list[ErrorDetails]] = {}
        for detail in error.errors():
            by_key.setdefault(_key_of(detail), []).append(detail)
        lines = [f"{origin}: {_explain(key, details)}" for key, details in by_key.items()]
        raise BoxwrightError("\n".join(lines)) from None


def _key_of(detail: ErrorDetails) -> str:
    """The dotted key, without the names of union members that pydantic appends."""
    place = [str(part) for part in detail["loc"]]
    in_section = isinstance(getattr(Params(), place[0], None), BaseModel)
    return ".".join(place[: 2 if in_section else 1])


def _explain(key: str, details: list[ErrorDetails]) -> str:
    if details[0]["type"] in ("extra_forbidden", "invalid_key"):
        return _unknown_key(key)
    if details[0]["type"] == "model_type":
        return f"{key} is a section: put its keys under it, indented."
    rules = dict.fromkeys(
        detail["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
        for detail in details
    )
    wanted = " or ".join(rule.partition(", unable")[0].partition(", got")[0] for rule in rules)
    if details[0]["type"] == "value_error":
        return f"{key}: {wanted}"
    return f"{key} is {details[0]['input']!r}, but should be {wanted}."


def _unknown_key(key: str) -> str:
    keys = list(_keys(Params()))
    name = key.rpartition(".")[2]
    elsewhere = [known for known in keys if known.rpartition(".")[2] == name]
    close = elsewhere or difflib.get_close_matches(key.lower(), keys, n=1)
    hint = f"Did you mean {close[0]}?" if close else "docs/parameters.md lists the keys."
    return f"there is no key {key}. {hint}"


def _keys(section: BaseModel, prefix: str = "") -> Iterator[str]:
    for name, value in section:
        yield prefix + name
        if isinstance(value, BaseModel):
            yield from _keys(value, f"{name}.")
