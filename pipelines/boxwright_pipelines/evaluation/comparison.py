"""How far a figure could be off by the luck of which images were held out: a bootstrap."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwright.inference import Prediction
from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.scoring import SCORERS

CONFIDENCE = 0.95
SEED = 0
# Many images give a narrow interval, whose ends fewer resamples place as closely.
DRAW_BUDGET = 500_000  # images drawn, over all resamples
MIN_RESAMPLES, MAX_RESAMPLES = 200, 1000
DRAWS_AT_ONCE = 100_000  # bounds the memory


def difference_interval(
    task: Task,
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions_a: Sequence[Prediction],
    predictions_b: Sequence[Prediction],
) -> tuple[float, float]:
    """A 95% interval for the headline figure of a minus that of b, on at least one sample.

    Both models are scored on the same resamples, so images that are hard for both cancel out.
    """
    return _interval(
        _resampled(task, classes, samples, predictions_a)
        - _resampled(task, classes, samples, predictions_b)
    )


def primary_interval(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> tuple[float, float]:
    """A 95% interval for one model's headline figure, on at least one sample."""
    return _interval(_resampled(task, classes, samples, predictions))


def _resampled(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> NDArray[np.floating]:
    """The headline of each resample. The resamples depend only on the number of images."""
    headlines = SCORERS[task].resampler(classes, samples, predictions)
    random, size = np.random.default_rng(SEED), len(samples)
    resamples = min(max(DRAW_BUDGET // size, MIN_RESAMPLES), MAX_RESAMPLES)
    weights = random.multinomial(size, np.full(size, 1 / size), resamples).astype(np.float32)
    batches = np.array_split(weights, min(weights.size // DRAWS_AT_ONCE + 1, resamples))
    return np.concatenate([headlines(batch) for batch in batches])


def _interval(values: NDArray[np.floating]) -> tuple[float, float]:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
