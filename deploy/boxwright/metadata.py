"""What an exported file says about itself: all that a reader in any language needs."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from boxwright.errors import BoxwrightError, require_known_format

FORMAT_VERSION = 2  # the newest that this code reads
METADATA_KEY = "boxwright"

INPUT_NAME = "images"  # uint8 (batch, height, width, 3), RGB

Task = Literal["detect", "classify"]

# boxes: float32 (batch, max_detections, 4), corners as fractions of the input's width and height.
# scores: float32 and labels: int64, (batch, max_detections), by falling score.
# count: int64 (batch,); rows past it are zero. probabilities: float32 (batch, classes).
OUTPUT_NAMES: dict[Task, tuple[str, ...]] = {
    "detect": ("boxes", "scores", "labels", "count"),
    "classify": ("probabilities",),
}

# A detector's file returns nothing that scores this or less.
SCORE_FLOOR = 0.001


@dataclass(frozen=True)
class ModelInfo:
    """Stored as one JSON object under `METADATA_KEY` in the file's metadata."""

    task: Task
    model: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the source's own id for each class
    width: int
    height: int
    thresholds: tuple[float, ...] = ()  # the least score to report, by class; detectors only
    max_detections: int = 0
    precision: Literal["float32", "float16", "int8"] = "float32"
    # stretch: to width x height. The others keep the aspect ratio, and the input takes any
    # multiples of 32 up to width x height. scale: by `scale`. area: to the area that `scale`
    # gives an image of `image_size`.
    resize: Literal["stretch", "area", "scale"] = "stretch"
    scale: float = 0.0  # input pixels to one of a training image of `image_size`; 0 if unknown
    image_size: tuple[int, ...] = ()  # the median training image's width and height
    aspect_range: tuple[float, ...] = ()  # the least and the greatest width over height in training
    max_pixels: int = 0  # of the largest training image
    max_object: float = 0.0  # the longer side of nearly every training object, in input pixels
    value_range: tuple[float, ...] = ()  # black and white, for images deeper than 8 bits
    reference: dict[str, Any] | None = None  # what `boxwright drift` compares with
    data_hash: str = ""
    code_hash: str = ""
    # The start of the file's SHA-256. It is set on loading, since a file cannot hold its own hash.
    id: str = field(default="", compare=False)

    @property
    def format_version(self) -> int:
        """2 where a reader has to do more than stretch 8-bit pixels, so that old ones refuse."""
        return 1 if self.resize == "stretch" and not self.value_range else 2

    def to_json(self) -> str:
        stored = asdict(self) | {"format_version": self.format_version}
        del stored["id"]
        return json.dumps(stored, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "ModelInfo":
        """Read the metadata. Keys that a later release added within this format are passed over."""
        try:
            stored = json.loads(text)
            require_known_format("the model", stored["format_version"], FORMAT_VERSION)
            known: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in stored.items()
                if name in {each.name for each in fields(cls)}
            }
            info = cls(**known)
            info._check()
        except (ValueError, TypeError, KeyError) as error:
            raise BoxwrightError(
                f"the model's metadata is damaged ({error}). Export it again."
            ) from error
        return info

    def _check(self) -> None:
        if self.task not in OUTPUT_NAMES or self.resize not in ("stretch", "area", "scale"):
            raise ValueError(f"task {self.task!r} with resize {self.resize!r} is unknown")
        count = len(self.classes)
        if not count or len(self.category_ids) != count or len(self.thresholds) not in (0, count):
            raise ValueError("classes, category_ids and thresholds do not match")
        pairs = (self.image_size, self.aspect_range, self.value_range)
        if any(len(pair) not in (0, 2) for pair in pairs):
            raise ValueError("image_size, aspect_range and value_range each take two numbers")
        if self.resize != "stretch" and not (self.scale > 0 and self.image_size):
            raise ValueError(f"resize {self.resize!r} needs scale and image_size")
