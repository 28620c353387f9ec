"""Right and wrong answers, in terms that suit detectors and classifiers alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

RECALL_STEPS = 100  # COCO reads precision at the recalls 0, 0.01, ..., 1
RECALLS = np.linspace(0, 1, RECALL_STEPS + 1)

Kind = Literal["correct", "missed", "false_alarm", "confused", "suspect"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A label, a prediction, or the two together."""

    actual: int | None  # the labelled class; None for a false alarm
    predicted: int | None  # None for a miss
    score: float = 0.0
    box: tuple[float, ...] = ()  # x1, y1, x2, y2 in pixels; empty for the whole image
    beside_label: bool = False  # a false alarm that is only a loose or second box on an object
    suspect: bool = False  # so sure a mistake that the label is likely at fault

    @property
    def right(self) -> bool:
        return self.actual == self.predicted

    @property
    def kind(self) -> Kind:
        if self.right:
            return "correct"
        if self.suspect:
            return "suspect"
        if self.predicted is None:
            return "missed"
        return "false_alarm" if self.actual is None else "confused"


@dataclass(frozen=True)
class Ranking:
    """Every claim to have seen one class, by falling score."""

    scores: NDArray[np.float32]
    right: NDArray[np.bool_]
    count: int  # how many there were to find

    def precisions(self) -> NDArray[np.float64]:
        """The best precision to be had at each of `RECALLS` or above; 0 where it is not reached."""
        found = np.cumsum(self.right)
        precision = np.append(found / np.arange(1, len(found) + 1), 0.0)
        best = np.maximum.accumulate(precision[::-1])[::-1]
        return best[np.searchsorted(found / self.count, RECALLS)]
