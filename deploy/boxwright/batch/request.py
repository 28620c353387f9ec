"""What the user asked of `boxwright predict`."""

from dataclasses import dataclass
from pathlib import Path

from boxwright.results import Scores
from boxwright.tiling import TileMode


@dataclass(frozen=True)
class Request:
    """The command's arguments, which cli.py describes."""

    model: Path
    inputs: tuple[str, ...]
    out: Path | None = None
    format: str | None = None
    score: Scores = None
    tile: TileMode = "auto"
    every: int = 1
    draw: Path | None = None
    device: str = "auto"
    image_ids: Path | None = None
    cluster: str | None = None
    restart: bool = False
