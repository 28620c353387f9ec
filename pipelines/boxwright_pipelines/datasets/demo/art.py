"""The demo's images: fruit, things that are not fruit, and tables to lay them on."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]

_SIDE = 160  # of a sprite; shapes are drawn in units from -1 to 1 across it
_TURN = np.linspace(0, 2 * np.pi, 90)
_RED, _ORANGE, _YELLOW, _GREEN = (212, 44, 48), (236, 128, 52), (240, 204, 70), (146, 190, 66)
_LEAF, _STALK = (62, 134, 62), (92, 62, 36)
_CLOTHS = [(206, 92, 88), (88, 134, 190), (104, 160, 120), (228, 180, 84), (140, 120, 176)]


class _Sprite:
    """A shaded body with details painted on it."""

    def __init__(self, x: NDArray, y: NDArray, colour: Colour, gloss: float) -> None:
        mask = Image.new("L", (_SIDE, _SIDE))
        ImageDraw.Draw(mask).polygon(self._points(x, y), 255)
        # A blurred outline serves as a height map, lit from the upper left.
        height = np.asarray(mask.filter(ImageFilter.GaussianBlur(_SIDE / 11))) / 255
        slope = sum(np.gradient(height)) * _SIDE / 7
        light = (0.5 + 0.52 * height + 0.2 * slope)[..., None]
        shine = gloss * 255 * np.clip(slope * height**4 * 4, 0, 1)[..., None] ** 2
        self.image = _to_image(light * colour + shine)
        self.image.putalpha(mask)
        self._draw = ImageDraw.Draw(self.image)

    def patch(self, x: NDArray, y: NDArray, colour: Colour) -> None:
        self._draw.polygon(self._points(x, y), colour)

    def dot(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self.patch(x + radius * np.cos(_TURN), y + radius * np.sin(_TURN), colour)

    def line(
        self, x: NDArray | list[float], y: NDArray | list[float], colour: Colour, width: int
    ) -> None:
        self._draw.line(self._points(np.array(x), np.array(y)), colour, width, "curve")

    def leaf(self, x: float, y: float, angle: float, length: float) -> None:
        along, across = _leaf_outline(0.2)
        points = complex(x, y) + (along + 1j * across) * length * np.exp(1j * angle)
        self.patch(points.real, points.imag, _LEAF)

    @staticmethod
    def _points(x: NDArray, y: NDArray) -> list[float]:
        return ((np.stack([x, y], axis=1) + 1) * _SIDE / 2).ravel().tolist()


def _leaf_outline(width: float) -> tuple[NDArray, NDArray]:
    return (1 - np.cos(_TURN)) / 2, width * np.sin(_TURN) * np.abs(np.sin(_TURN)) ** 0.6


def _apple(rng: Generator, colour: Colour) -> _Sprite:
    dimples = 0.2 * np.exp(-(((_TURN - np.pi) / 0.3) ** 2)) + 0.08 * np.cos(_TURN / 2) ** 60
    radius = 0.76 - dimples
    x = radius * np.sin(_TURN) * (1.04 - 0.1 * np.cos(_TURN))
    sprite = _Sprite(x, 0.14 + radius * np.cos(_TURN), colour, gloss=0.4)
    sprite.line([0, 0.02, 0.1], [-0.36, -0.58, -0.76], _STALK, 6)
    if rng.random() < 0.6:
        sprite.leaf(0.03, -0.55, rng.uniform(-0.7, -0.2), 0.5)
    return sprite


def _banana(rng: Generator, colour: Colour) -> _Sprite:
    bend = rng.uniform(0.45, 0.7)
    x = 0.9 * np.cos(_TURN)
    spine = 0.25 - bend * x**2
    sprite = _Sprite(x, spine + 0.21 * np.sin(_TURN) * np.abs(np.sin(_TURN)) ** 0.4, colour, 0.15)
    sprite.line(x[4:41], spine[4:41] + 0.05, (190, 160, 56), 2)
    tip = spine[0]
    sprite.line([0.84, 0.95], [tip + 0.08, tip - 0.12], _STALK, 8)
    sprite.dot(-0.89, tip, 0.045, _STALK)
    for along in rng.uniform(-0.6, 0.6, rng.integers(9)):
        sprite.dot(along, 0.25 - bend * along**2 + rng.uniform(-0.1, 0.1), 0.015, _STALK)
    return sprite


def _pear(rng: Generator, colour: Colour) -> _Sprite:
    y = np.cos(_TURN)
    width = 0.3 + 0.34 / (1 + np.exp(-6 * (y + 0.02)))
    sprite = _Sprite(width * np.sin(_TURN), 0.13 + 0.8 * y, colour, gloss=0.25)
    sprite.line([0, 0.02, 0.12], [-0.62, -0.8, -0.94], _STALK, 5)
    for x, down in rng.uniform((-0.33, 0.1), (0.33, 0.7), (14, 2)):
        sprite.dot(x, down, 0.012, (140, 120, 56))
    return sprite


def _strawberry(rng: Generator, colour: Colour) -> _Sprite:
    y = np.cos(_TURN)
    sprite = _Sprite((0.6 - 0.27 * y) * np.sin(_TURN), 0.12 + 0.76 * y, colour, gloss=0.3)
    for row, down in enumerate(np.linspace(-0.3, 0.62, 5)):
        reach = 0.46 - 0.085 * row
        for x in np.linspace(-reach, reach, (5, 4, 4, 3, 2)[row]):
            sprite.dot(x, down + rng.uniform(-0.03, 0.03), 0.028, (250, 226, 150))
    for angle in np.linspace(0, np.pi, 5):
        sprite.leaf(0, -0.62, angle + rng.uniform(-0.2, 0.2), 0.46)
    sprite.line([0, 0.05], [-0.6, -0.86], _LEAF, 6)
    return sprite


def _button(rng: Generator, colour: Colour) -> _Sprite:
    sprite = _Sprite(0.8 * np.cos(_TURN), 0.8 * np.sin(_TURN), colour, gloss=0.3)
    sprite.line(0.58 * np.cos(_TURN), 0.58 * np.sin(_TURN), (250, 240, 220), 3)
    for angle in np.linspace(0, 2 * np.pi, rng.choice([2, 4]), endpoint=False):
        sprite.dot(0.22 * np.cos(angle), 0.22 * np.sin(angle), 0.08, _STALK)
    return sprite


def _leaf(rng: Generator, colour: Colour) -> _Sprite:
    along, across = _leaf_outline(rng.uniform(0.28, 0.42))
    sprite = _Sprite(1.7 * along - 0.75, across, colour, gloss=0.1)
    sprite.line([-0.95, 0.8], [0, 0], _STALK, 3)
    for x in (-0.4, -0.1, 0.2):
        sprite.line([x + 0.22, x, x + 0.22], [-0.2, 0, 0.2], _STALK, 1)
    return sprite


def _flower(rng: Generator, colour: Colour) -> _Sprite:
    radius = 0.45 + 0.45 * np.abs(np.cos(_TURN * rng.integers(5, 8) / 2)) ** 0.7
    sprite = _Sprite(radius * np.cos(_TURN), radius * np.sin(_TURN), colour, gloss=0.1)
    sprite.dot(0, 0, 0.22, (250, 222, 120))
    return sprite


# Colours are shared between classes and distractors, so that colour alone tells nothing.
_KINDS: dict[str, tuple[Callable[[Generator, Colour], _Sprite], list[Colour]]] = {
    "apple": (_apple, [_RED, _GREEN, _YELLOW]),
    "banana": (_banana, [_YELLOW, _YELLOW, _GREEN]),
    "pear": (_pear, [_GREEN, _YELLOW, _ORANGE]),
    "strawberry": (_strawberry, [_RED]),
    "button": (_button, [_RED, _GREEN, _YELLOW, _CLOTHS[1]]),
    "leaf": (_leaf, [_GREEN, _YELLOW, _ORANGE]),
    "flower": (_flower, [_RED, (250, 246, 240), _CLOTHS[4]]),
}
CLASSES = ("apple", "banana", "pear", "strawberry")
DISTRACTORS = tuple(kind for kind in _KINDS if kind not in CLASSES)
VARIANTS = 12


@cache
def sprite(kind: str, variant: int) -> Image.Image:
    """One of a kind's `VARIANTS` images, RGBA."""
    paint, colours = _KINDS[kind]
    rng = np.random.default_rng(variant)
    red, green, blue = (
        np.array(colours[variant % len(colours)]) + rng.integers(-14, 15, 3)
    ).tolist()
    return paint(rng, (red, green, blue)).image


