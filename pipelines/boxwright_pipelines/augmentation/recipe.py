"""What follows from the data: the input's size and shape, anchor scales, the augmentation."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from boxwright_pipelines.catalogue import MODELS, ModelKind, choose_model
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.model import ModelName, ModelParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample

CELL = 32  # the coarsest stride; sides are multiples of it
LARGEST_AUTO_SIDE = 640
LEAST_AUTO_SIDE = 288
SMALL_SHARE = 0.1
SMALL_PIXELS = 18  # the side that small objects should have in the input: over two finest cells
TINY_PIXELS = 8  # small objects under this get a level of stride 4
LEAST_STEPS = 12
# Training on windows of a large input costs less for the same objects at the same scale.
WINDOW_SIDE = 352


class Recipe(BaseModel, frozen=True):
    model: ModelName
    size: tuple[int, int]  # the input's width and height
    window: tuple[int, int]  # a training picture's
    strides: tuple[int, ...]  # the anchors' spacing at each level
    steps: int  # a box's side lies up to steps - 1 strides from its anchor
    most_objects: int  # in one labelled image
    policy: AugmentParams
    data_hash: str
    close_ups: bool = False  # whether objects fill the images, so that the least input is enough

    @classmethod
    def load(cls, path: Path) -> "Recipe":
        return cls.model_validate_json(path.read_bytes())

    def describe(self) -> str:
        parts = [f"Input for {self.model}: {self.size[0]} x {self.size[1]}"]
        if self.window != self.size:
            parts.append(f"trained on windows of {self.window[0]} x {self.window[1]}")
        if not MODELS[self.model].side:
            strides = ", ".join(map(str, self.strides))
            parts.append(f"anchors every {strides} pixels, reaching {self.steps - 1} strides")
            if self.close_ups:
                parts.append("close-ups")
            if self.policy.mosaic == 0:
                parts.append("no mosaic")
        return "; ".join(parts)


def choose_recipe(dataset: Dataset, params: ModelParams, policy: AugmentParams) -> Recipe:
    name = choose_model(params, dataset.task)
    kind = MODELS[name]
    samples = dataset.split("train")
    shares, labels = _box_shares(samples)
    small = _small(np.sqrt(shares.prod(1)), labels)
    close_ups = (
        not kind.side
        and params.image_size == "auto"
        and float(np.median(shares.max(1))) > 0.5
        and small * kind.least_side >= SMALL_PIXELS
    )
    size = _input_size(samples, small, kind, params.image_size, close_ups)
    usual, large = np.quantile((shares * size).max(1), [0.5, 0.95])
    window = size if kind.side else _window(size, large)
    if policy.mosaic == "auto" and usual > max(window) / 2:
        policy = policy.model_copy(update={"mosaic": 0.0})  # its tiles would cut most objects up
    return Recipe(
        model=name,
        size=size,
        window=window,
        strides=(4, 8, 16, 32) if small * math.sqrt(math.prod(size)) < TINY_PIXELS else (8, 16, 32),
        # The anchors that answer for a box lie near its middle, so 0.7 of its side is ample.
        steps=max(LEAST_STEPS, math.ceil(0.7 * (shares * size).max() / CELL) + 1),
        most_objects=max(
            len(sample.objects.class_ids) for sample in samples + dataset.split("val")
        ),
        close_ups=close_ups,
        policy=policy,
        data_hash=dataset.digest,
    )


def _input_size(
    samples: list[Sample],
    small: float,
    kind: ModelKind,
    asked: str | int | tuple[int, int],
    close_ups: bool,
) -> tuple[int, int]:
    if isinstance(asked, tuple):
        return asked
    sizes = np.array([(sample.width, sample.height) for sample in samples], dtype=float)
    aspect = 1.0 if kind.side else float(np.exp(np.log(sizes[:, 0] / sizes[:, 1]).mean()))
    shape = np.array([math.sqrt(aspect), 1 / math.sqrt(aspect)])
    if isinstance(asked, int):
        return _in_cells(shape / shape.max() * asked)
    if close_ups:
        return _in_cells(shape * kind.least_side)
    wanted = kind.side or min(max(SMALL_PIXELS / small, LEAST_AUTO_SIDE), LARGEST_AUTO_SIDE)
    # Enlarging adds no detail, but a network needs some room to work in.
    own = float(np.median(np.sqrt(sizes.prod(1))))
    return _in_cells(shape * max(min(wanted, own), kind.least_side))


def _window(size: tuple[int, int], large: float) -> tuple[int, int]:
    """The whole input, unless it is much larger than both the usual window and its objects."""
    side = max(WINDOW_SIDE, 1.25 * large)
    if math.prod(size) < 1.3 * side**2:
        return size
    return _in_cells(np.minimum(size, side))


def _in_cells(sides: NDArray[np.float64]) -> tuple[int, int]:
    width, height = (max(1, math.floor(side / CELL + 0.5)) * CELL for side in sides)
    return width, height


def _box_shares(samples: list[Sample]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each object's width and height as shares of its image's, and its class."""
    shares = [
        (s.objects.boxes[:, 2:] - s.objects.boxes[:, :2])[~s.objects.ignored] / (s.width, s.height)
        for s in samples
    ]
    return np.concatenate(shares), np.concatenate(
        [s.objects.class_ids[~s.objects.ignored] for s in samples]
    )


def _small(sides: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """The top of the smallest tenth: counted by object or by class, whichever is smaller."""
    # The floor keeps a class of a handful of objects from deciding for all the others.
    weights = 1 / np.maximum(np.bincount(labels), 20)[labels]
    by_class = np.quantile(sides, SMALL_SHARE, weights=weights, method="inverted_cdf")
    return float(min(by_class, np.quantile(sides, SMALL_SHARE)))
