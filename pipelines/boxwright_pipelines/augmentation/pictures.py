"""Training pictures, each a pure function of (seed, epoch, index).

Any number of loader workers, and a resumed run, therefore see the same ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from boxwright.metadata import Task
from boxwright_pipelines.augmentation.colour import jitter_colour
from boxwright_pipelines.augmentation.geometry import Picture, Vector, choose_view, flip, paste_view
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.section import unless_auto

MOSAIC = 0.5
MOVES = ("scale", "stretch", "shift")
CALM_MOVES = 0.2  # the share of those that a calm picture keeps
PADDING = (114, 114, 114)


@dataclass(frozen=True)
class Augmenter:
    originals: Sequence[Picture]
    policy: AugmentParams
    window: tuple[int, int]  # a picture's width and height
    seed: int
    task: Task = "detect"

    def draw(self, epoch: int, index: int, *, calm: bool = False) -> Picture:
        """A detector's `calm` picture is framed as `predict` will: alone, and hardly moved."""
        detects = self.task == "detect"
        policy = self._calm_policy if calm and detects else self.policy
        random = np.random.default_rng([self.seed, epoch, index])
        own = index % len(self.originals)  # indices past the end fill the last batch
        window = np.array(self.window, dtype=float)
        # A classifier's picture has one label, which holds however little of the image shows.
        min_visible = policy.min_visible if detects else 0.0
        if random.random() < unless_auto(policy.mosaic, MOSAIC) and detects:
            tiles = _four_tiles(window, random)
            sources = random.permutation([own, *random.integers(len(self.originals), size=3)])
        else:
            tiles, sources = [(np.zeros(2), window)], np.array([own])

        canvas = Image.new("RGB", self.window, PADDING)
        parts = []
        for source, (corner, tile) in zip(sources, tiles, strict=True):
            picture = flip(self.originals[source], policy, random)
            view = choose_view(picture, tile, policy, random)
            parts.append(paste_view(picture, canvas, corner, tile, view, min_visible))
        return Picture(
            jitter_colour(canvas, policy, random),
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.ignored for part in parts]),
        )

    @cached_property
    def _calm_policy(self) -> AugmentParams:
        moves = {name: CALM_MOVES * getattr(self.policy, name) for name in MOVES}
        return self.policy.model_copy(update={"mosaic": 0.0, **moves})


def _four_tiles(window: Vector, random: np.random.Generator) -> list[tuple[Vector, Vector]]:
    """The corner and size of four tiles that meet at a random point."""
    meeting = np.round(window * random.uniform(0.3, 0.7, 2))
    return [
        (np.where(far, meeting, 0), np.where(far, window - meeting, meeting))
        for far in np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=bool)
    ]
