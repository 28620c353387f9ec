"""Run a Boxwright ONNX model: ``load(path).predict(images)``. Needs no torch."""

import os

__version__ = "0.1.0"

# ONNX Runtime reads this when it is imported, and reports usage without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
