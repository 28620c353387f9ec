"""The images that `boxwright anchors` draws."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from boxwright.drawing import class_colour, draw_boxes
from boxwright.errors import BoxwrightError
from boxwright_components.boxes.anchors import anchor_shapes, grid_anchors

MAX_SIDE = 1024  # pixels; a larger image is shrunk
MAX_CELLS = 128  # along a side; beyond this the lines would hide the image
LEAST_VALUE, GREATEST_VALUE = 0.01, 100  # of a size or a ratio


@dataclass(frozen=True)
class Scale:
    """A feature map's grid, and the size of its anchors."""

    rows: int
    columns: int
    size: float

    @classmethod
    def parse(cls, text: str) -> "Scale":
        parts = re.fullmatch(r"(\d{1,9})x(\d{1,9}):(\d*\.?\d+)", text.lower())
        if not parts:
            raise BoxwrightError(f"--scale {text}: write ROWSxCOLUMNS:SIZE, such as 4x4:0.15.")
        scale = cls(int(parts[1]), int(parts[2]), float(parts[3]))
        if not (1 <= scale.rows <= MAX_CELLS and 1 <= scale.columns <= MAX_CELLS):
            raise BoxwrightError(f"--scale {text}: use 1 to {MAX_CELLS} rows and columns.")
        _check_range("--scale size", [scale.size])
        return scale

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}-{self.size:g}"


def draw_point(
    image: Image.Image,
    point: tuple[int, int] | None,
    sizes: Sequence[float],
    ratios: Sequence[float],
) -> Image.Image:
    """One pixel's anchors, as if the image were its own feature map; by default the centre's."""
    _check_range("--size", sizes)
    _check_range("--ratio", ratios)
    width, height = image.size
    x, y = point or (width // 2, height // 2)
    if not (0 <= x < width and 0 <= y < height):
        raise BoxwrightError(f"--point {x} {y}: choose a pixel of the {width} x {height} image.")
    # A lone cell's anchors, moved to the pixel: a grid of every pixel could take gigabytes.
    around = (grid_anchors(1, 1, sizes, ratios) - 0.5) * height
    pixels = around + around.new_tensor([x, y, x, y]) + 0.5
    captions = [f"s={size:g}, r={ratio:g}" for size, ratio in anchor_shapes(sizes, ratios)]
    return _draw(image, pixels / around.new_tensor(image.size * 2), captions)


def draw_scale(image: Image.Image, scale: Scale, ratios: Sequence[float]) -> Image.Image:
    """Every anchor of one grid, with a colour for each ratio."""
    _check_range("--ratio", ratios)
    anchors = grid_anchors(scale.rows, scale.columns, [scale.size], ratios)
    return _draw(image, anchors, [""] * len(ratios))


def _draw(image: Image.Image, anchors: Tensor, cell_captions: list[str]) -> Image.Image:
    image = image.copy()
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    cells = len(anchors) // len(cell_captions)
    colours = [class_colour(index) for index in range(len(cell_captions))]
    pixels = anchors.numpy() * (image.size * 2)
    return draw_boxes(image, pixels, cell_captions * cells, colours * cells)


def _check_range(option: str, values: Sequence[float]) -> None:
    for value in values:
        if not LEAST_VALUE <= value <= GREATEST_VALUE:
            raise BoxwrightError(
                f"{option} {value:g}: use a number from {LEAST_VALUE} to {GREATEST_VALUE}."
            )
