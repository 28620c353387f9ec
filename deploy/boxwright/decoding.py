"""Opens an image source, and says why where that fails. `images` turns it into a model's pixels."""

import ctypes
import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from boxwright.errors import BoxwrightError

# Told by content, never by suffix. Pillow knows more, and hands some to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# Phones take 200-megapixel photos, which Pillow's own guard would refuse.
MAX_PIXELS = 250_000_000
_TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels; scale it down or cut it into parts"
# Larger images take turns, so that memory holds one of them however many threads there are.
_LARGE_PIXELS = 64_000_000
_large_image_lock = threading.RLock()


class ImageError(BoxwrightError):
    """An image that cannot be used. The message gives the cause and leaves out the file's name."""


# An array stands for more than 8 bits a channel: (height, width) or (height, width, 3).
Raster = Image.Image | np.ndarray


@dataclass(frozen=True)
class Page:
    """A page of a TIFF file, whose directory starts at `offset`."""

    path: str | Path
    index: int
    offset: int
    time = None


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame. `convert` gives its pixels at a size, on whichever thread needs them."""

    index: int
    time: float  # in seconds
    orientation: int  # as in EXIF
    size: tuple[int, int]
    is_deep: bool
    convert: Callable[[tuple[int, int]], Raster]


Frame = Page | VideoFrame
ImageSource = str | Path | bytes | Image.Image | np.ndarray | Frame


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Whatever fails in the block, or in the function that this decorates, is an ImageError."""
    try:
        yield
    except BoxwrightError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except Exception as error:  # decoders raise a dozen kinds on damaged files
        damage = f"cannot be decoded: {str(error) or type(error).__name__}"
        raise ImageError(getattr(error, "strerror", None) or damage) from error


