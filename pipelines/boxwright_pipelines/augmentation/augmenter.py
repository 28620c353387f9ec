"""Augmented images, each a pure function of (seed, epoch, index).

Any number of loader workers, and a resumed run, therefore see the same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from boxwright.detections import Detections
from boxwright.tiling import PADDING
from boxwright_pipelines.augmentation.colour import jitter_colour
from boxwright_pipelines.augmentation.geometry import (
    LabelledImage,
    Orientation,
    Vector,
    choose_view,
    clip_objects,
    paste_view,
)
from boxwright_pipelines.augmentation.policy import Policy


@dataclass(frozen=True)
class Augmenter:
    images: Sequence[LabelledImage]
    policy: Policy
    window: tuple[int, int]  # an augmented image's width and height
    seed: int

    def draw(self, epoch: int, index: int, *, close_mosaic: bool = False) -> LabelledImage:
        """An index past the last image starts from the first again, with other changes."""
        policy = self.policy.close_mosaic() if close_mosaic else self.policy
        random = np.random.default_rng([self.seed, epoch, index])
        own = index % len(self.images)
        window = np.array(self.window, dtype=float)
        if random.random() < policy.mosaic:
            tiles = _four_tiles(window, random)
            sources = random.permutation([own, *random.integers(len(self.images), size=3)])
        else:
            tiles, sources = [(np.zeros(2), window)], np.array([own])

        canvas = Image.new("RGB", self.window, (PADDING,) * 3)
        parts = []
        for source, (corner, tile) in zip(sources, tiles, strict=True):
            image = Orientation.draw(policy, random)(self.images[source])
            zoom, offset = choose_view(image, tile, policy, random)
            paste_view(image.pixels, canvas, corner, tile, zoom, offset)
            moved = image.objects.scale(*zoom).shift(*offset)
            parts.append(clip_objects(moved, tile, policy.min_visible).shift(*corner))
        pixels = np.asarray(jitter_colour(canvas, policy, random))
        return LabelledImage(pixels, Detections.concatenate(parts))


def _four_tiles(window: Vector, random: np.random.Generator) -> list[tuple[Vector, Vector]]:
    """The corner and size of four tiles that meet at a random point."""
    meeting = np.round(window * random.uniform(0.3, 0.7, 2))
    return [
        (np.where(far, meeting, 0), np.where(far, window - meeting, meeting))
        for far in np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=bool)
    ]
