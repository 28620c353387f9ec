"""The gate's tests of single classes, on what `predict` reports at the file's own thresholds.

A fall counts only if luck does not explain it. Images are the unit of luck, since the objects of
one image tend to be found or missed together.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.evaluation.outcomes import Outcome

ALPHA = 0.05  # of each kind of test, shared out among the classes (Bonferroni)
MIN_SCORE_TO_COLLAPSE = 0.05  # half of next to nothing is noise
FAIR_TRADE = 2  # recall may pay for this many times as much precision, and the reverse

Measure = Literal["recall", "precision"]
OPPOSITE: dict[Measure, Measure] = {"recall": "precision", "precision": "recall"}


@dataclass(frozen=True)
class Counts:
    """One class's true positives, labels and predictions, each (images,)."""

    right: NDArray[np.int32]
    labelled: NDArray[np.int32]
    predicted: NDArray[np.int32]

    def trials(self, measure: Measure) -> NDArray[np.int32]:
        return self.labelled if measure == "recall" else self.predicted

    def rate(self, measure: Measure) -> float:
        return float(self.right.sum() / max(self.trials(measure).sum(), 1))

    def residuals(self, measure: Measure, rate: float) -> NDArray[np.float64]:
        """Each image's part in how far the measured rate lies above `rate`."""
        trials = self.trials(measure)
        return (self.right - rate * trials) / max(trials.sum(), 1)


def count_outcomes(
    classes: Sequence[str], outcomes: Sequence[Sequence[Outcome]]
) -> dict[str, Counts]:
    right, labelled, predicted = np.zeros((3, len(classes), len(outcomes)), np.int32)
    for image, of_image in enumerate(outcomes):
        for outcome in of_image:
            if outcome.actual is not None:
                labelled[outcome.actual, image] += 1
                right[outcome.actual, image] += outcome.right
            if outcome.predicted is not None:
                predicted[outcome.predicted, image] += 1
    return {name: Counts(right[c], labelled[c], predicted[c]) for c, name in enumerate(classes)}


def served_drops(new: dict[str, Counts], live: dict[str, Counts], max_drop: float) -> Iterator[str]:
    """McNemar's test for clustered pairs, on the recall and precision of each class in `live`."""
    for name, before in live.items():
        after = new[name]
        for measure, other in OPPOSITE.items():
            was, now = before.rate(measure), after.rate(measure)
            gain = after.rate(other) - before.rate(other)
            if was - now <= max_drop or gain > FAIR_TRADE * (was - now):
                continue
            pooled = (was + now) / 2
            spread = np.linalg.norm(
                after.residuals(measure, pooled) - before.residuals(measure, pooled)
            )
            if after.trials(measure).any() and was - now > _z(2 * len(live)) * spread:
                yield f"As served, the {measure} of {name} fell from {was:.2f} to {now:.2f}."


def collapses(
    new: Metrics,
    live: Metrics,
    new_counts: dict[str, Counts],
    live_counts: dict[str, Counts],
    max_share: float,
) -> Iterator[str]:
    """Classes that lost more of their AP (recall) than the other classes make likely.

    No test of three images alone can show a loss. That all three are lost is telling all the same,
    if elsewhere the new model keeps nearly all that the live one found.
    """
    found = {name: int((counts.right > 0).sum()) for name, counts in live_counts.items()}
    lost = {name: int((new_counts[name].right < c.right).sum()) for name, c in live_counts.items()}
    all_found, all_lost = sum(found.values()), sum(lost.values())
    for name, metrics in live.by_class.items():
        was, now = metrics.primary, new.by_class[name].primary
        if was < MIN_SCORE_TO_COLLAPSE or now >= was * (1 - max_share):
            continue
        usual = (all_lost - lost[name] + 1) / (all_found - found[name] + 2)
        luck = _binomial_tail(round(found[name] * (1 - now / was)), found[name], usual)
        if luck < ALPHA / len(live.by_class):
            yield f"The class {name} collapsed, from {was:.3f} to {now:.3f}."


def missed_targets(counts: dict[str, Counts], targets: dict[str, Target]) -> Iterator[str]:
    wanted: list[tuple[str, Measure, float]] = [
        (name, measure, least)
        for name, target in targets.items()
        for measure in OPPOSITE
        if (least := getattr(target, f"min_{measure}")) and counts[name].trials(measure).any()
    ]
    for name, measure, least in wanted:
        rate, trials = counts[name].rate(measure), counts[name].trials(measure).sum()
        clustered = np.linalg.norm(counts[name].residuals(measure, rate))
        spread = max(float(clustered), math.sqrt(least * (1 - least) / trials))
        if least - rate > _z(len(wanted)) * spread:
            yield (
                f"As served, the {measure} of {name} is {rate:.2f}, under "
                f"detect.min_{measure} ({least:g})."
            )


def _z(tests: int) -> float:
    return NormalDist().inv_cdf(1 - ALPHA / tests)


def _binomial_tail(successes: int, trials: int, chance: float) -> float:
    """The probability of `successes` or more, for 0 < chance < 1."""
    return sum(
        math.exp(
            math.log(math.comb(trials, k))
            + k * math.log(chance)
            + (trials - k) * math.log1p(-chance)
        )
        for k in range(successes, trials + 1)
    )
