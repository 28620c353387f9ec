"""COCO's metrics and matching, and TIDE's errors, all computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.metrics import ClassMetrics, Metrics
from boxwright_pipelines.evaluation.outcomes import Error

# In the order of COCOeval.stats.
METRIC_NAMES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)
IOU_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10))
MAX_DETECTIONS = 100  # of one class in one image; COCO's metrics pass over the rest
FOUND_IOU = 0.5  # for thresholds, curves and errors
BACKGROUND_IOU = 0.1  # TIDE's: a detection that overlaps no label more is on the background
TIDE_NAMES: dict[Error, str] = {
    "wrong_class": "Cls",
    "loose_box": "Loc",
    "both": "Both",
    "duplicate": "Dupe",
    "background": "Bkg",
    "missed": "Miss",
}


@dataclass(frozen=True)
class Matches:
    """The fate of all the images' detections, in their order, at each of some IoU thresholds."""

    images: NDArray[np.int64]  # (n,)
    labels: NDArray[np.int64]  # (n,)
    scores: NDArray[np.float32]  # (n,)
    found: NDArray[np.int32]  # (thresholds, n): which of its image's objects it found, or -1
    ignored: NDArray[np.bool_]  # (thresholds, n): on a crowd or difficult box, so not counted

    def ranked(self, label: int) -> NDArray[np.intp]:
        """The positions of one class's detections, by falling score."""
        positions = np.flatnonzero(self.labels == label)
        return positions[np.argsort(-self.scores[positions], kind="stable")]


def coco_metrics(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Detections]
) -> Metrics:
    counts = object_counts(len(classes), samples).sum(axis=0)
    if not counts.any():
        return Metrics("map", {}, {})
    evaluator = _evaluator(len(classes), samples, predictions)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summary_lines()  # fills in `stats` as summarize() does, without printing
    assert evaluator.eval is not None
    # The axes are IoU, recall, class, object size and detections an image.
    ap = evaluator.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    stats = zip(METRIC_NAMES, evaluator.stats, strict=True)
    return Metrics(
        "map",
        {name: float(value) for name, value in stats if value >= 0},
        {
            name: ClassMetrics(float(ap[c]), int(counts[c]))
            for c, name in enumerate(classes)
            if counts[c]
        },
    )


def error_costs(
    classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Detections]
) -> dict[Error, float]:
    """The mAP50 that correcting each kind of error, and no other, would gain."""
    if not object_counts(len(classes), samples).any():
        return {}
    evaluator = _evaluator(len(classes), samples, predictions)
    evaluator.params.iou_thrs = [FOUND_IOU]
    evaluator.evaluate()
    gains = evaluator.tide_errors(pos_thr=FOUND_IOU, bg_thr=BACKGROUND_IOU)["delta_ap"]
    return {error: max(gains[name], 0.0) for error, name in TIDE_NAMES.items()}


def match(
    class_count: int,
    samples: Sequence[Sample],
    predictions: Sequence[Detections],
    iou_thresholds: Sequence[float],
) -> Matches:
    """Match every detection, however many an image has. An IoU equal to a threshold matches."""
    # Reading results back from hotcoco is slow, and most detections are near no label of their
    # class. They are false alarms whatever the others do, so they need not be sent.
    near = [
        (
            (overlaps(a, s) >= min(iou_thresholds)) & (a.class_ids[:, None] == s.objects.class_ids)
        ).any(axis=1)
        for s, a in zip(samples, predictions, strict=True)
    ]
    sent = np.flatnonzero(np.concatenate(near))
    evaluator = _evaluator(
        class_count, samples, [p[keep] for p, keep in zip(predictions, near, strict=True)]
    )
    evaluator.params.iou_thrs = list(iou_thresholds)
    evaluator.params.max_dets = [len(sent) + 1]
    evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, np.inf]], ["all"]
    evaluator.evaluate()

    images = _image_of_each(predictions)
    label_ids = np.zeros((len(iou_thresholds), len(images)), np.int32)  # 0 for no match
    for result in evaluator.eval_imgs:
        if result and result["dtIds"]:
            label_ids[:, sent[np.array(result["dtIds"]) - 1]] = result["dtMatches"]
    ignored = np.concatenate([[False], *(s.objects.ignored for s in samples)])[label_ids]
    first_ids = np.cumsum([1, *(len(s.objects.class_ids) for s in samples)], dtype=np.int32)
    return Matches(
        images,
        np.concatenate([a.class_ids for a in predictions]),
        np.concatenate([a.scores for a in predictions]),
        np.where((label_ids > 0) & ~ignored, label_ids - first_ids[images], -1),
        ignored,
    )


def overlaps(prediction: Detections, sample: Sample) -> NDArray[np.float64]:
    """(detections, labels): IoU, or for an ignored label the share of the detection inside it."""
    boxes = _xyxy_to_xywh(prediction.boxes), _xyxy_to_xywh(sample.objects.boxes)
    iou = hotcoco.primitives.bbox_iou(*boxes, sample.objects.ignored)
    return iou.reshape(len(prediction.class_ids), len(sample.objects.class_ids))


def within_cap(prediction: Detections) -> Detections:
    """The detections that COCO's metrics look at."""
    keep = np.ones(len(prediction.class_ids), bool)
    for label in np.flatnonzero(np.bincount(prediction.class_ids) > MAX_DETECTIONS):
        keep[np.flatnonzero(prediction.class_ids == label)[MAX_DETECTIONS:]] = False
    return prediction[keep]


def object_counts(class_count: int, samples: Sequence[Sample]) -> NDArray[np.int64]:
    """(images, classes): the labelled objects that are there to be found."""
    rows = [
        np.bincount(s.objects.class_ids[~s.objects.ignored], minlength=class_count) for s in samples
    ]
    return np.array(rows, np.int64).reshape(len(samples), class_count)


def _evaluator(
    class_count: int, samples: Sequence[Sample], predictions: Sequence[Detections]
) -> hotcoco.COCOeval:
    """Images and classes go by their index; labels and detections by their position plus one."""
    truth = hotcoco.COCO.from_arrays(
        [{"id": i, "width": s.width, "height": s.height} for i, s in enumerate(samples)],
        [{"id": c, "name": str(c)} for c in range(class_count)],
        _image_of_each([s.objects for s in samples]),
        np.concatenate([s.objects.class_ids for s in samples]),
        _xyxy_to_xywh(np.concatenate([s.objects.boxes for s in samples])),
        iscrowd=np.concatenate([s.objects.ignored for s in samples]),
    )
    columns = (
        _image_of_each(predictions),
        _xyxy_to_xywh(np.concatenate([a.boxes for a in predictions])),
        np.concatenate([a.scores for a in predictions]),
        np.concatenate([a.class_ids for a in predictions]),
    )
    return hotcoco.COCOeval(truth, truth.load_res(np.column_stack(columns)), "bbox")


def _image_of_each(images: Sequence[Detections]) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(images)), [len(image) for image in images])


def _xyxy_to_xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
