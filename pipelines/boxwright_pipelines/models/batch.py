"""A batch of training inputs and their labels, and how one is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from boxwright.detections import Detections
from boxwright_pipelines.augmentation.augmenter import Augmenter


class Batch(NamedTuple):
    inputs: Sequence[Tensor]  # (B, H, W, 3) uint8 pixels alone, unless a family draws its own
    boxes: Tensor  # (B, M, 4): the objects' corners in pixels; M is at least 1
    labels: Tensor  # (B, M): -1 marks padding
    ignored: Tensor  # (B, R, 4): neither object nor background; padded with empty boxes

    @classmethod
    def collate(cls, inputs: Sequence[Tensor], objects: Sequence[Detections]) -> "Batch":
        return cls(
            inputs,
            _padded([each.boxes[~each.ignored] for each in objects], 0),
            _padded([each.class_ids[~each.ignored] for each in objects], -1),
            _padded([each.boxes[each.ignored] for each in objects], 0),
        )

    def to(self, device: torch.device) -> "Batch":
        *inputs, boxes, labels, ignored = (
            tensor.to(device, non_blocking=True) for tensor in (*self.inputs, *self[1:])
        )
        return Batch(inputs, boxes, labels, ignored)


class BatchSource(Protocol):
    @property
    def max_workers(self) -> float: ...

    def __call__(self, epoch: int, indices: Sequence[int], close_mosaic: bool) -> Batch:
        """The same arguments always give the same batch."""


@dataclass(frozen=True)
class ImageBatches:
    augmenter: Augmenter
    max_workers: float = math.inf

    def __call__(self, epoch: int, indices: Sequence[int], close_mosaic: bool) -> Batch:
        drawn = [self.augmenter.draw(epoch, index, close_mosaic=close_mosaic) for index in indices]
        pixels = torch.from_numpy(np.stack([image.pixels for image in drawn]))
        return Batch.collate([pixels], [image.objects for image in drawn])


def _padded(rows: list[np.ndarray], filler: int) -> Tensor:
    block = np.full((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), filler, rows[0].dtype)
    for target, row in zip(block, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(block)
