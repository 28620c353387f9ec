"""Scoring a classifier. This module is a `Scorer`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwright.inference import Probabilities
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.metrics import ClassMetrics, Metrics
from boxwright_pipelines.evaluation.outcomes import Doubt, Error, Outcome, Ranking

METRIC_NAMES = ("accuracy", "balanced_accuracy", "macro_f1", "worst_recall")


def translate(
    prediction: Probabilities, places: NDArray[np.int64], class_count: int
) -> Probabilities:
    """The best of the classes that the data lacks goes last, so that choosing it stays wrong."""
    values = np.zeros(max(class_count, places.max() + 1), np.float32)
    np.maximum.at(values, places, prediction.values)
    return Probabilities(values)


def metrics(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Probabilities]
) -> Metrics:
    if not samples:
        return Metrics("accuracy", {}, {})
    truth, chosen = _labels(samples, predictions)
    counts = np.bincount(truth, minlength=len(classes))
    present = np.flatnonzero(counts)
    right = np.bincount(truth[truth == chosen], minlength=len(classes))[present]
    claimed = np.bincount(chosen, minlength=len(classes))[present]
    recall = right / counts[present]
    summary = {
        "accuracy": float(right.sum() / len(samples)),
        "balanced_accuracy": float(recall.mean()),
        "macro_f1": float((2 * right / (counts[present] + claimed)).mean()),
        "worst_recall": float(recall.min()),
    }
    by_class = {
        classes[c]: ClassMetrics(float(value), int(counts[c]))
        for c, value in zip(present.tolist(), recall, strict=True)
    }
    return Metrics("accuracy", summary, by_class)


def caveats(classes: Sequence[str], samples: Sequence[Sample]) -> list[str]:
    return []


def rankings(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Probabilities]
) -> list[Ranking]:
    """Each class against all the others."""
    truth, _ = _labels(samples, predictions)
    scores = np.stack([prediction.values for prediction in predictions], axis=1)
    ranked = []
    for c in range(len(classes)):
        order = np.argsort(-scores[c], kind="stable")
        ranked.append(Ranking(scores[c, order], truth[order] == c, int((truth == c).sum())))
    return ranked


def thresholds(
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Probabilities],
    targets: Sequence[Target] = (),
) -> tuple[float, ...]:
    return ()


def outcomes(
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Probabilities],
    thresholds: Sequence[float | None],
) -> list[list[Outcome]]:
    truth, chosen = _labels(samples, predictions)
    return [
        [
            Outcome(
                "correct" if c == actual else "wrong_class",
                actual,
                c if c < len(classes) else None,
                float(prediction.values[c]),
            )
        ]
        for actual, c, prediction in zip(truth.tolist(), chosen.tolist(), predictions, strict=True)
    ]


def error_costs(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Probabilities]
) -> dict[Error, float]:
    return {}


def doubts(
    sample: Sample, prediction: Probabilities, least: NDArray[np.float64]
) -> Iterator[Doubt]:
    labelled, chosen = int(sample.objects.class_ids[0]), int(prediction.values.argmax())
    score = float(prediction.values[chosen] - prediction.values[labelled])
    if chosen != labelled and chosen < len(least) and score >= least[chosen]:
        yield Doubt("wrong_class", score, labelled, chosen)


def resampler(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Probabilities]
) -> Callable[[NDArray[np.float32]], NDArray[np.floating]]:
    truth, chosen = _labels(samples, predictions)
    return lambda weights: weights[:, truth == chosen].sum(axis=1) / weights.sum(axis=1)


def _labels(
    samples: Sequence[Sample], predictions: Sequence[Probabilities]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each image's label, and the model's choice."""
    return (
        np.array([sample.objects.class_ids[0] for sample in samples], np.int64),
        np.array([prediction.values.argmax() for prediction in predictions], np.int64),
    )
