"""The one image loader: training, evaluation, calibration and prediction all come through here.

`value_range` is the (black, white) of images deeper than 8 bits, and leaves others as they are.
Without one, whole numbers run from 0 to 65,535 and floating-point numbers from 0 to 1.
"""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwright.decoding import (
    ImageError,
    ImageSource,
    OpenImage,
    Raster,
    decoding_errors,
    is_deep,
    open_image,
    size_of,
)

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
THUMBNAIL_SIDE = 32

# Averaging blocks may undershoot the wanted size by a tenth, so that 640 x 480 is decoded at half
# size for an input of 320 x 256. The filter that follows then has a quarter of the pixels to read.
_LEAST_SHARE_OF_TARGET = 0.9
_BAND_PIXELS = 4_000_000  # converted at a time, so that a huge image is never copied whole
_OUTLIER_PERCENT = 0.05  # at each end of a deep image's values: dead and hot pixels

# By EXIF orientation: what makes an image upright, and whether that reverses the stored x and y.
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, True, False),
    3: (Image.Transpose.ROTATE_180, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, False, False),
    6: (Image.Transpose.ROTATE_270, False, True),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, True, False),
}

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # x1, y1, x2, y2
ValueRange = Sequence[float] | None


@dataclass(frozen=True)
class Fitted:
    """An image stretched to a given size, and the size at which a viewer shows it."""

    pixels: Pixels  # (height, width, 3), RGB
    width: int
    height: int


@dataclass(frozen=True)
class Probe:
    """What one decoding tells of an image as a viewer shows it."""

    width: int
    height: int
    digest: str  # a SHA-256 that the pixels decide, whatever the file's format and tags
    thumbnail: Pixels  # (THUMBNAIL_SIDE, THUMBNAIL_SIDE), grey; a deep image spans its own range
    value_range: tuple[float, float] | None  # a deep image's low and high values, bar outliers


class Resized:
    """An open image at another size, antialiased. Its parts are only made when they are asked for.

    Blocks of 2, 4 or 8 pixels a side are averaged first, and a bilinear filter does the rest.
    A JPEG decoder gives those averages without ever making the full image. Other sources take
    the same two steps, so that a photo looks the same to a model as a file and as an array.
    """

    def __init__(self, image: OpenImage, size: Size, value_range: ValueRange = None) -> None:
        self._orientation = image.orientation
        self._size = _turned(size, image.orientation)
        self._value_range, self._block = value_range, 1
        self._extent: tuple[float, float] = self._size  # of the image, in pixels of the raster
        if (raster := image.shrink(self._size)) is None:
            width, height = self._extent = image.size
            room = min(width / self._size[0], height / self._size[1]) / _LEAST_SHARE_OF_TARGET
            block = next((side for side in (8, 4, 2) if side <= room), 1)
            raster = image.decode(block)
            if size_of(raster) == image.size:
                self._block = block
            else:  # the last blocks may overhang the image: leave that out, or boxes would drift
                self._extent = (width / block, height / block)
        self._raster = raster

    def crop(self, box: Box, size: Size | None = None) -> Pixels:
        """RGB pixels of x1, y1, x2, y2 in the resized, upright image, shrunk to `size` if given."""
        x1, y1, x2, y2 = box
        block = self._block * (max(1, (x2 - x1) // size[0] // 2) if size else 1)
        size = _turned(size or (x2 - x1, y2 - y1), self._orientation)
        xs, ys = ((y1, y2), (x1, x2)) if self._orientation >= 5 else ((x1, x2), (y1, y2))
        reversed_axes = _TURNS.get(self._orientation, (None, False, False))[1:]
        (left, right), (top, bottom) = (
            sorted((length - end if reverse else end) / length * extent / block for end in ends)
            for ends, length, extent, reverse in zip(
                (xs, ys), self._size, self._extent, reversed_axes, strict=True
            )
        )
        # Only the blocks that the filter reads are converted, so a huge image is never copied.
        reach = max((right - left) / size[0], (bottom - top) / size[1]) + 2
        x, y = max(0, int(left - reach)), max(0, int(top - reach))
        width, height = size_of(self._raster)
        far = min(width, int(right + reach) * block), min(height, int(bottom + reach) * block)
        part = _as_8_bit(self._raster, self._value_range, block, (x * block, y * block, *far))
        part = part.resize(
            size, Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y)
        )
        part = _upright(part, self._orientation)
        return np.asarray(part if part.mode == "RGB" else part.convert("RGB"))


def shown_size(image: OpenImage) -> Size:
    """The size at which a viewer shows the image."""
    return _turned(image.size, image.orientation)


def load_image(source: ImageSource, value_range: ValueRange = None) -> Image.Image:
    """The image as a viewer shows it: upright, 8-bit RGB, full size."""
    with open_image(source) as image:
        return shown_image(image, value_range)


def shown_image(image: OpenImage, value_range: ValueRange = None, block: int = 1) -> Image.Image:
    """As `load_image`, with each square of `block` (1, 2, 4 or 8) pixels a side as its mean."""
    stored = image.decode(block)
    left = block if size_of(stored) == image.size else 1
    shown = _upright(_as_8_bit(stored, value_range, left), image.orientation)
    if shown is stored or shown.mode != "RGB":
        shown = shown.convert("RGB")
    # Without its tags the image cannot be turned a second time, here or once it is saved.
    shown.info.clear()
    return shown


def fit_image(
    source: ImageSource, width: int, height: int, value_range: ValueRange = None
) -> Fitted:
    """Load an image and stretch it to `width` x `height`, as `Resized` does."""
    with open_image(source) as image:
        pixels = Resized(image, (width, height), value_range).crop((0, 0, width, height))
        return Fitted(pixels, *shown_size(image))


def probe_image(source: ImageSource) -> Probe:
    """Prove that the image decodes, and describe it."""
    with open_image(source) as image:
        raster, size = image.decode(), shown_size(image)
        value_range = _robust_range(raster) if image.is_deep else None
        shown = _upright(_as_8_bit(raster, value_range), image.orientation)
        small = shown.reduce(4).convert("RGB")
        if min(small.size) < 2 * THUMBNAIL_SIDE:
            small = shown.convert("RGB")
        # Hashing every byte would cost as much as decoding. A checksum covers the fine detail.
        detail = zlib.crc32(shown.tobytes("raw", "L" if shown.mode == "L" else "G"))
        digest = hashlib.sha256(repr((size, value_range, detail)).encode() + small.tobytes())
        thumbnail = small.convert("L").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)
    return Probe(*size, digest.hexdigest(), np.asarray(thumbnail), value_range)


