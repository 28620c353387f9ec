"""A close look at a model on one set of images: by class, by kind of mistake and by image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxwright.inference import Prediction
from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.outcomes import Outcome
from boxwright_pipelines.evaluation.scoring import SCORERS

DIGITS = 4
WORST_IMAGES = 12
MORE_SUSPECT_IMAGES = 6
MAX_OUTCOMES_AN_IMAGE = 200
NAMES_IN_A_CAVEAT = 5

# A model may cast doubt on a label only for a class where it has earned that.
MIN_SURE_ANSWERS = 5
MIN_SURE_PRECISION = 0.8


@dataclass(frozen=True)
class ClassReview:
    """None stands for undefined, like the precision of a class that is never predicted."""

    name: str
    count: int
    primary: float | None
    precision: float | None
    recall: float | None
    threshold: float | None
    curve: tuple[float, ...]  # precision at each of `RECALLS`; empty if nothing is labelled


@dataclass(frozen=True)
class Confusion:
    """One cell of the confusion matrix. None is no class, as in `Outcome`."""

    actual: int | None
    predicted: int | None
    count: int


@dataclass(frozen=True)
class Example:
    name: str
    digest: str
    outcomes: tuple[Outcome, ...]  # mistakes first, the surest at the front; may be cut short
    tally: dict[str, int]  # of all the image's outcomes, by kind


@dataclass(frozen=True)
class Review:
    images: int
    primary_name: str
    summary: dict[str, float]
    classes: tuple[ClassReview, ...]
    confusion: tuple[Confusion, ...]  # the cells that are not empty
    worst: tuple[Example, ...]
    more_suspects: tuple[Example, ...]  # other images with a likely label mistake
    suspect_count: int
    caveats: tuple[str, ...]

    @property
    def weakest_first(self) -> list[ClassReview]:
        """The classes that have a figure."""
        return sorted((c for c in self.classes if c.count), key=lambda c: c.primary or 0.0)

    @property
    def mean_curve(self) -> list[float]:
        curves = [c.curve for c in self.classes if c.count]
        return np.mean(curves, axis=0).round(DIGITS).tolist() if curves else []


def review(
    task: Task,
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Prediction],
    thresholds: Sequence[float | None],
) -> Review:
    """Review one answer a sample, of at least one. `thresholds` go by class, or are empty."""
    scorer = SCORERS[task]
    metrics = scorer.metrics(classes, samples, predictions)
    by_image = _mark_suspects(scorer.outcomes(classes, samples, predictions, thresholds))
    everything = [outcome for outcomes in by_image for outcome in outcomes]
    cells = Counter((outcome.actual, outcome.predicted) for outcome in everything)
    claims = Counter(outcome.predicted for outcome in everything)
    rankings = scorer.rankings(classes, samples, predictions)
    by_class = tuple(
        ClassReview(
            name,
            ranking.count,
            primary=round(metrics.by_class[name].primary, DIGITS) if ranking.count else None,
            precision=_share(cells[c, c], claims[c]),
            recall=_share(cells[c, c], ranking.count),
            threshold=thresholds[c] if thresholds else None,
            curve=tuple(ranking.precisions().round(DIGITS).tolist()) if ranking.count else (),
        )
        for c, (name, ranking) in enumerate(zip(classes, rankings, strict=True))
    )
    worst, more_suspects = _examples(samples, by_image)
    return Review(
        len(samples),
        metrics.primary_name,
        rounded(metrics.summary),
        by_class,
        tuple(Confusion(*cell, count) for cell, count in cells.most_common()),
        worst,
        more_suspects,
        sum(outcome.suspect for outcome in everything),
        (*scorer.caveats(classes, samples), *_unscored(by_class)),
    )


def rounded(summary: dict[str, float]) -> dict[str, float]:
    return {name: round(value, DIGITS) for name, value in summary.items()}


def some_names(names: Sequence[str]) -> str:
    """A list short enough for a sentence."""
    more = len(names) - NAMES_IN_A_CAVEAT
    return ", ".join(names[:NAMES_IN_A_CAVEAT]) + (f" and {more:,} more" if more > 0 else "")


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, DIGITS) if whole else None


def _unscored(classes: Sequence[ClassReview]) -> list[str]:
    names = [c.name for c in classes if not c.count]
    if not names:
        return []
    return [f"Not scored, for want of labels in these images: {some_names(names)}."]


def _mark_suspects(by_image: list[list[Outcome]]) -> list[list[Outcome]]:
    """Flag the mistakes of which the model is as sure as of its median right answer."""
    claims = defaultdict(list)
    for outcomes in by_image:
        for outcome in outcomes:
            claims[outcome.predicted].append(outcome)
    sure = {label: _sure_score(outcomes) for label, outcomes in claims.items()}

    def marked(outcome: Outcome) -> Outcome:
        if outcome.right or outcome.beside_label or outcome.score < sure[outcome.predicted]:
            return outcome
        return replace(outcome, suspect=True)

    return [[marked(outcome) for outcome in outcomes] for outcomes in by_image]


def _sure_score(claims: Sequence[Outcome]) -> float:
    right = [claim.score for claim in claims if claim.right]
    median = float(np.median(right)) if right else np.inf
    sure = [claim.right for claim in claims if claim.score >= median]
    trusted = sum(sure) >= max(MIN_SURE_ANSWERS, MIN_SURE_PRECISION * len(sure))
    return median if trusted else np.inf


def _examples(
    samples: Sequence[Sample], by_image: Sequence[Sequence[Outcome]]
) -> tuple[tuple[Example, ...], tuple[Example, ...]]:
    """The images with the most and surest mistakes, then the others with the surest suspects."""
    mistakes = [[o.score for o in outcomes if not o.right] for outcomes in by_image]
    doubts = [max((o.score for o in outcomes if o.suspect), default=0) for outcomes in by_image]
    faulty = [i for i, scores in enumerate(mistakes) if scores]
    faulty.sort(key=lambda i: (-len(mistakes[i]), -sum(mistakes[i])))
    doubted = sorted((i for i in faulty[WORST_IMAGES:] if doubts[i]), key=lambda i: -doubts[i])

    def example(i: int) -> Example:
        outcomes = sorted(by_image[i], key=lambda o: (o.right, -o.score))[:MAX_OUTCOMES_AN_IMAGE]
        short = tuple(replace(o, score=round(o.score, DIGITS)) for o in outcomes)
        tally: dict[str, int] = dict(Counter(o.kind for o in by_image[i]))
        return Example(samples[i].name, samples[i].digest, short, tally)

    return (
        tuple(map(example, faulty[:WORST_IMAGES])),
        tuple(map(example, doubted[:MORE_SUSPECT_IMAGES])),
    )
