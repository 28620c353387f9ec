"""Run a Boxwright ONNX model: ``load(path).predict(images)``. Needs no torch."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from boxwright.predictor import Predictor

__version__ = "0.5.1"

# ONNX Runtime reads this when it is imported, and reports usage without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(path: "str | Path", device: str = "auto") -> "Predictor":
    """Open an exported model on "cpu", on "cuda", or with "auto" on CUDA where that works."""
    # Imported here so that the command line starts without numpy and ONNX Runtime.
    from boxwright.predictor import Predictor, read_model

    return Predictor(read_model(path), device, str(path))
