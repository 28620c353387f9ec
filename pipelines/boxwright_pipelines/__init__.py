"""Turns labelled images into released models. `check`, `train` and `evaluate` need no project."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boxwright_pipelines.api import check, evaluate, train

__all__ = ["check", "evaluate", "train"]

# The libraries that the pipeline drives report usage unless told not to before they are imported.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}.items():
    os.environ.setdefault(_name, _value)

# By default torch's idle threads spin for milliseconds. That starves the loader, and makes training
# many times slower as soon as anything else wants a core. This much spans the gaps between layers.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def __getattr__(name: str) -> object:
    """The functions are imported on first use, so that the command line starts without them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
