"""The one image loader: training, evaluation, calibration and prediction all come through here."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from boxwright.errors import BoxwrightError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

# Told by content, never by suffix. Pillow knows more, and hands some to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")

# Phones take 200-megapixel photos, which Pillow's own guard would refuse.
MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow warns of damaged EXIF tags, which are common and do no harm.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")

_TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"

# Averaging blocks may undershoot the wanted size by a tenth, so that 640 x 480 is decoded at half
# size for an input of 320 x 256. The filter that follows then has a quarter of the pixels to read.
_LEAST_SHARE_OF_TARGET = 0.9

# glibc hands freed image buffers back to the kernel, and faulting them in again adds half to the
# cost of fitting a photo. Once it has seen one block this large freed, it keeps the smaller ones
# (mallopt(3), "dynamic mmap threshold"). The block is never touched, so it costs nothing.
np.empty(8 << 20, np.uint8)

# What makes an image upright, by EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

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
    with _opened(source) as (image, orientation):
        picture = _upright(_as_rgb(image), orientation)
        if picture is image:
            picture = image.copy()
    # Without its tags the picture cannot be turned a second time, here or once it is saved.
    picture.info.clear()
    return picture


def fit_image(source: ImageSource, width: int, height: int) -> Fitted:
    """Load an image and stretch it to `width` x `height`, antialiased.

    Blocks of 2, 4 or 8 pixels a side are averaged first, and a bilinear filter does the rest.
    A JPEG decoder gives those averages without ever making the full picture. Other sources take
    the same two steps, so that a photo looks the same to a model as a file and as an array.
    """
    with _opened(source) as (image, orientation):
        stored_width, stored_height = image.size
        target = _turned_size((width, height), orientation)
        room = min(stored_width / target[0], stored_height / target[1]) / _LEAST_SHARE_OF_TARGET
        block = next((side for side in (8, 4, 2) if side <= room), 1)
        if block > 1 and image is not source:
            image.draft(None, (stored_width // block, stored_height // block))
        small = _as_rgb(image)
        if block > 1 and small.size == (stored_width, stored_height):
            small = small.reduce(block)
        # The last blocks may overhang the picture: leave that part out, or boxes would drift.
        extent = (0, 0, stored_width / block, stored_height / block)
        small = small.resize(target, Image.Resampling.BILINEAR, extent)
    pixels = np.asarray(_upright(small, orientation))
    return Fitted(pixels, *_turned_size((stored_width, stored_height), orientation))


def verify_image(source: str | Path | bytes) -> tuple[int, int]:
    """Prove as cheaply as possible that the image decodes; return its (width, height) as shown."""
    with _opened(source) as (image, orientation):
        size = _turned_size(image.size, orientation)
        image.draft("L", (1, 1))  # a JPEG is still read to its end, but only to 1/8 size and grey
        _as_rgb(image)
    return size


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Image.Image, int]]:
    """Yield the image and its EXIF orientation; whatever fails in the block is an ImageError."""
    try:
        if isinstance(source, np.ndarray):
            source = _from_array(source)
        if isinstance(source, Image.Image):
            yield source, _read_header(source)
            return
        stream = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
        with stream:
            yield (image := Image.open(stream, formats=_FORMATS)), _read_header(image)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise ImageError(f"empty, or not an image in {', '.join(_FORMATS)} format") from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files
        damage = f"cannot be decoded: {str(error) or type(error).__name__}"
        raise ImageError(getattr(error, "strerror", None) or damage) from error


def _read_header(image: Image.Image) -> int:
    """Check the size, and return the orientation that is still to be applied."""
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"{image.width} x {image.height} is {_TOO_LARGE}")
    if not image.width or not image.height:
        raise ImageError("has no pixels")
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        image.load()  # a PNG's tags may follow its pixels, and Pillow turns a TIFF as it loads
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a picture with damaged tags as it is stored
        return 1
    return orientation if orientation in _TURNS else 1


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(
            f"an array of {array.dtype} {array.shape} is not an image; "
            "pass uint8 (height, width, 3) in RGB order"
        )
    return Image.fromarray(array)


def _as_rgb(image: Image.Image) -> Image.Image:
    """Decode to 8-bit RGB, with transparent parts on white. May return `image` itself."""
    image.load()
    if image.mode.startswith(("I", "F")):
        image = _as_8_bit(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit or floating-point grey. Pillow would clip it, to almost all white or black."""
    values = np.asarray(image, dtype=np.float32)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ImageError(f"has grey values outside 0 to {white}; save it with 8 or 16 bits a pixel")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size
