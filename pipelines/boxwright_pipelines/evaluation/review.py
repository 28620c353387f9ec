"""A close look at a model on one set of images: by class, by kind of error and by image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np

from boxwright.inference import Prediction
from boxwright.metadata import Task
from boxwright.progress import first_few
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.outcomes import THRESHOLDS, Error, Kind, Outcome, Ranking
from boxwright_pipelines.evaluation.scoring import SCORERS

DIGITS = 4
WORST_IMAGES = 12
MAX_EXAMPLES = 48  # the worst images, and those that are worst for one class and kind of error
MAX_OUTCOMES_AN_IMAGE = 200


@dataclass(frozen=True)
class Flagged:
    """Whole images, as an inspection line counts them: one detection anywhere flags an image."""

    positives: int  # images with a labelled object
    true_positives: int  # those of them that are flagged
    negatives: int
    false_positives: int

    def metrics(self) -> dict[str, float]:
        return _defined(
            image_recall=_share(self.true_positives, self.positives),
            image_false_alarm_rate=_share(self.false_positives, self.negatives),
        )


@dataclass(frozen=True)
class ClassReview:
    """None stands for undefined, like the precision of a class that is never predicted."""

    name: str
    count: int
    primary: float | None
    precision: float | None
    recall: float | None
    threshold: float | None
    flagged: Flagged
    curve: tuple[float, ...]  # precision at each of `RECALLS`; empty if nothing is labelled
    recalls: tuple[float | None, ...]  # at each of `THRESHOLDS`
    precisions: tuple[float | None, ...]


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
    outcomes: tuple[Outcome, ...]  # errors first, the surest at the front; may be cut short
    tally: dict[Kind, int]  # of all the image's outcomes


@dataclass(frozen=True)
class Review:
    task: Task
    images: int
    primary_name: str
    summary: dict[str, float]
    flagged: Flagged  # for any class
    classes: tuple[ClassReview, ...]
    confusion: tuple[Confusion, ...]  # the cells that are not empty
    tally: dict[Kind, int]  # at the thresholds
    error_costs: dict[Error, float]  # in mAP50, so at every score
    worst: tuple[Example, ...]  # the worst of all come first
    caveats: tuple[str, ...]

    @property
    def weakest_first(self) -> list[ClassReview]:
        """The classes that have labelled objects."""
        return sorted((c for c in self.classes if c.count), key=lambda c: c.primary or 0.0)

    @property
    def mean_curve(self) -> list[float]:
        curves = [c.curve for c in self.classes if c.count]
        return np.mean(curves, axis=0).round(DIGITS).tolist() if curves else []

    @property
    def metrics(self) -> dict[str, float]:
        return self.summary | (self.flagged.metrics() if self.task == "detect" else {})

    def class_metrics(self, c: ClassReview) -> dict[str, float]:
        served = _defined(recall=c.recall, precision=c.precision, threshold=c.threshold)
        if self.task == "classify":
            return served
        ap50 = round(float(np.mean(c.curve)), DIGITS) if c.curve else None
        return _defined(ap=c.primary, ap50=ap50) | served | c.flagged.metrics()

    def by_class(self) -> dict[str, dict[str, float]]:
        return {c.name: {"count": c.count, **self.class_metrics(c)} for c in self.classes}


def review(
    task: Task,
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Prediction],
    thresholds: Sequence[float | None],
) -> Review:
    """Review one prediction a sample, of at least one. `thresholds` go by class, or are empty."""
    scorer = SCORERS[task]
    metrics = scorer.metrics(classes, samples, predictions)
    by_image = scorer.outcomes(classes, samples, predictions, thresholds)
    everything = list(chain.from_iterable(by_image))
    cells = Counter((outcome.actual, outcome.predicted) for outcome in everything)
    predicted = Counter(outcome.predicted for outcome in everything)
    *flagged, flagged_at_all = _flagged(len(classes), samples, by_image)
    by_class = tuple(
        ClassReview(
            name,
            ranking.count,
            round(metrics.by_class[name].primary, DIGITS) if ranking.count else None,
            _share(cells[c, c], predicted[c]),
            _share(cells[c, c], ranking.count),
            thresholds[c] if thresholds else None,
            flagged[c],
            tuple(ranking.precisions().round(DIGITS).tolist()) if ranking.count else (),
            *_by_threshold(ranking),
        )
        for c, (name, ranking) in enumerate(
            zip(classes, scorer.rankings(classes, samples, predictions), strict=True)
        )
    )
    costs = scorer.error_costs(classes, samples, predictions)
    return Review(
        task,
        len(samples),
        metrics.primary_name,
        {name: round(value, DIGITS) for name, value in metrics.summary.items()},
        flagged_at_all,
        by_class,
        tuple(Confusion(*cell, count) for cell, count in cells.most_common()),
        dict(Counter(outcome.kind for outcome in everything)),
        {error: round(cost, DIGITS) for error, cost in costs.items()},
        _examples(samples, by_image),
        (*scorer.caveats(classes, samples), *_unscored(by_class)),
    )


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, DIGITS) if whole else None


def _defined(**metrics: float | None) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


def _by_threshold(ranking: Ranking) -> tuple[tuple[float | None, ...], tuple[float | None, ...]]:
    right, kept = (counts.tolist() for counts in ranking.counts_at(THRESHOLDS))
    return tuple(_share(n, ranking.count) for n in right), tuple(map(_share, right, kept))


def _flagged(
    class_count: int, samples: Sequence[Sample], by_image: Sequence[Sequence[Outcome]]
) -> list[Flagged]:
    """For each class, then for any. An image with only ignored objects counts on neither side."""
    positive, marked, flagged = np.zeros((3, len(samples), class_count + 1), bool)
    for i, (sample, outcomes) in enumerate(zip(samples, by_image, strict=True)):
        positive[i, sample.objects.class_ids[~sample.objects.ignored]] = True
        marked[i, sample.objects.class_ids] = True
        flagged[i, [o.predicted for o in outcomes if o.predicted is not None]] = True
    for table in (positive, marked, flagged):
        table[:, -1] = table.any(axis=1)
    columns = (positive, positive & flagged, ~marked, ~marked & flagged)
    return [Flagged(*row) for row in zip(*(c.sum(axis=0).tolist() for c in columns), strict=True)]


def _unscored(classes: Sequence[ClassReview]) -> list[str]:
    names = [c.name for c in classes if not c.count]
    if not names:
        return []
    return [f"Not scored, for want of labels in these images: {first_few(names)}."]


def _examples(
    samples: Sequence[Sample], by_image: Sequence[Sequence[Outcome]]
) -> tuple[Example, ...]:
    """The images with the most and surest errors: of all, then of each class and kind in turn."""
    overall: dict[int, list[float]] = defaultdict(list)
    groups: dict[tuple[int, Kind], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for i, outcomes in enumerate(by_image):
        for outcome in (o for o in outcomes if not o.right):
            overall[i].append(outcome.score)
            for c in outcome.classes:
                groups[c, outcome.kind][i].append(outcome.score)

    def worst_first(scores: dict[int, list[float]]) -> list[int]:
        return sorted(scores, key=lambda i: (-len(scores[i]), -sum(scores[i])))[:WORST_IMAGES]

    commonest = sorted(groups.values(), key=len, reverse=True)
    in_turn = chain.from_iterable(zip_longest(*map(worst_first, commonest)))
    chosen = [i for i in dict.fromkeys([*worst_first(overall), *in_turn]) if i is not None]

    def example(i: int) -> Example:
        outcomes = sorted(by_image[i], key=lambda o: (o.right, -o.score))[:MAX_OUTCOMES_AN_IMAGE]
        short = tuple(replace(o, score=round(o.score, DIGITS)) for o in outcomes)
        tally = dict(Counter(o.kind for o in by_image[i]))
        return Example(samples[i].name, samples[i].digest, short, tally)

    return tuple(map(example, chosen[:MAX_EXAMPLES]))
