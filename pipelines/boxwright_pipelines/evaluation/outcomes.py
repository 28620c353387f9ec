"""Right and wrong predictions, in terms that suit detectors and classifiers alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

RECALL_STEPS = 100  # COCO reads precision at the recalls 0, 0.01, ..., 1
RECALLS = np.linspace(0, 1, RECALL_STEPS + 1)
THRESHOLDS = np.arange(1, 100) / 100

# TIDE's errors (Bolya et al., 2020). "both" is a loose box with the wrong class.
Error = Literal["wrong_class", "loose_box", "both", "duplicate", "background", "missed"]
Kind = Error | Literal["correct"]
Box = tuple[float, ...]  # x1, y1, x2, y2 in pixels; empty for the whole image


@dataclass(frozen=True, slots=True)
class Outcome:
    """A label, a prediction, or the two together."""

    kind: Kind
    actual: int | None  # the labelled class; None for a false alarm
    predicted: int | None  # None for a miss
    score: float = 0.0
    box: Box = ()

    @property
    def right(self) -> bool:
        return self.kind == "correct"

    @property
    def classes(self) -> list[int]:
        """Those that it concerns."""
        return sorted({c for c in (self.actual, self.predicted) if c is not None})


@dataclass(frozen=True, slots=True)
class Doubt:
    """A place where the model contradicts the labels."""

    kind: Literal["missing", "wrong_class", "loose_box"]
    score: float  # 0 to 1: how firmly
    labelled: int | None  # None where the label is missing
    suggested: int
    box: Box = ()  # the suggested one
    labelled_box: Box = ()


@dataclass(frozen=True)
class Ranking:
    """Every prediction of one class, by falling score."""

    scores: NDArray[np.float32]
    right: NDArray[np.bool_]
    count: int  # how many there were to find

    def precisions(self) -> NDArray[np.float64]:
        """The best precision to be had at each of `RECALLS` or above; 0 where it is not reached."""
        found = np.cumsum(self.right)
        precision = np.append(found / np.arange(1, len(found) + 1), 0.0)
        best = np.maximum.accumulate(precision[::-1])[::-1]
        return best[np.searchsorted(found / self.count, RECALLS)]

    def counts_at(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[np.intp], ...]:
        """How many predictions are right, and how many there are, at or above each threshold."""
        kept = np.searchsorted(-self.scores, -thresholds.astype(np.float32), side="right")
        return np.cumsum(np.append(0, self.right))[kept], kept


def as_boxes(corners: NDArray[np.float32]) -> list[Box]:
    return list(map(tuple, corners.astype(np.float64).round(1).tolist()))
