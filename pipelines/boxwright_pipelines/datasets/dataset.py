"""The one dataset type that every reader ends in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from boxwright.metadata import Task

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its labels. A classifier's sample has one label and one whole-image box."""

    name: str  # the image's path within the source, with forward slashes
    digest: str  # of the image file's bytes, in hex
    width: int  # as a viewer shows it
    height: int
    split: Split
    boxes: NDArray[np.float32]  # (n, 4): x1, y1, x2, y2 in pixels
    labels: NDArray[np.int64]  # (n,): indices into the dataset's classes
    ignored: NDArray[np.bool_]  # (n,): crowd or difficult, so neither object nor background


@dataclass(frozen=True)
class Problem:
    """One kind of fault in the data, and what was done about it."""

    what: str
    action: str
    count: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Dataset:
    task: Task
    format: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the source's own id for each class
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...]
    digest: str  # of the images, labels and splits
    read: Callable[[Sample], bytes]  # the image file's bytes; safe to call from threads

    def split(self, name: Split) -> list[Sample]:
        """A split's samples. Where only one split is held out, it serves as both val and test."""
        if name != "train" and self.val_is_test:
            return [sample for sample in self.samples if sample.split != "train"]
        return [sample for sample in self.samples if sample.split == name]

    @property
    def val_is_test(self) -> bool:
        return len({sample.split for sample in self.samples} - {"train"}) == 1
