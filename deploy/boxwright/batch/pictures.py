"""The drawn copies that --draw asks for."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwright.atomic import replacing
from boxwright.batch.inputs import Input, Inputs
from boxwright.drawing import class_colour, draw_boxes
from boxwright.errors import BoxwrightError
from boxwright.images import load_image
from boxwright.results import Classified, Detection, Result

# Each picture carries this JPEG comment, so that a later run can tell it from a user's photo.
_MARK = b"Drawn by Boxwright"
_HEADER_BYTES = 64  # the comment follows a 20-byte header

_LEAST_LONG_SIDE = 160  # a smaller image has no room for a caption, and is enlarged
_MOST_JPEG_SIDE = 65500


@dataclass(frozen=True)
class Pictures:
    """A folder of drawn images. `folder` has its links resolved."""

    folder: Path

    def path_for(self, item: Input) -> Path:
        return self.folder / f"{item.name}.jpg"

    def holds(self, path: str | Path) -> bool:
        """Whether `path` is a picture that was drawn into this folder."""
        file = Path(path)
        try:
            if not file.parent.resolve().is_relative_to(self.folder):
                return False
            with file.open("rb") as stream:
                return _MARK in stream.read(_HEADER_BYTES)
        except OSError:
            return False

    def prepare(self, inputs: Inputs) -> None:
        """Make the folder, unless drawing would replace anything but an earlier drawing."""
        for target in map(self.path_for, inputs):
            if target.exists() and (inputs.holds(target) or not self.holds(target)):
                raise BoxwrightError(
                    f"Drawing would overwrite {target}. Give --draw a folder of its own."
                )
        self.folder.mkdir(parents=True, exist_ok=True)

    def draw(self, item: Input, source: str, prediction: Result, classes: tuple[str, ...]) -> None:
        """Draw `prediction` on the image at `source`, and save it under the input's name."""
        image = load_image(source)
        long_side = max(image.size)
        zoom = min(math.ceil(_LEAST_LONG_SIDE / long_side), _MOST_JPEG_SIDE / long_side)
        if zoom != 1:
            image = image.resize((round(image.width * zoom), math.ceil(image.height * zoom)))
        marks = _marks(prediction)
        picture = draw_boxes(
            image,
            np.array([mark.box for mark in marks]) * zoom,
            [f"{mark.label} {mark.score:.2f}" for mark in marks],
            [class_colour(classes.index(mark.label)) for mark in marks],
        )
        with replacing(self.path_for(item)) as scratch:
            # Full colour resolution keeps the edges of coloured captions sharp.
            picture.save(scratch, "JPEG", quality=90, subsampling=0, comment=_MARK)


def _marks(prediction: Result) -> tuple[Detection, ...]:
    if isinstance(prediction, Classified):
        whole_image = (0, 0, prediction.width, prediction.height)
        return (Detection(prediction.label, prediction.score, whole_image),)
    return prediction.detections