def background(rng: Generator, size: tuple[int, int]) -> Image.Image:
    """Gingham, planks, tiles or grass, at some angle and scale, unevenly lit."""
    x, y = np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32)[:, None]
    angle, period = rng.uniform(0, np.pi), min(size) * rng.uniform(0.16, 0.3)
    u = (x * math.cos(angle) + y * math.sin(angle)) / period
    v = (y * math.cos(angle) - x * math.sin(angle)) / period
    tint = np.array(_CLOTHS[rng.integers(len(_CLOTHS))], float)
    pale = np.array([246.0, 242.0, 232.0])
    kind = rng.integers(4)
    if kind == 0:
        mix, dark, light = 1 - 0.38 * (_stripes(u, 0) + _stripes(v, 0)), tint, pale
    elif kind == 1:
        grain = np.sin(40 * u + 9 * _noise(rng, size, 5) + 7 * np.floor(u))
        mix = (0.66 + 0.1 * grain + 0.18 * np.sin(5 * np.floor(u))) * _stripes(u - 0.25, -0.985)
        dark, light = np.array([96.0, 62.0, 38.0]), np.array([226.0, 184.0, 132.0])
    elif kind == 2:
        tiles = _stripes(u - 0.25, -0.98) * _stripes(v - 0.25, -0.98)
        mix = 1 - tiles * (0.7 + 0.16 * np.sin(3 * np.floor(u) + 7 * np.floor(v)))
        dark, light = tint * rng.uniform(0.6, 1), pale
    else:
        mix = 0.5 * _noise(rng, size, 7) + 0.5 * _noise(rng, size, 70)
        dark, light = np.array([36.0, 84.0, 44.0]), np.array([140.0, 180.0, 96.0])
    lighting = 0.84 + 0.2 * _noise(rng, size, 3)
    channels = zip(dark.tolist(), light.tolist(), strict=True)
    return Image.merge("RGB", [_to_image((a + mix * (b - a)) * lighting) for a, b in channels])


def _stripes(position: NDArray, threshold: float) -> NDArray:
    """1 where a sine of period 1 is above `threshold`, with soft edges."""
    return np.clip(
        (np.sin(2 * np.pi * position) - threshold) * (6 + 40 * abs(threshold)) + 0.5, 0, 1
    )


def _noise(rng: Generator, size: tuple[int, int], cells: int) -> NDArray:
    coarse = Image.fromarray(rng.random((cells, cells), np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def _to_image(pixels: NDArray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
