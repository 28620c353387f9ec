"""Turns labelled images into released models."""

import os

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
# many times slower as soon as anything else wants a core.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
