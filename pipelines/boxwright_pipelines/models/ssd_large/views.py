"""Training batches on a CPU: windows of the cached maps of a few views of each image.

A map cannot be flipped as an image can, since its channels tell left from right. So each view is
computed from really flipped and resized pixels, and only small zooms are made on the maps.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.progress import track
from boxwright.tiling import STRIDE, Size
from boxwright_components.models.foundation import MAP_STRIDES
from boxwright_pipelines.augmentation.geometry import Orientation, choose_offset, clip_objects
from boxwright_pipelines.augmentation.policy import Policy
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.augmentation.sizing import in_cells
from boxwright_pipelines.config.train import Effort
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.models.ssd_large.cache import (
    FeatureCache,
    Quantized,
    dequantize,
    entry_bytes,
    read_entry,
)

# The scales of an image's views, for each of its two orientations. The transformer costs twice
# what the ResNet does and matters less to boxes, so it sees only an orientation's first view.
SCALES: dict[Effort, tuple[tuple[float, ...], ...]] = {
    "quick": ((1.0,), (5 / 6,)),
    "full": ((1.0, 7 / 6, 0.75), (5 / 6, 1.0, 1.25)),
}
# More images need fewer views of each: this many in all are ample.
AMPLE_VIEWS: dict[Effort, int] = {"quick": 1500, "full": 4000}
ZOOM_SHARE = 0.6  # of `augment.scale`; the views' own scales do the rest
MIXUP = 0.4  # the share of batches; with so few views, the head would learn them by heart


@dataclass(frozen=True)
class View:
    size: Size
    objects: Detections
    detr: Path
    dino: Path


@dataclass(frozen=True)
class FeatureBatches:
    views: Sequence[Sequence[View]]  # of each image
    policy: Policy
    window: Size
    seed: int
    dtype: torch.dtype
    padding: Sequence[Tensor]  # a cell of each map
    max_workers: int = 0  # a batch is tens of megabytes, and cheaper to cut than to pass on

    def __call__(self, epoch: int, indices: Sequence[int], close_mosaic: bool) -> Batch:
        random = np.random.default_rng([self.seed, epoch, *indices])
        zoom = (1 + ZOOM_SHARE * self.policy.scale) ** random.uniform(-1, 1)
        zooms = zoom * (1 + self.policy.stretch) ** random.uniform(-1, 1, 2)
        unzoomed = close_mosaic and random.random() < 0.5
        size = np.array(self.window if unzoomed else in_cells(zooms * self.window))
        maps = [
            cell.new_empty(len(indices), size[1] // stride, size[0] // stride, len(cell))
            for cell, stride in zip(self.padding, MAP_STRIDES, strict=True)
        ]
        objects = []
        for place, index in enumerate(indices):
            views = self.views[index % len(self.views)]
            view = views[int(random.integers(len(views)))]
            offset = choose_offset(view.objects, np.array(view.size), np.ones(2), size, 0, random)
            corner = np.round(np.maximum(-offset, 0) / STRIDE).astype(int) * STRIDE
            self._copy_window(view, corner, [each[place] for each in maps])
            shown = clip_objects(view.objects.shift(*-corner), size, self.policy.min_visible)
            objects.append(shown.scale(*self.window / size))
        batch = Batch.collate(maps, objects)
        return _mixup(batch) if not close_mosaic and random.random() < MIXUP else batch

    def _copy_window(self, view: View, corner: np.ndarray, targets: Sequence[Tensor]) -> None:
        stored = read_entry(view.detr) + read_entry(view.dino)
        for each, target, cell, stride in zip(
            stored, targets, self.padding, MAP_STRIDES, strict=True
        ):
            (left, top), (width, height) = corner // stride, np.array(view.size) // stride
            rows, columns = (
                range(height)[top:][: len(target)],
                range(width)[left:][: len(target[0])],
            )
            window = _resample(each, (height, width), rows, columns, self.dtype)
            if window.shape != target.shape:
                target[:] = cell
            target[: len(rows), : len(columns)] = window


def _mixup(batch: Batch) -> Batch:
    """Each window's maps averaged with the next one's, with the objects of both."""
    maps = [each.lerp(each.roll(1, 0), 0.5) for each in batch.inputs]
    return Batch(maps, *(torch.cat([each, each.roll(1, 0)], 1) for each in batch[1:]))


def compute_views(
    images: ResizedImages, policy: Policy, effort: Effort, cache: FeatureCache
) -> list[list[View]]:
    """Fill the cache with each training image's views."""
    config = images.config
    pixels = sum(math.prod(config.size_of(sample)) for sample in images.samples)
    ample = math.ceil(AMPLE_VIEWS[effort] * math.prod(config.usual_size) / pixels)
    for count in range(ample, 0, -1):
        # Each orientation's first view, then each one's second, and so on.
        scales = [own[: (count - i + 1) // 2] for i, own in enumerate(SCALES[effort]) if i < count]
        needed = sum(
            entry_bytes("dino", pixels * own[0] ** 2)
            + sum(entry_bytes("detr", pixels * scale**2) for scale in own)
            for own in scales
        )
        if needed <= 0.8 * cache.max_bytes:  # the held-out images need room too
            break
    else:
        raise BoxwrightError(
            f"params.yaml: ssd_large needs train.cache_gb of {math.ceil(needed / 0.8e9)} or more "
            "for these images' features. Raise it, lower model.image_size, or train on a GPU."
        )
    return [
        list(_views_of(sample, images, policy, scales, cache))
        for sample in track(images.samples, "Computing features", len(images))
    ]


def _views_of(
    sample: Sample,
    images: ResizedImages,
    policy: Policy,
    scales: Sequence[Sequence[float]],
    cache: FeatureCache,
) -> Iterator[View]:
    config = images.config
    whole = np.array(config.size_of(sample))
    parts = np.ceil(whole / (config.width, config.height)).astype(int)
    for orientation, own in zip(_orientations(sample, policy), scales, strict=False):
        dino: dict[tuple[int, ...], Path] = {}
        for scale in own:
            size = np.array(in_cells(whole * scale / parts))
            width, height = (size * parts).tolist()
            pixels = images.decode(sample, (width, height))
            objects = sample.objects.scale(width / sample.width, height / sample.height)
            for part in product(*map(range, parts)):
                left, top = size * part
                seen = orientation.of_pixels(pixels[top : top + size[1], left : left + size[0]])
                shown = clip_objects(objects.shift(-left, -top), size, policy.min_visible)
                if part not in dino:
                    dino[part] = cache.entry("dino", seen, keep=True)
                detr = cache.entry("detr", seen, keep=True)
                shape = seen.shape[1], seen.shape[0]
                yield View(shape, orientation.of_objects(shown, size), detr, dino[part])


def _orientations(sample: Sample, policy: Policy) -> tuple[Orientation, Orientation]:
    """The image as it is, and another way that the policy allows, fixed by its pixels."""
    random = np.random.default_rng(int((sample.pixel_digest or sample.digest)[:8], 16))
    drawn = (Orientation.draw(policy, random) for _ in range(32))
    return Orientation(), next((each for each in drawn if each != Orientation()), Orientation())


def _resample(
    stored: Quantized, shape: tuple[int, int], rows: range, columns: range, dtype: torch.dtype
) -> Tensor:
    """Some cells of a map, as if it had this (height, width)."""
    levels, low, step = stored
    if levels.shape[:2] == shape:
        window = levels[rows.start : rows.stop, columns.start : columns.stop]
        return dequantize((window, low, step), dtype)
    for axis, cells in enumerate((rows, columns)):
        length = levels.shape[axis]
        places = ((torch.tensor(cells) + 0.5) * length / shape[axis] - 0.5).clamp(0, length - 1)
        before, after = (
            levels.index_select(axis, each.long()).to(dtype) for each in (places, places.ceil())
        )
        levels = before.lerp_(after, places.frac().to(dtype).view(-1, *[1] * (2 - axis)))
    return dequantize((levels, low, step), dtype)
