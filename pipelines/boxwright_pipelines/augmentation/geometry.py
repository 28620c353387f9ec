"""Flips, turns, zooms, crops and places one image in a tile, moving its boxes with its pixels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwright.detections import Detections
from boxwright.images import Pixels
from boxwright_pipelines.augmentation.policy import Policy

CROP_ZOOM = 2.0
CROP_TRIES = 10
# Where a tile shows only part of an image, this share of tiles is aimed at an object.
AIMED_SHARE = 0.7
FILTER_MARGIN = 3  # output pixels; the bilinear filter reads no further past a region's edge

Vector = NDArray[np.float64]  # (x, y)


@dataclass(frozen=True)
class LabelledImage:
    pixels: Pixels  # (height, width, 3)
    objects: Detections

    @property
    def size(self) -> Vector:
        return np.array(self.pixels.shape[1::-1], float)


@dataclass(frozen=True)
class Orientation:
    """One of the eight ways to lay an image down: mirrors first, then a swap of its axes."""

    left_right: bool = False
    up_down: bool = False
    transposed: bool = False

    @classmethod
    def draw(cls, policy: Policy, random: np.random.Generator) -> "Orientation":
        left_right = random.random() < policy.flip_left_right
        up_down = random.random() < policy.flip_up_down
        if policy.quarter_turn and random.random() < policy.quarter_turn:
            # A turn is a mirror and a swap; the swap alone would mirror the image.
            clockwise = random.random() < 0.5
            return cls(left_right ^ (not clockwise), up_down ^ clockwise, True)
        return cls(left_right, up_down)

    def of_pixels(self, pixels: Pixels) -> Pixels:
        """A view, so that only the part of a large image that is used gets copied."""
        pixels = pixels[:: -1 if self.up_down else 1, :: -1 if self.left_right else 1]
        return pixels.swapaxes(0, 1) if self.transposed else pixels

    def of_objects(self, objects: Detections, size: Vector) -> Detections:
        boxes = objects.boxes.copy()
        for axis in np.flatnonzero([self.left_right, self.up_down]):
            boxes[:, [axis, axis + 2]] = size[axis] - boxes[:, [axis + 2, axis]]
        return replace(objects, boxes=boxes[:, [1, 0, 3, 2]] if self.transposed else boxes)

    def __call__(self, image: LabelledImage) -> LabelledImage:
        return LabelledImage(
            self.of_pixels(image.pixels), self.of_objects(image.objects, image.size)
        )


def choose_view(
    image: LabelledImage, tile: Vector, policy: Policy, random: np.random.Generator
) -> tuple[Vector, Vector]:
    """A zoom and an offset that take the image's pixels to those of a tile of this size."""
    zoom = (1 + policy.scale) ** random.uniform(-1, 1)
    zooms = zoom * (1 + policy.stretch) ** (random.uniform(-0.5, 0.5) * np.array([1, -1]))
    if random.random() < policy.crop:
        for _ in range(CROP_TRIES):
            closer = np.maximum(zooms, 1) * CROP_ZOOM ** random.random()
            offset = choose_offset(image.objects, image.size, closer, tile, 0, random)
            moved = image.objects[~image.objects.ignored].scale(*closer).shift(*offset)
            if not clip_objects(moved, tile, policy.min_visible).ignored.any():
                return closer, offset
    return zooms, choose_offset(image.objects, image.size, zooms, tile, policy.shift, random)


def choose_offset(
    objects: Detections,
    size: Vector,
    zoom: Vector,
    tile: Vector,
    shift: float,
    random: np.random.Generator,
) -> Vector:
    """Where in a tile the corner of a zoomed image of this size goes."""
    spare = tile - size * zoom
    reach = shift * np.minimum(tile, tile - spare)  # so that some of the image always shows
    low, high = np.minimum(spare, 0) - reach, np.maximum(spare, 0) + reach
    counted = objects[~objects.ignored]
    if len(counted) and (tile < size).any() and random.random() < AIMED_SHARE:
        # A class first and then one of its objects, so that rare classes get their turn.
        class_id = random.choice(np.unique(counted.class_ids))
        box = random.choice(counted.boxes[counted.class_ids == class_id])
        centre = (box[:2] + box[2:]) / 2 * zoom
        return np.clip(tile * random.uniform(0.2, 0.8, 2) - centre, low, high)
    return random.uniform(low, high)


def paste_view(
    pixels: Pixels, canvas: Image.Image, corner: Vector, tile: Vector, zoom: Vector, offset: Vector
) -> None:
    """Draw a view of `pixels` into the canvas's tile at `corner`."""
    size = np.array(pixels.shape[1::-1])
    start = np.ceil(np.maximum(offset, 0))
    end = np.floor(np.minimum(offset + size * zoom, tile))
    if (end <= start).any():
        return
    region = np.clip([(start - offset) / zoom, (end - offset) / zoom], 0, size)
    margin = FILTER_MARGIN / np.minimum(zoom, 1)
    (left, top), (right, bottom) = (region + np.outer([-1, 1], margin)).clip(0).astype(int)
    part = _as_image(pixels[top:bottom, left:right])
    box = tuple((region - (left, top)).ravel())
    part = part.resize(_whole(end - start), Image.Resampling.BILINEAR, box)
    canvas.paste(part, _whole(corner + start))


def clip_objects(objects: Detections, tile: Vector, min_visible: float) -> Detections:
    """What a tile shows of the objects. One that it mostly cuts off is ignored."""
    boxes = objects.boxes
    clipped = np.clip(boxes, 0, np.tile(tile, 2))
    kept = (clipped[:, 2:] - clipped[:, :2]).prod(1)
    shares = kept / np.maximum((boxes[:, 2:] - boxes[:, :2]).prod(1), 1e-9)
    ignored = objects.ignored | (shares < min_visible - 1e-4)
    return replace(objects, boxes=clipped, ignored=ignored)[shares > 0]


def _as_image(view: Pixels) -> Image.Image:
    """Pillow mirrors and swaps axes many times as fast as numpy copies such a view."""
    if abs(view.strides[0]) < abs(view.strides[1]):
        return _as_image(view.swapaxes(0, 1)).transpose(Image.Transpose.TRANSPOSE)
    if view.strides[1] < 0:
        return _as_image(view[:, ::-1]).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return Image.fromarray(view)


def _whole(vector: Vector) -> tuple[int, int]:
    return int(vector[0]), int(vector[1])
