"""Choosing the least score that `predict` reports for each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwright.progress import counted
from boxwright.results import DEFAULT_THRESHOLD
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.evaluation.outcomes import THRESHOLDS, Ranking

MIN_OBJECTS = 10  # with fewer, one lucky detection would set the class's threshold
HILL = 1.5  # F1 within HILL / √objects of the best, three standard errors, has a say
MAX_HILL = 0.3
MARGIN_Z = 1.28  # a target is met with 90% confidence, one-sided


@dataclass(frozen=True)
class _Curve:
    """One class's recall and precision at some thresholds, and their lower confidence bounds."""

    thresholds: NDArray[np.float64]
    values: NDArray[np.float64]  # (2, thresholds): recall, then precision
    bounds: NDArray[np.float64]

    @classmethod
    def of(cls, ranking: Ranking, thresholds: ArrayLike) -> "_Curve":
        at = np.atleast_1d(np.asarray(thresholds, np.float64))
        right, kept = ranking.counts_at(at)
        trials = np.maximum([np.full_like(kept, ranking.count), kept], 1)
        share, z2 = right / trials, MARGIN_Z**2 / trials
        # Wilson's bound, which holds up with few trials and with shares near 1.
        bounds = (share + z2 / 2 - np.sqrt(z2 * share * (1 - share) + z2**2 / 4)) / (1 + z2)
        return cls(at, share, bounds)

    def shortfalls(self, target: Target) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """How far the values, and the bounds, are below the target; each is (2, thresholds)."""
        wanted = np.array([[target.min_recall or -1], [target.min_precision or -1]])
        return np.maximum(wanted - self.values, 0), np.maximum(wanted - self.bounds, 0)

    def describe(self, i: int) -> str:
        recall, precision = self.values[:, i]
        return f"recall {recall:.3f} and precision {precision:.3f} at {self.thresholds[i]:g}"


def choose_thresholds(
    rankings: Sequence[Ranking], targets: Sequence[Target] = ()
) -> tuple[float, ...]:
    """Near each class's best F1, then moved no further than its target needs.

    A rare or never found class starts from the best F1 of all classes together.
    """
    shared = _best_f1(rankings) or DEFAULT_THRESHOLD
    chosen = []
    for ranking, target in zip(rankings, targets or [Target()] * len(rankings), strict=True):
        default = (_best_f1([ranking]) if ranking.count >= MIN_OBJECTS else None) or shared
        chosen.append(target.threshold or _nearest_to_meet(target, ranking, default))
    return tuple(chosen)


def target_warning(name: str, ranking: Ranking, target: Target, threshold: float) -> str | None:
    """What can be had instead, if the validation images do not show that the target is met."""
    asked = {"min_recall": target.min_recall, "min_precision": target.min_precision}
    wanted = " with ".join(f"detect.{key} {value:g}" for key, value in asked.items() if value)
    if not wanted:
        return None
    if not ranking.count:
        return f"{name}: the validation split has none to set {wanted} by. Label more of it."
    at = _Curve.of(ranking, threshold)
    missed, unsure = at.shortfalls(target)
    if not unsure.any():
        return None
    if not missed.any():
        return (
            f"{name}: validation meets {wanted}, with {at.describe(0)}, but its "
            f"{counted(ranking.count, 'object')} leave no margin for new images. Label more of it."
        )
    if target.threshold:
        return f"{name}: detect.thresholds misses {wanted}. Validation gives {at.describe(0)}."
    options = [at.describe(0)]
    if target.min_recall and target.min_precision:
        other = _nearest_to_meet(Target(min_precision=target.min_precision), ranking, threshold)
        options.append(_Curve.of(ranking, other).describe(0))
    return (
        f"{name}: {wanted} is out of reach. The nearest on validation is "
        f"{', or '.join(dict.fromkeys(options))}. Ask for less, or improve the model."
    )


def _best_f1(rankings: Sequence[Ranking]) -> float | None:
    right, kept = np.sum([ranking.counts_at(THRESHOLDS) for ranking in rankings], axis=0)
    count = sum(ranking.count for ranking in rankings)
    if not right.any():
        return None
    f1 = 2 * right / (kept + count)
    # The exact peak is noise, and jumps between runs. The centre of the hill around it holds still.
    weights = np.maximum(f1 / f1.max() - 1 + min(HILL / np.sqrt(count), MAX_HILL), 0)
    return round(float(np.average(THRESHOLDS, weights=weights)), 2)


def _nearest_to_meet(target: Target, ranking: Ranking, default: float) -> float:
    """Recall comes first, then precision, then the margin of both, then staying near `default`."""
    if not ranking.right.any():
        return default
    (recall, precision), margins = _Curve.of(ranking, THRESHOLDS).shortfalls(target)
    order = np.lexsort((abs(THRESHOLDS - default), margins.sum(axis=0), precision, recall))
    return float(THRESHOLDS[order[0]])
