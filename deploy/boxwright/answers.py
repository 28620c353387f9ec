"""What a model says about one image, as numbers, before any threshold or class name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from boxwright.images import Pixels
from boxwright.metadata import ModelInfo, Task


@dataclass(frozen=True)
class Boxes:
    """A detector's answer, by falling score."""

    boxes: NDArray[np.float32]  # (n, 4): x1, y1, x2, y2 in pixels of the image as shown
    scores: NDArray[np.float32]  # (n,)
    labels: NDArray[np.int64]  # (n,): indices into the model's classes


@dataclass(frozen=True)
class Probabilities:
    """A classifier's answer."""

    values: NDArray[np.float32]  # (classes,), summing to 1


Answer = Boxes | Probabilities


class Model(Protocol):
    """An ONNX file or a checkpoint, ready to run."""

    @property
    def info(self) -> ModelInfo: ...

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        """The ONNX file's outputs, in its order, for a (batch, height, width, 3) array."""


def read_outputs(
    task: Task, outputs: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]]
) -> list[Answer]:
    """Split a batch's outputs into one answer an image, given each image's (width, height)."""
    if task == "classify":
        return [Probabilities(row) for row in outputs[0]]
    return [
        Boxes(boxes[:count] * np.array(size * 2, np.float32), scores[:count], labels[:count])
        for boxes, scores, labels, count, size in zip(*outputs, sizes, strict=True)
    ]
