"""A result, drawn on its image."""

import math
from typing import Any

import numpy as np
from PIL import Image

from boxwright.decoding import ImageError, ImageSource
from boxwright.drawing import class_colour, draw_boxes
from boxwright.errors import BoxwrightError
from boxwright.frames import sources_of
from boxwright.images import fit_image, load_image
from boxwright.metadata import ModelInfo

_LEAST_LONG_SIDE = 160  # a smaller image has no room for a caption, and is enlarged
_MOST_SIDE = 65500  # of a JPEG
_MOST_PIXELS = 64_000_000  # a larger image is halved, since drawing holds several copies


def plot_result(result: Any, info: ModelInfo, source: ImageSource | None = None) -> Image.Image:
    """A `Detected` or `Classified`, on `source` or else on the file that it names."""
    source = _read_again(result) if source is None else source
    width, height = result.width, result.height
    zoom: float = math.ceil(_LEAST_LONG_SIDE / max(width, height))
    zoom = min(zoom, _MOST_SIDE / max(width, height))
    if width * height > _MOST_PIXELS:
        zoom = min(zoom, 0.5)
    if zoom == 1:
        image = load_image(source, info.value_range)
    else:
        size = math.ceil(width * zoom - 0.5) or 1, math.ceil(height * zoom - 0.5) or 1
        image = Image.fromarray(fit_image(source, *size, info.value_range).pixels)
    marks = result.detections if info.task == "detect" else [result]
    boxes = [getattr(mark, "box", (0, 0, width, height)) for mark in marks]
    return draw_boxes(
        image,
        np.array(boxes) * zoom,
        [f"{mark.label} {mark.score:.2f}" for mark in marks],
        [class_colour(info.classes.index(mark.label)) for mark in marks],
    )


def _read_again(result: Any) -> ImageSource:
    if result.image is None:
        raise BoxwrightError("This result did not keep its image. Pass it: result.plot(image).")
    source = next(sources_of(result.image, first=result.frame or 0), result.image)
    if isinstance(source, ImageError):
        raise source
    return source
