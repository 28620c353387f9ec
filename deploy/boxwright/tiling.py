"""The size at which a model sees an image, and the tiles into which that is cut."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

from boxwright.errors import BoxwrightError
from boxwright.images import Box, Size
from boxwright.metadata import ModelInfo

TileMode = Literal["auto", "native", "off"]

STRIDE = 32  # an input that is not fixed takes multiples of this
PADDING = 114

# A stretching model takes shapes this far outside its training images': about what augmentation
# shows it, and enough for 3:2 photos after 4:3.
_ASPECT_TOLERANCE = 1.2
# A shape this much longer again, as 16:9 after 4:3, is padded into one input instead of tiled.
_MOST_PADDING = 1.25
# A file that does not say what it was trained on stretches all that a camera gives, up to 21:9.
_WIDEST_PHOTO = 2.4
_LEAST_OVERLAP = 32
# An image is far larger than those of training if it loses this many times as many pixels.
_FAR_LARGER = 3
_OVERVIEW_SIDE = 512


@dataclass(frozen=True)
class Tile:
    """One network input: `box` of the resized image, shown at `size` and padded to `padded`."""

    box: Box
    size: Size
    padded: Size


@dataclass(frozen=True)
class Layout:
    """An image of `size`, `resized` and cut into tiles of one shape: row by row, `columns` wide."""

    size: Size
    resized: Size
    grid: tuple[Tile, ...]
    columns: int = 1
    overview: Tile | None = None  # the whole image, small, for objects that no tile can hold

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return (*self.grid, self.overview) if self.overview else self.grid


def check_tile_mode(info: ModelInfo, mode: str) -> None:
    if mode not in get_args(TileMode):
        raise BoxwrightError(f"The tile mode must be auto, native or off, not {mode!r}.")
    if mode == "native" and info.task != "detect":
        raise BoxwrightError("A classifier sees each image whole. Leave out --tile native.")
    if mode == "native" and not info.image_size:
        raise BoxwrightError(
            "--tile native needs the size of the training images, which this model's file is too "
            "old to hold. Export it again with `dvc repro`."
        )


def resized_size(info: ModelInfo, width: int, height: int, mode: TileMode = "auto") -> Size:
    """The size to which an image is brought before it is padded or cut into tiles."""
    x = y = info.scale
    if info.resize == "stretch":
        x, y = _stretch_factors(info, width, height, mode)
    elif info.resize == "area" and mode != "native":
        x = y = info.scale * math.sqrt(math.prod(info.image_size) / _area(info, width, height))
    if mode == "off" or info.task != "detect":
        shrink = max(1, width * x / info.width, height * y / info.height)
        x, y = x / shrink, y / shrink
    return max(1, round(width * x)), max(1, round(height * y))


def plan_layout(info: ModelInfo, width: int, height: int, mode: TileMode = "auto") -> Layout:
    """As few tiles as hold the resized image, overlapping by the size of the model's objects."""
    resized = resized_size(info, width, height, mode)
    across, down = _spans(info, resized[0], info.width), _spans(info, resized[1], info.height)
    size = across[0][1], down[0][1]
    padded = _padded(info, size)
    grid = tuple(
        Tile((x1, y1, x2, y2), size, padded) for (y1, y2), (x1, x2) in product(down, across)
    )
    overview = _overview(info, resized) if len(grid) > 1 else None
    return Layout((width, height), resized, grid, len(across), overview)


def is_far_larger(info: ModelInfo, width: int, height: int, mode: TileMode) -> bool:
    """Whether the image is shrunk far more than any in training was, which `native` would not."""
    if (
        info.task != "detect"
        or width * height < _FAR_LARGER * info.max_pixels
        or not info.max_pixels
    ):
        return False
    least_kept = {
        "stretch": info.width * info.height / info.max_pixels,
        "area": info.scale**2 * math.prod(info.image_size) / info.max_pixels,
        "scale": info.scale**2,
    }[info.resize]
    new_width, new_height = resized_size(info, width, height, mode)
    return new_width * new_height / (width * height) * _FAR_LARGER <= least_kept


def _stretch_factors(info: ModelInfo, width: int, height: int, mode: str) -> tuple[float, float]:
    typical_width, typical_height = info.image_size or (info.width, info.height)
    x, y = info.width / typical_width, info.height / typical_height
    if mode == "native":
        return x, y
    if info.aspect_range:
        least = info.aspect_range[0] / _ASPECT_TOLERANCE
        most = info.aspect_range[1] * _ASPECT_TOLERANCE
    else:
        own = info.width / info.height
        least, most = min(own / 2, 1 / _WIDEST_PHOTO), max(own * 2, _WIDEST_PHOTO)
    if mode == "off" or info.task != "detect" or least <= width / height <= most:
        return info.width / width, info.height / height
    excess = max(width / height / most, least / (width / height))
    if info.aspect_range and excess <= _MOST_PADDING:
        return info.width / max(width, height * least), info.height / max(height, width / most)
    # One side fills the input, and the other is stretched only as a training image's was.
    zoom = max(typical_width / width, typical_height / height)
    return x * zoom, y * zoom


def _area(info: ModelInfo, width: int, height: int) -> float:
    """The image's area, or if it is longer than any in training, that of a piece of their shape."""
    typical = info.image_size[0] / info.image_size[1]
    least, most = info.aspect_range or (typical, typical)
    # Turned on its side, a training image is still no strip.
    longest = max(most, 1 / least)
    return min(width * height, min(width, height) ** 2 * longest)


def _spans(info: ModelInfo, length: int, most: int) -> list[tuple[int, int]]:
    """The start and end of each tile along one side. None is padded, unless it is the only one."""
    if length <= most:
        return [(0, length)]
    overlap = min(max(info.max_object or most, _LEAST_OVERLAP), most // 2)
    count = math.ceil((length - overlap) / (most - overlap))
    side = most
    if info.resize != "stretch":
        side = min(most, _round_up((length + (count - 1) * overlap) / count))
    starts = (round(index * (length - side) / (count - 1)) for index in range(count))
    return [(start, start + side) for start in starts]


def _overview(info: ModelInfo, resized: Size) -> Tile | None:
    width, height = resized
    shrink = max(width / info.width, height / info.height)
    if shrink < 2:  # a tile then sees at least half of any object, and the pieces are joined
        return None
    if info.resize != "stretch":
        shrink = max(shrink, max(resized) / _OVERVIEW_SIDE)
    size = round(width / shrink), round(height / shrink)
    return Tile((0, 0, *resized), size, _padded(info, size)) if min(size) >= STRIDE else None


def _padded(info: ModelInfo, size: Size) -> Size:
    if info.resize == "stretch":
        return info.width, info.height
    return _round_up(size[0]), _round_up(size[1])


def _round_up(length: float) -> int:
    return math.ceil(length / STRIDE) * STRIDE
