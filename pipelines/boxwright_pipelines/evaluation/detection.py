"""Scoring a detector. This module is a `Scorer`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation import coco
from boxwright_pipelines.evaluation.coco import FOUND_IOU
from boxwright_pipelines.evaluation.outcomes import (
    RECALL_STEPS,
    Doubt,
    Error,
    Outcome,
    Ranking,
    as_boxes,
)
from boxwright_pipelines.evaluation.thresholds import choose_thresholds

METRIC_NAMES = coco.METRIC_NAMES
metrics = coco.coco_metrics
error_costs = coco.error_costs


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
    classes: Sequence[str],
    samples: Sequence[Sample],
    predictions: Sequence[Detections],
    targets: Sequence[Target] = (),
) -> tuple[float, ...]:
    return choose_thresholds(rankings(classes, samples, predictions), targets)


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
    """A wrong class on an object that nothing else found is one error, not also a miss."""
    objects = sample.objects
    unfound = ~objects.ignored
    unfound[found[found >= 0]] = False
    overlaps = coco.overlaps(prediction, sample) * ~objects.ignored
    labels, scores = prediction.class_ids.tolist(), prediction.scores.tolist()
    for i, box in enumerate(as_boxes(prediction.boxes)):
        label, score, iou = labels[i], scores[i], overlaps[i]
        if found[i] >= 0:
            yield Outcome("correct", label, label, score, box)
        elif (iou[unfound] >= FOUND_IOU).any():
            nearest = np.argmax(iou * unfound)
            unfound[nearest] = False
            yield Outcome("wrong_class", int(objects.class_ids[nearest]), label, score, box)
        else:
            yield Outcome(_false_alarm(iou, objects.class_ids == label), None, label, score, box)
    missed = objects[unfound]
    for label, box in zip(missed.class_ids.tolist(), as_boxes(missed.boxes), strict=True):
        yield Outcome("missed", label, None, box=box)


def _false_alarm(iou: NDArray[np.float64], same_class: NDArray[np.bool_]) -> Error:
    """By TIDE's rules and in its order."""
    own, other = iou[same_class].max(initial=0), iou[~same_class].max(initial=0)
    if coco.BACKGROUND_IOU <= own < FOUND_IOU:
        return "loose_box"
    if other >= FOUND_IOU:
        return "wrong_class"
    if own >= FOUND_IOU:
        return "duplicate"
    return "both" if other > coco.BACKGROUND_IOU else "background"


def doubts(sample: Sample, prediction: Detections, least: NDArray[np.float64]) -> Iterator[Doubt]:
    """Each firm detection that agrees with no label is held against those that it overlaps."""
    objects = sample.objects
    iou = coco.overlaps(prediction, sample)
    agrees = (iou >= FOUND_IOU) & (prediction.class_ids[:, None] == objects.class_ids)
    support = (agrees * prediction.scores[:, None]).max(axis=0, initial=0)  # of each label
    # A label that a firm detection bears out is a neighbour's, and not in doubt.
    unexplained = ~objects.ignored & (support < least[objects.class_ids])
    firm = prediction.scores >= least[prediction.class_ids]
    boxes, labelled = as_boxes(prediction.boxes), as_boxes(objects.boxes)
    for i in np.flatnonzero(firm & ~agrees.any(axis=1)).tolist():
        label, score = int(prediction.class_ids[i]), float(prediction.scores[i])
        box, near = boxes[i], iou[i] * unexplained
        own = near * (objects.class_ids == label)
        kind: Literal["wrong_class", "loose_box"]
        if near.max(initial=0) >= FOUND_IOU:
            kind, j = "wrong_class", near.argmax()
            # Two things speak against the label: another class is seen, and its own is not.
            score = (score + 1 - float(support[j])) / 2
        elif own.max(initial=0) >= coco.BACKGROUND_IOU:
            kind, j = "loose_box", own.argmax()
        else:
            # The more it covers a neighbour, the likelier that it is a second box on that.
            overlap = float(iou[i].max(initial=0))
            if overlap < FOUND_IOU:
                yield Doubt("missing", score * (1 - overlap**2), None, label, box)
            continue
        unexplained[j] = False
        yield Doubt(kind, score, int(objects.class_ids[j]), label, box, labelled[j])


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
