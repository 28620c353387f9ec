"""Flips, zooms, crops and places one image in a tile, moving its boxes with its pixels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwright_pipelines.config.augment import AugmentParams

CROP_ZOOM = 2.0
CROP_TRIES = 10
# Where a tile shows only part of an image, this share of tiles is aimed at an object.
AIMED_SHARE = 0.7

Vector = NDArray[np.float64]  # (x, y)


@dataclass(frozen=True)
class Picture:
    """An image and its labels."""

    image: Image.Image
    boxes: NDArray[np.float32]  # (n, 4): corners in the image's pixels
    labels: NDArray[np.int64]  # (n,)
    ignored: NDArray[np.bool_]  # (n,): neither object nor background


def flip(picture: Picture, policy: AugmentParams, random: np.random.Generator) -> Picture:
    image, boxes = picture.image, picture.boxes.copy()
    flips = (
        (policy.flip_left_right, Image.Transpose.FLIP_LEFT_RIGHT),
        (policy.flip_up_down, Image.Transpose.FLIP_TOP_BOTTOM),
    )
    for axis, (chance, method) in enumerate(flips):
        if random.random() < chance:
            image = image.transpose(method)
            boxes[:, [axis, axis + 2]] = image.size[axis] - boxes[:, [axis + 2, axis]]
    return replace(picture, image=image, boxes=boxes)


def choose_view(
    picture: Picture, tile: Vector, policy: AugmentParams, random: np.random.Generator
) -> tuple[Vector, Vector]:
    """A zoom and an offset that take the picture's pixels to those of a tile of this size."""
    zoom = (1 + policy.scale) ** random.uniform(-1, 1)
    zooms = zoom * (1 + policy.stretch) ** (random.uniform(-0.5, 0.5) * np.array([1, -1]))
    if random.random() < policy.crop:
        for _ in range(CROP_TRIES):
            closer = np.maximum(zooms, 1) * CROP_ZOOM ** random.random()
            offset = _choose_offset(picture, closer, tile, 0, random)
            _, shares = _visible(picture.boxes * np.tile(closer, 2) + np.tile(offset, 2), tile)
            if (shares[shares > 0] >= policy.min_visible).all():
                return closer, offset
    return zooms, _choose_offset(picture, zooms, tile, policy.shift, random)


def paste_view(
    picture: Picture,
    canvas: Image.Image,
    corner: Vector,
    tile: Vector,
    view: tuple[Vector, Vector],
    min_visible: float,
) -> Picture:
    """Draw a view into the tile at `corner`; returns the canvas with that view's labels."""
    zoom, offset = view
    size = np.array(picture.image.size)
    start = np.ceil(np.maximum(offset, 0))
    end = np.floor(np.minimum(offset + size * zoom, tile))
    if (end > start).all():
        region = np.clip([(start - offset) / zoom, (end - offset) / zoom], 0, size).ravel()
        part = picture.image.resize(
            _whole(end - start), Image.Resampling.BILINEAR, box=tuple(region)
        )
        canvas.paste(part, _whole(corner + start))
    boxes, shares = _visible(picture.boxes * np.tile(zoom, 2) + np.tile(offset, 2), tile)
    seen = shares > 0
    return Picture(
        canvas,
        (boxes + np.tile(corner, 2))[seen].astype(np.float32),
        picture.labels[seen],
        (picture.ignored | (shares < min_visible))[seen],
    )


def _choose_offset(
    picture: Picture, zoom: Vector, tile: Vector, shift: float, random: np.random.Generator
) -> Vector:
    spare = tile - np.array(picture.image.size) * zoom
    reach = shift * np.minimum(tile, tile - spare)  # so that some of the image always shows
    low, high = np.minimum(spare, 0) - reach, np.maximum(spare, 0) + reach
    objects = np.flatnonzero(~picture.ignored)
    if len(objects) and (tile < picture.image.size).any() and random.random() < AIMED_SHARE:
        # A class first and then one of its objects, so that rare classes get their turn.
        label = random.choice(np.unique(picture.labels[objects]))
        box = picture.boxes[random.choice(objects[picture.labels[objects] == label])]
        centre = (box[:2] + box[2:]) / 2 * zoom
        return np.clip(tile * random.uniform(0.2, 0.8, 2) - centre, low, high)
    return random.uniform(low, high)


def _visible(boxes: NDArray[np.floating], tile: Vector) -> tuple[NDArray[np.float64], Vector]:
    """Boxes clipped to the tile, and the share of each that is left."""
    clipped = np.clip(boxes, 0, np.tile(tile, 2))
    kept = (clipped[:, 2:] - clipped[:, :2]).prod(1)
    return clipped, kept / np.maximum((boxes[:, 2:] - boxes[:, :2]).prod(1), 1e-9)


def _whole(vector: Vector) -> tuple[int, int]:
    return int(vector[0]), int(vector[1])
