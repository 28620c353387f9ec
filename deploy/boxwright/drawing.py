"""Boxes and captions on an image, sized to stay legible when the whole image is on screen."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

_LEAST_FONT_SIZE = 12
_LETTERS_ALONG_THE_LONG_SIDE = 48
_GOLDEN_RATIO = 0.618034  # steps of this round the hue circle keep any run of classes far apart

# Pillow's own font has little beyond ASCII. These come with Linux, macOS or Windows.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "arial.ttf",
    "msyh.ttc",
)
_UNASSIGNED_CHARACTER = "\uffff"


def class_colour(index: int) -> Colour:
    """A vivid RGB colour, the same for a class wherever it is drawn."""
    hue = (0.58 + index * _GOLDEN_RATIO) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.85, 0.75 if index // 5 % 2 else 1.0)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_boxes(
    image: Image.Image, boxes: ArrayLike, captions: Sequence[str], colours: Sequence[Colour]
) -> Image.Image:
    """An RGB copy of `image` with (n, 4) `boxes`, given as x1, y1, x2, y2 in pixels, drawn on it.

    Each box has a caption, which may be empty, and a colour. Earlier boxes end up on top, and
    choose their captions' places first. A caption that finds no free place is left out.
    """
    drawn = image.convert("RGB")
    canvas = ImageDraw.Draw(drawn)
    long_side = min(max(drawn.size), 2 * min(drawn.size))  # a strip is viewed a part at a time
    font_size = max(_LEAST_FONT_SIZE, round(long_side / _LETTERS_ALONG_THE_LONG_SIDE))
    corners = np.sort(np.reshape(boxes, (-1, 2, 2)), axis=1).reshape(-1, 4).tolist()
    marks = list(zip(corners, captions, colours, strict=True))
    for box, _, colour in reversed(marks):
        canvas.rectangle(box, outline=colour, width=round(font_size / 7))
    taken = np.empty((0, 4))
    for box, caption, colour in marks:  # after all outlines, so that none strikes a caption through
        if caption:
            tag = _tag(caption, colour, font_size)
            if place := free_place(box, tag.size, drawn.size, taken):
                drawn.paste(tag, place[:2])
                taken = np.vstack([taken, place])
    return drawn


def free_place(
    box: Sequence[float], size: tuple[int, int], bounds: tuple[int, int], taken: np.ndarray
) -> tuple[int, int, int, int] | None:
    """The corners of a patch of `size` at a corner of `box`, clear of those that are `taken`."""
    (x1, y1, x2, y2), (width, height) = map(round, box), size
    for top, left in product((y1 - height, y1, y2 - height, y2), (x1, x2 - width)):
        left, top = max(0, min(left, bounds[0] - width)), max(0, min(top, bounds[1] - height))
        place = left, top, left + width, top + height
        if not ((taken[:, :2] < place[2:]) & (taken[:, 2:] > place[:2])).all(axis=1).any():
            return place
    return None


@lru_cache(maxsize=256)
def _tag(caption: str, colour: Colour, font_size: int) -> Image.Image:
    """The caption in black or white, whichever stands out more, on a patch of the colour."""
    caption = " ".join(caption.split())
    font = _font(_font_file(frozenset(c for c in caption if not c.isascii())), font_size)
    margin = font_size // 4
    size = (round(font.getlength(caption)) + 2 * margin, font_size + margin)
    tag = Image.new("RGB", size, colour)
    red, green, blue = colour
    ink = "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "white"
    ImageDraw.Draw(tag).text((margin, tag.height / 2), caption, ink, font, anchor="lm")
    return tag


@lru_cache(maxsize=256)
def _font_file(characters: frozenset[str]) -> str | None:
    """An installed font that has all these characters, or None for Pillow's own."""
    for name in _SYSTEM_FONTS if characters else ():
        with suppress(OSError):
            font = _font(name, _LEAST_FONT_SIZE)
            missing_glyph = bytes(font.getmask(_UNASSIGNED_CHARACTER))
            if all(bytes(font.getmask(character)) != missing_glyph for character in characters):
                return name
    return None


@lru_cache(maxsize=64)
def _font(name: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
