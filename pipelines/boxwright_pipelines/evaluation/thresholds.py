"""Choosing the least score that `predict` reports for each class."""

from collections.abc import Sequence

import numpy as np

from boxwright_pipelines.evaluation.outcomes import Ranking

CANDIDATES = np.arange(1, 100) / 100
DEFAULT_THRESHOLD = 0.25  # for a model that found nothing, so that there is nothing to go by
MIN_OBJECTS = 10  # with fewer, one lucky detection would set the class's threshold
NEAR_BEST = 0.98  # F1 within this share of the best is a tie


def choose_thresholds(rankings: Sequence[Ranking]) -> tuple[float, ...]:
    """The best F1 of each class. A rare or never found class takes the best of all together."""
    shared = _best_threshold(rankings) or DEFAULT_THRESHOLD
    own = (_best_threshold([r]) if r.count >= MIN_OBJECTS else None for r in rankings)
    return tuple(threshold or shared for threshold in own)


def _best_threshold(rankings: Sequence[Ranking]) -> float | None:
    right, total = np.zeros((2, len(CANDIDATES)))
    for ranking in rankings:
        kept = np.searchsorted(-ranking.scores, -CANDIDATES.astype(np.float32), side="right")
        right += np.cumsum(np.append(0, ranking.right))[kept]
        total += kept + ranking.count
    if not right.any():
        return None
    f1 = 2 * right / total
    # The exact peak is noise, and often at a cliff's edge. The middle of the plateau holds up.
    plateau = CANDIDATES[f1 >= NEAR_BEST * f1.max()]
    return float(plateau[len(plateau) // 2])
