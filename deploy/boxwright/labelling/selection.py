"""Which images are most worth a person's time: uncertain, of every class, and unlike each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boxwright.images import ImageSource, ValueRange, fit_image
from boxwright.inference import Prediction, Probabilities

_THUMBNAIL_SIDE = 8
# Unrelated images often correlate by a half; only those near 1 are the same scene.
_SIMILARITY_POWER = 4
# Keeps images in which the model sees nothing in the running, to be told apart by novelty alone.
_FLOOR = 1e-6


@dataclass(frozen=True)
class Candidate:
    class_ids: NDArray[np.int64]  # (n,): the classes that the image may show, each once
    uncertainty: NDArray[np.float64]  # (n,): how much there is to learn about each
    thumbnail: NDArray[np.uint8]  # flat


def describe(
    source: ImageSource,
    prediction: Prediction,
    thresholds: Sequence[float],
    value_range: ValueRange = None,
) -> Candidate:
    thumbnail = fit_image(source, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE, value_range).pixels.ravel()
    by_class = uncertainty(prediction, thresholds)
    class_ids = np.flatnonzero(by_class)
    return Candidate(class_ids, by_class[class_ids], thumbnail)


def uncertainty(prediction: Prediction, thresholds: Sequence[float]) -> NDArray[np.float64]:
    """By class: a classifier's lack of margin, or the shortfall in score of likely objects."""
    if isinstance(prediction, Probabilities):
        values = prediction.values.astype(np.float64)
        by_class = np.zeros_like(values)
        by_class[values.argmax()] = 1 - np.ptp(np.sort(values)[-2:])
        return by_class
    scores = prediction.scores.astype(np.float64)
    limits = np.asarray(thresholds)[prediction.class_ids]
    # A raw score is no probability, least of all a rare class's. So a detection counts as half an
    # object at its class's threshold, and the hundreds far below it add up to next to nothing.
    over, under = (scores * (1 - limits)) ** 2, (limits * (1 - scores)) ** 2
    is_object = over / np.maximum(over + under, np.finfo(float).tiny)
    # Objects of one class in one image are much alike: the tenth teaches less than the first.
    return np.log1p(np.bincount(prediction.class_ids, is_object * (1 - scores)))


def select(candidates: Sequence[Candidate], count: int) -> list[int]:
    """The indices of up to `count` candidates, the most useful first.

    Greedily maximises the sum over classes of log(1 + uncertainty chosen), so that a class gains
    less the more it has. An image's gain is discounted by its likeness to those already chosen.
    """
    rows = np.repeat(np.arange(len(candidates)), [len(c.class_ids) for c in candidates])
    class_ids = np.concatenate([c.class_ids for c in candidates])
    values = np.concatenate([c.uncertainty for c in candidates])
    embeddings = _embed(np.stack([c.thumbnail for c in candidates]))
    covered = np.ones(class_ids.max(initial=0) + 1)
    similarity = np.zeros(len(candidates))
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = np.bincount(rows, np.log1p(values / covered[class_ids]), len(candidates))
        gains = (gains + _FLOOR) * (1 - similarity**_SIMILARITY_POWER)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        covered[candidates[best].class_ids] += candidates[best].uncertainty
        similarity = np.maximum(similarity, embeddings @ embeddings[best])
    return chosen


def _embed(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Unit vectors, less each image's brightness and what all share, such as a fixed backdrop."""
    vectors = thumbnails.astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors -= vectors.mean(axis=0)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
