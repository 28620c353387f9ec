"""Scoring a classifier. This module is a `Scorer`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwright.answers import Probabilities
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.figures import ClassFigures, Figures


def translate(answer: Probabilities, places: NDArray[np.int64], class_count: int) -> Probabilities:
    """The best of the classes that the data lacks goes last, so that choosing it stays wrong."""
    values = np.zeros(max(class_count, places.max() + 1), np.float32)
    np.maximum.at(values, places, answer.values)
    return Probabilities(values)


def figures(
    classes: Sequence[str], samples: Sequence[Sample], answers: Sequence[Probabilities]
) -> Figures:
    if not samples:
        return Figures("accuracy", {}, {})
    truth, chosen = _labels(samples, answers)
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
        classes[c]: ClassFigures(float(value), int(counts[c]))
        for c, value in zip(present, recall, strict=True)
    }
    return Figures("accuracy", summary, by_class)


def _labels(
    samples: Sequence[Sample], answers: Sequence[Probabilities]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each image's label, and the model's choice."""
    return (
        np.array([sample.labels[0] for sample in samples], np.int64),
        np.array([answer.values.argmax() for answer in answers], np.int64),
    )
