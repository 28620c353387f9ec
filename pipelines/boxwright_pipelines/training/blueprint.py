"""What a checkpoint says about its model: enough to rebuild it. Needs no torch."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from boxwright.errors import BoxwrightError, require_known_format
from boxwright.metadata import Task
from boxwright_pipelines.catalogue import MODELS
from boxwright_pipelines.config.model import ModelName

FORMAT_VERSION = 1
METADATA_KEY = "boxwright"


class Blueprint(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    model: ModelName
    backbone: str | None
    # The stride up to which the backbone is frozen, with its batch norm folded in. None if it
    # started from nothing.
    frozen: int | Literal["all"] | None
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    size: tuple[int, int]  # the input's width and height
    strides: tuple[int, ...]
    steps: int
    most_objects: int
    data_hash: str
    code_hash: str
    close_ups: bool = False  # see `CLOSE_UP_SSD`; it bears on training alone

    @property
    def task(self) -> Task:
        return MODELS[self.model].task


def read_blueprint(checkpoint: Path) -> Blueprint:
    try:
        with safe_open(checkpoint, "numpy") as file:
            fields = json.loads((file.metadata() or {})[METADATA_KEY])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise BoxwrightError(
            f"{checkpoint} is missing, damaged or not a Boxwright checkpoint. "
            "Use a checkpoint.safetensors that the train stage wrote."
        ) from error
    require_known_format(checkpoint, fields["format_version"], FORMAT_VERSION)
    return Blueprint.model_validate(fields)
