"""The one image loader: training, evaluation, calibration and prediction all come through here."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from boxwright.errors import BoxwrightError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

Pixels = NDArray[np.uint8]
ImageSource = str | Path | bytes | Image.Image | np.ndarray


class ImageError(BoxwrightError):
    """An image that cannot be used. The message gives the cause and leaves out the file's name."""


@dataclass(frozen=True)
class Fitted:
    """An image stretched to a model's input, and the size at which a viewer shows it."""

    pixels: Pixels  # (height, width, 3), RGB
    width: int
    height: int


def load_image(source: ImageSource) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, full size."""
    try:
        image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        return ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise ImageError(str(error)) from error


def fit_image(source: ImageSource, width: int, height: int) -> Fitted:
    """Load an image and stretch it to `width` x `height`."""
    image = load_image(source)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return Fitted(pixels, image.width, image.height)


def verify_image(source: str | Path | bytes) -> tuple[int, int]:
    """Prove as cheaply as possible that the image decodes; return its (width, height) as shown."""
    return load_image(source).size
