"""What a checkpoint says about its model, in every format so far. Needs no torch."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from boxwright.errors import BoxwrightError, require_known_format
from boxwright_pipelines.models import config_class
from boxwright_pipelines.models.config import ModelConfig

FORMAT_VERSION = 4
METADATA_KEY = "boxwright"


def config_metadata(config: ModelConfig) -> dict[str, str]:
    return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **config.model_dump()})}


def read_config(checkpoint: Path) -> ModelConfig:
    try:
        with safe_open(checkpoint, "numpy") as file:
            fields = json.loads((file.metadata() or {})[METADATA_KEY])
        require_known_format(checkpoint, fields["format_version"], FORMAT_VERSION)
        if fields["format_version"] == 1:
            fields = _from_format_1(fields)
        return config_class(fields["model"]).model_validate(fields)
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise BoxwrightError(
            f"{checkpoint} is missing, damaged or not a Boxwright checkpoint. "
            "Use a checkpoint.safetensors that the train stage wrote."
        ) from error


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It gave every family the same fields, of which each now takes its own. Tensors are alike."""
    width, height = size = fields["size"]
    return fields | {
        "input": {"width": width, "height": height, "window": size},
        "reg_max": fields["steps"] - 1,
    }