class OpenImage:
    """An image as stored: its `size`, and the EXIF `orientation` that is still to be applied."""

    @decoding_errors()
    def __init__(self, source: ImageSource, stack: ExitStack) -> None:
        self._stack = stack
        self._raster: Raster | VideoFrame
        self._is_ours = False  # a caller's own image must be left as it is
        self.orientation = 1
        if isinstance(source, VideoFrame):
            self._raster, self.orientation = source, source.orientation
            self.size, self.is_deep = source.size, source.is_deep
        else:
            self._raster = (
                _from_array(source) if isinstance(source, np.ndarray) else self._read_header(source)
            )
            self.size, self.is_deep = size_of(self._raster), is_deep(self._raster)
        _check_size(self.size)

    @decoding_errors()
    def decode(self, block: int = 1) -> Raster:
        """The pixels. A JPEG file gives the means of `block` x `block`, never the full image."""
        if isinstance(self._raster, VideoFrame):
            return self._raster.convert(self.size)
        if isinstance(self._raster, Image.Image):
            if block > 1 and self._is_ours:
                self._raster.draft(None, (self.size[0] // block, self.size[1] // block))
            self._load(self._raster)
        return self._raster

    @decoding_errors()
    def shrink(self, size: tuple[int, int]) -> Raster | None:
        """A video's frame at a smaller size, for less than its colours cost at full size."""
        if isinstance(self._raster, VideoFrame) and size[0] * size[1] < self.size[0] * self.size[1]:
            return self._raster.convert(size)
        return None

    def _read_header(self, source: str | Path | bytes | Page | Image.Image) -> Raster:
        image = source if isinstance(source, Image.Image) else self._open(source)
        _check_size(image.size)
        raster: Raster = image
        low_bytes = _low_byte_tiles(image) if self._is_ours else []
        if image.format not in ("JPEG", "MPO"):
            self._load(image)  # a PNG's tags may follow its pixels; a TIFF is turned as it loads
        if low_bytes and not isinstance(source, Image.Image):
            twin = self._open(source)
            twin.tile = low_bytes
            self._load(twin)
            raster = np.asarray(image)[..., :3].astype(np.uint16)
            raster <<= 8
            raster |= np.asarray(twin)[..., :3]
        with suppress(Exception):  # viewers show an image with damaged tags as it is stored
            if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in range(2, 9):
                self.orientation = int(orientation or 1)
        return raster

    def _open(self, source: str | Path | bytes | Page) -> ImageFile.ImageFile:
        stream: IO[bytes]
        if isinstance(source, Page):
            stream = _PageFile(source)
        else:
            stream = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: PTH123, SIM115
        image = identify(self._stack.enter_context(stream))
        self._stack.callback(image.close)
        self._is_ours = True
        return image

    def _load(self, image: Image.Image) -> None:
        if image.width * image.height > _LARGE_PIXELS:
            self._stack.enter_context(_large_image_lock)
            if self._is_ours:
                self._stack.callback(_release, image)  # before the next one's turn
        image.load()


class _PageFile(io.BufferedReader):
    """A TIFF whose header points to one page. Pillow's `seek` would read all before it."""

    def __init__(self, page: Page) -> None:
        super().__init__(io.FileIO(page.path))
        start = super().read(8)
        length = 8 if b"+" in start[2:4] else 4  # BigTIFF's offsets are longer
        order: Any = "little" if start.startswith(b"II") else "big"
        self._header = start[:length] + page.offset.to_bytes(length, order)

    def read(self, size: int | None = -1) -> bytes:
        header = self._header[self.tell() :]
        content = super().read(size)
        return header[: len(content)] + content[len(header) :]


class _PillowLimit:
    """Pillow's size limit is a global, so it is ours only for as long as we have an image open."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._theirs


our_size_limit = _PillowLimit()


@contextmanager
def open_image(source: ImageSource) -> Iterator[OpenImage]:
    with our_size_limit, ExitStack() as stack:
        yield OpenImage(source, stack)


def identify(stream: IO[bytes]) -> ImageFile.ImageFile:
    """`Image.open`, with the cause and the remedy for a file that it does not read."""
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=_FORMATS)
    stream.seek(0)
    prefix = stream.read(16)
    if prefix.startswith(TIFF_SIGNATURES):
        raise ImageError(_explain_tiff(stream))
    if prefix[4:8] == b"ftyp" and prefix[8:12] in _HEIC_BRANDS:
        raise ImageError(
            "is a HEIC photo, which is not read. Convert it to JPEG, or set the phone's camera to "
            'JPEG ("Most Compatible" on an iPhone)'
        )
    raise ImageError(f"empty, or not an image in {', '.join(_FORMATS)} format")


def tiff_directories(stream: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """The offset and the tags of each image in a TIFF file, even of those that Pillow refuses."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    stream.seek(0)
    header = stream.read(16)
    tags = ImageFileDirectory_v2(header if b"+" in header[2:4] else header[:8])
    seen = set()
    while (offset := tags.next) and offset not in seen:
        seen.add(offset)
        stream.seek(offset)
        tags.load(stream)
        yield offset, tags


def is_deep(raster: Raster) -> bool:
    return isinstance(raster, np.ndarray) or raster.mode.startswith(("I", "F"))


def size_of(raster: Raster) -> tuple[int, int]:
    return raster.size if isinstance(raster, Image.Image) else (raster.shape[1], raster.shape[0])


def _release(image: Image.Image) -> None:
    image.close()
    # glibc would keep the freed pixels for this thread, and so an image's worth for every thread.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise ImageError(f"{size[0]} x {size[1]} is {_TOO_LARGE}")
    if not all(size):
        raise ImageError("has no pixels")


def _low_byte_tiles(image: Any) -> list:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the low."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    tiles = []
    for tile in image.tile if image.mode in ("RGB", "RGBA") else ():
        mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if str(mode)[:-1] not in ("RGB;16", "RGBA;16", "RGBX;16"):
            return []
        swapped = mode[:-1] + other[mode[-1]]
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    return tiles


def _explain_tiff(stream: IO[bytes]) -> str:
    from PIL import TiffImagePlugin as tiff

    tags: Any = next((tags for _, tags in tiff_directories(stream)), {})
    if tiff.STRIPOFFSETS not in tags and tiff.TILEOFFSETS not in tags:
        return "is a damaged TIFF file"
    bands, bits = tags.get(tiff.SAMPLESPERPIXEL, 1), tags.get(tiff.BITSPERSAMPLE, (1,))[0]
    return (
        f"is a TIFF with {bands} band{'s' * (bands != 1)} of {bits} bits, in a form that is not "
        "read. Save one band as grey (up to 32 bits) or three bands as RGB (8 or 16 bits), "
        "such as with gdal_translate -b 1 -b 2 -b 3 -co PHOTOMETRIC=RGB"
    )


def _from_array(array: np.ndarray) -> Raster:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim >= 2 and array.dtype == np.uint8 and array.shape[2:] in ((), (3,), (4,)):
        return Image.fromarray(array)
    # int64 is what numpy makes of any list of whole numbers, so it says nothing of the depth.
    has_depth = array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.itemsize in (2, 4))
    if array.ndim >= 2 and has_depth and array.shape[2:] in ((), (3,)):
        return array
    raise ImageError(
        f"an array of {array.dtype} {array.shape} is not an image; "
        "pass uint8 (height, width, 3) in RGB order"
    )
