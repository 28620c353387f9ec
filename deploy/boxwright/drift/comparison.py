"""Tells which statistics have moved: by a margin that matters, and by more than chance allows.

Each is a pair of one-sided Kolmogorov-Smirnov tests against the reference, scaled by a tolerance.
The tests ignore the luck of a small sample, and the tolerance the trifles that a large one proves.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwright.drift.statistics import Profile

# The chance of any false alarm on images that are drawn as the reference's were. It is low because
# real images come in runs of similar ones, and so vary more than independent draws.
SIGNIFICANCE = 0.01
TOLERANCE = 1.15  # values within this factor of each other count as the same
LEAST_SHIFT = 0.2  # the share of the images that has to move

_WORDING = {
    "brightness": ("brightness", ".0%"),
    "colour": ("red over blue", ".2f"),
    "sharpness": ("sharpness", ".3f"),
    "width": ("width", ",.0f"),
    "height": ("height", ",.0f"),
    "detections": ("detections an image", ".1f"),
    "score": ("best score", ".2f"),
}
_TESTS = 2 * (len(_WORDING) + 1)  # up and down; the classes share one statistic's allowance


@dataclass(frozen=True)
class Comparison:
    """One statistic. `reference` and `now` are means over the images."""

    name: str
    reference: str
    now: str
    moved: str  # "higher", "lower", "higher and lower", or empty


def compare(reference: Profile, now: Profile, classes: Sequence[str]) -> list[Comparison]:
    """Every statistic of the reference, then each class that either has."""
    rows = []
    limit = least_shift(reference.images, now.images)
    for key, (name, style) in _WORDING.items():
        if key in reference.statistics:
            rows.append(_row(name, style, reference.statistics[key], now.statistics[key], limit))
    seen = sorted(reference.class_shares.keys() | now.class_shares.keys(), key=int)
    limit = least_shift(reference.images, now.images, len(seen))
    for key in seen:
        name = f"share of {classes[int(key)]}"
        rows.append(_row(name, ".0%", reference.shares_of(key), now.shares_of(key), limit))
    return rows


def least_shift(reference_images: int, images: int, classes: int = 1) -> float:
    """The share of the images that must move for an alarm. From 1 up, nothing can raise one."""
    effective = reference_images * images / (reference_images + images)
    # Smirnov's bound, P(D > d) <= exp(-2 n d^2), solved for d with Bonferroni's correction.
    chance = math.sqrt(math.log(_TESTS * max(classes, 1) / SIGNIFICANCE) / (2 * effective))
    return max(chance, LEAST_SHIFT)


def _row(name: str, style: str, before: list[float], now: list[float], limit: float) -> Comparison:
    shifts = {"higher": _excess(now, before), "lower": _excess(before, now)}
    moved = " and ".join(word for word, shift in shifts.items() if shift > limit)
    return Comparison(name, format(np.mean(before), style), format(np.mean(now), style), moved)


def _excess(high: list[float], low: list[float]) -> float:
    """The largest gap by which `high` lies above `low` times the tolerance. Both are sorted."""
    raised = np.array(low) * TOLERANCE
    below_in_low = np.searchsorted(raised, raised, side="right") / len(low)
    below_in_high = np.searchsorted(high, raised, side="right") / len(high)
    return float((below_in_low - below_in_high).max())
