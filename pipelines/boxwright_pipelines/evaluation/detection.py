"""Scoring a detector. This module is a `Scorer`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation import coco
from boxwright_pipelines.evaluation.outcomes import RECALL_STEPS, Outcome, Ranking
from boxwright_pipelines.evaluation.thresholds import choose_thresholds

FOUND_IOU = 0.5  # for thresholds, curves and mistakes
BESIDE_IOU = 0.2  # neighbours in a crowded image seldom overlap more

METRIC_NAMES = coco.METRIC_NAMES
metrics = coco.coco_metrics


def translate(prediction: Detections, places: NDArray[np.int64], class_count: int) -> Detections:
    """Drop what the data has no class for: nobody was asked to label those objects."""
    labels = places[prediction.class_ids]
    return Detections(prediction.boxes, prediction.scores, labels)[labels < class_count]


def caveats(classes: Sequence[str], samples: Sequence[Sample]) -> list[str]:
    sentences = []
    if ignored := sum(int(sample.objects.ignored.sum()) for sample in samples):
        sentences.append(
            f"Crowd and difficult boxes ({ignored:,}) count as neither objects nor background."
        )
    most = coco.object_counts(len(classes), samples).max(axis=1)
    if crowded := int((most > coco.MAX_DETECTIONS).sum()):
        sentences.append(
            f"COCO's AP and AR look at {coco.MAX_DETECTIONS} detections of a class in an image, "
            f"so they understate the model on the images that hold more objects ({crowded:,}). "
            "Precision, recall and the thresholds use every detection."
        )
    return sentences


def rankings(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Detections]
) -> list[Ranking]:
    matches = coco.match(len(classes), samples, predictions, [FOUND_IOU])
    ranked = []
    for c, count in enumerate(coco.object_counts(len(classes), samples).sum(axis=0)):
        order = matches.ranked(c)
        order = order[~matches.ignored[0, order]]
        ranked.append(Ranking(matches.scores[order], matches.found[0, order] >= 0, int(count)))
    return ranked


def thresholds(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Detections]
) -> tuple[float, ...]:
    return choose_thresholds(rankings(classes, samples, predictions))


def outcomes(
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Detections],
    thresholds: Sequence[float | None],
) -> list[list[Outcome]]:
    least = np.array([threshold or 0 for threshold in thresholds], np.float32)
    reported = [
        prediction[prediction.scores >= least[prediction.class_ids]] for prediction in predictions
    ]
    matches = coco.match(len(classes), samples, reported, [FOUND_IOU])
    ends = np.cumsum([len(prediction.class_ids) for prediction in reported])[:-1]
    found, ignored = np.split(matches.found[0], ends), np.split(matches.ignored[0], ends)
    return [
        list(_image_outcomes(sample, prediction[~skip], objects[~skip]))
        for sample, prediction, objects, skip in zip(samples, reported, found, ignored, strict=True)
    ]


def _image_outcomes(
    sample: Sample, prediction: Detections, found: NDArray[np.int32]
) -> Iterator[Outcome]:
    """A wrong detection on an object that nothing else found is one mistake, not two."""
    unfound = ~sample.objects.ignored
    unfound[found[found >= 0]] = False
    for i, iou in enumerate(coco.overlaps(prediction, sample)):
        label, score, box = (
            int(prediction.class_ids[i]),
            float(prediction.scores[i]),
            _box(prediction.boxes[i]),
        )
        if found[i] >= 0:
            yield Outcome(label, label, score, box)
        elif (iou[unfound] >= FOUND_IOU).any():
            nearest = np.argmax(iou * unfound)
            unfound[nearest] = False
            yield Outcome(int(sample.objects.class_ids[nearest]), label, score, box)
        else:
            yield Outcome(None, label, score, box, beside_label=bool((iou >= BESIDE_IOU).any()))
    for missed in np.flatnonzero(unfound):
        yield Outcome(
            int(sample.objects.class_ids[missed]), None, box=_box(sample.objects.boxes[missed])
        )


def _box(corners: NDArray[np.float32]) -> tuple[float, ...]:
    return tuple(round(value, 1) for value in corners.tolist())


def resampler(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Detections]
) -> Callable[[NDArray[np.float32]], NDArray[np.floating]]:
    """Matching is done once: a resample changes only how many times each image counts."""
    capped = [coco.within_cap(prediction) for prediction in predictions]
    matches = coco.match(len(classes), samples, capped, coco.IOU_THRESHOLDS)
    counts = coco.object_counts(len(classes), samples).astype(np.float32)
    by_class = {}
    for c in np.flatnonzero(counts.any(axis=0)).tolist():
        order = matches.ranked(c)
        by_class[c] = matches.images[order], matches.found[:, order] >= 0, matches.ignored[:, order]

    def mean_ap(weights: NDArray[np.float32]) -> NDArray[np.floating]:
        objects = weights @ counts
        total = np.zeros(len(weights))
        for c, (images, right, ignored) in by_class.items():
            total += _weighted_ap(weights.take(images, axis=1), right, ignored, objects[:, c])
        return total / np.maximum((objects > 0).sum(axis=1), 1)

    return mean_ap


def _weighted_ap(
    weights: NDArray[np.float32],
    right: NDArray[np.bool_],
    ignored: NDArray[np.bool_],
    objects: NDArray[np.float32],
) -> NDArray[np.float64]:
    """One class's AP in each resample, averaged over the IoU thresholds.

    `weights` is (resamples, n), `right` and `ignored` are (thresholds, n), for n detections by
    falling score; `objects` is (resamples,).
    """
    claims = weights.cumsum(axis=1)
    total = np.zeros(len(weights))
    for is_right, is_ignored in zip(right, ignored, strict=True):
        # Precision peaks only at a right detection, so the curve is read only there.
        hits, skips = np.flatnonzero(is_right), np.flatnonzero(is_ignored)
        if not len(hits):
            continue
        found = weights.take(hits, axis=1).cumsum(axis=1)
        counted = claims.take(hits, axis=1)
        if len(skips):
            skipped = np.pad(weights.take(skips, axis=1), ((0, 0), (1, 0))).cumsum(axis=1)
            counted -= skipped.take(np.searchsorted(skips, hits), axis=1)
        precision = found / np.maximum(counted, 1)
        best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        recalls_reached = np.floor(found * RECALL_STEPS / np.maximum(objects, 1)[:, None]) + 1
        total += (best * np.diff(recalls_reached, axis=1, prepend=np.float32(0))).sum(axis=1)
    return total / (len(right) * (RECALL_STEPS + 1))