def require_visible(image: OpenImage) -> None:
    """Refuse a deep image that would be almost flat without a range, as a 12-bit camera's is."""
    if image.is_deep:
        raster = image.decode()
        low, high = _robust_range(raster)
        if 0 < high - low < _white(_crop(raster, (0, 0, 1, 1))) / 15:
            raise ImageError(
                f"has values from {low:g} to {high:g}, which would show as a few grey levels to "
                "a model trained on 8 bits. Save it with 8 bits a channel, or train on such images"
            )


def _robust_range(raster: Raster) -> tuple[float, float]:
    width, height = size_of(raster)
    step = max(1, int((width * height / 250_000) ** 0.5))
    if isinstance(raster, np.ndarray):
        values = raster[::step, ::step]
    else:
        size = -(-width // step), -(-height // step)
        values = np.asarray(raster.resize(size, Image.Resampling.NEAREST))
    # Maps mark "no data" as NaN, or as the least or the greatest number that there is.
    values = values[np.abs(values.astype(np.float64)) < 1e30]
    if not values.size:
        return 0.0, 0.0
    low, high = np.percentile(values, (_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT), method="nearest")
    return float(low), float(high)


@decoding_errors()
def _as_8_bit(
    raster: Raster, value_range: ValueRange, block: int = 1, box: Box | None = None
) -> Image.Image:
    """Grey or RGB, transparent parts on white, as means of blocks. May return `raster` itself."""
    everything = (0, 0, *size_of(raster))
    x1, y1, x2, y2 = box = box or everything
    is_plain = isinstance(raster, Image.Image) and raster.mode in ("L", "RGB", "RGBX")
    if isinstance(raster, Image.Image) and is_plain and not raster.has_transparency_data:
        return raster if block == 1 and box == everything else raster.reduce(block, box)
    rows = max(1, _BAND_PIXELS // (x2 - x1) // block) * block
    for top in range(y1, y2, rows):
        band = _convert(_crop(raster, (x1, top, x2, min(top + rows, y2))), value_range)
        if top == y1:
            joined = Image.new(band.mode, (-((x1 - x2) // block), -((y1 - y2) // block)))
        joined.paste(band.reduce(block), (0, (top - y1) // block))
    return joined


def _crop(raster: Raster, box: Box) -> Raster:
    x1, y1, x2, y2 = box
    return raster[y1:y2, x1:x2] if isinstance(raster, np.ndarray) else raster.crop(box)


def _white(band: Raster) -> int:
    return 1 if np.asarray(band).dtype.kind == "f" else 65535


def _convert(band: Raster, value_range: ValueRange) -> Image.Image:
    if isinstance(band, np.ndarray) or is_deep(band):
        return _scale_values(np.asarray(band), value_range)
    if not band.has_transparency_data:
        return band.convert("RGB")
    layer = band.convert("RGBA")
    flat = Image.new("RGB", band.size, "white")
    flat.paste(layer, mask=layer)
    return flat


def _scale_values(values: np.ndarray, value_range: ValueRange) -> Image.Image:
    """Pillow would clip deep values, to almost all white or black."""
    black, white = value_range or (0, _white(values))
    if not value_range and ((values < black) | (values > white)).any():
        raise ImageError(
            f"has values outside 0 to {white}, and the model has no range for them. "
            "Save it with 8 bits a channel, or train on images like it"
        )
    clipped = np.nan_to_num(values.astype(np.float32).clip(black, white), nan=black)
    scaled = (clipped - np.float32(black)) * np.float32(255 / (white - black or 1))
    return Image.fromarray(np.rint(scaled).clip(0, 255).astype(np.uint8))


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation][0]) if orientation in _TURNS else image


def _turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size
