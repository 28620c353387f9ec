"""How far a metric could be off by the luck of which images were held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright.inference import Prediction
from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.scoring import SCORERS, score

CONFIDENCE = 0.95
SEED = 0
# Many images give a narrow interval, whose ends fewer resamples place as closely.
DRAW_BUDGET = 500_000  # images drawn, over all resamples
MIN_RESAMPLES, MAX_RESAMPLES = 200, 1000
DRAWS_AT_ONCE = 100_000  # bounds the memory
PERMUTATIONS = 30
MAX_PERMUTED = 1000  # images; bounds the time


@dataclass(frozen=True)
class Difference:
    """One model's primary metric minus another's, on the same images."""

    value: float
    interval: tuple[float, float]  # 95%
    variance: float
    images: int

    def z_above(self, loss: float) -> float:
        """By how many standard errors the difference lies above `-loss`, for 0 < loss < 1.

        This is Tango's score test (1998), which takes the variance that there would be if the
        loss were real. The bootstrap's own is too small on few images: where the models agree on
        ten, it is zero, though one of them may fail on every tenth image.
        """
        # For accuracy, `lost` is the share of images that only the other model gets right. For
        # mAP it is the share of wholly lost images that would give this mean and variance.
        discordant = self.images * self.variance + self.value**2
        lost = max((discordant - self.value) / 2, -self.value, 0)
        b = 2 * lost + self.value + (2 - self.value) * loss
        lost_if_real = (b + math.sqrt(max(b**2 - 8 * lost * loss * (1 + loss), 0))) / 4
        variance = (2 * lost_if_real - loss * (1 + loss)) / self.images
        return (self.value + loss) / math.sqrt(max(variance, self.variance, 1e-12))

    def projected(self, images: int) -> "Difference":
        """What would be measured on so many images like these."""
        shrink = self.images / images
        low, high = (self.value + (end - self.value) * math.sqrt(shrink) for end in self.interval)
        return Difference(self.value, (low, high), self.variance * shrink, images)


def paired_difference(
    task: Task,
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions_a: Sequence[Prediction],
    predictions_b: Sequence[Prediction],
) -> Difference:
    """The primary metric of a minus that of b, on at least one sample.

    Both models are scored on the same resamples, so images that are hard for both cancel out.
    """
    a, b = (_resampled(task, classes, samples, p) for p in (predictions_a, predictions_b))
    value, resampled = float(a[0] - b[0]), (a - b)[1:]
    return Difference(value, _interval(resampled), float(resampled.var()), len(samples))


def primary_interval(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> tuple[float, float]:
    """A 95% interval for one model's primary metric, on at least one sample."""
    return _interval(_resampled(task, classes, samples, predictions)[1:])


def chance_level(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> tuple[float, float]:
    """The mean and standard deviation of the primary metric when predictions go to other images.

    That is a model which knows how common each class is and where objects tend to lie, but does
    not look at the image.
    """
    random, values = np.random.default_rng(SEED), []
    for _ in range(PERMUTATIONS):
        sources, targets = (random.permutation(len(samples))[:MAX_PERMUTED] for _ in range(2))
        moved = [
            _moved(predictions[i], samples[i], samples[j])
            for i, j in zip(sources, targets, strict=True)
        ]
        values.append(score(task, classes, [samples[j] for j in targets], moved).primary)
    return float(np.mean(values)), float(np.std(values))


def _moved(prediction: Prediction, source: Sample, target: Sample) -> Prediction:
    if isinstance(prediction, Detections):
        return prediction.scale(target.width / source.width, target.height / source.height)
    return prediction


def _resampled(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> NDArray[np.floating]:
    """The primary metric of the samples, then of resamples that depend only on their number."""
    primary = SCORERS[task].resampler(classes, samples, predictions)
    random, size = np.random.default_rng(SEED), len(samples)
    resamples = min(max(DRAW_BUDGET // size, MIN_RESAMPLES), MAX_RESAMPLES)
    draws = random.multinomial(size, np.full(size, 1 / size), resamples)
    weights = np.vstack([np.ones(size), draws], dtype=np.float32)
    batches = np.array_split(weights, min(weights.size // DRAWS_AT_ONCE + 1, resamples))
    return np.concatenate([primary(batch) for batch in batches])


def _interval(values: NDArray[np.floating]) -> tuple[float, float]:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
