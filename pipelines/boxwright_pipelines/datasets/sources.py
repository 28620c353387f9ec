"""Turns any source into a folder on this machine."""

from pathlib import Path

from boxwright_pipelines.datasets.settings import DataParams


def fetch(params: DataParams, state: Path | None) -> Path:
    return Path(params.source).expanduser()
