"""COCO's figures and COCO's matching of detections to labels, both computed by hotcoco."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from numpy.typing import NDArray

from boxwright.answers import Boxes
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.figures import ClassFigures, Figures

# In the order of COCOeval.stats.
FIGURE_NAMES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)


def coco_figures(
    classes: Sequence[str], samples: Sequence[Sample], answers: Sequence[Boxes]
) -> Figures:
    counts = object_counts(len(classes), samples).sum(axis=0)
    if not counts.any():
        return Figures("map", {}, {})
    evaluator = _evaluator(len(classes), samples, answers)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summary_lines()  # fills in `stats` as summarize() does, without printing
    assert evaluator.eval is not None
    # The axes are IoU, recall, class, object size and detections an image.
    ap = evaluator.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    stats = zip(FIGURE_NAMES, evaluator.stats, strict=True)
    return Figures(
        "map",
        {name: float(value) for name, value in stats if value >= 0},
        {classes[c]: ClassFigures(float(ap[c]), int(counts[c])) for c in np.flatnonzero(counts)},
    )


def object_counts(class_count: int, samples: Sequence[Sample]) -> NDArray[np.int64]:
    """(images, classes): the labelled objects that are there to be found."""
    rows = [np.bincount(s.labels[~s.ignored], minlength=class_count) for s in samples]
    return np.array(rows, np.int64).reshape(len(samples), class_count)


def _evaluator(
    class_count: int, samples: Sequence[Sample], answers: Sequence[Boxes]
) -> hotcoco.COCOeval:
    """Images and classes go by their index; labels and detections by their position plus one."""
    truth = hotcoco.COCO.from_arrays(
        [{"id": i, "width": s.width, "height": s.height} for i, s in enumerate(samples)],
        [{"id": c, "name": str(c)} for c in range(class_count)],
        _image_of_each(samples),
        np.concatenate([s.labels for s in samples]),
        _xyxy_to_xywh(np.concatenate([s.boxes for s in samples])),
        iscrowd=np.concatenate([s.ignored for s in samples]),
    )
    columns = (
        _image_of_each(answers),
        _xyxy_to_xywh(np.concatenate([a.boxes for a in answers])),
        np.concatenate([a.scores for a in answers]),
        np.concatenate([a.labels for a in answers]),
    )
    return hotcoco.COCOeval(truth, truth.load_res(np.column_stack(columns)), "bbox")


def _image_of_each(images: Sequence[Sample] | Sequence[Boxes]) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(images)), [len(image.labels) for image in images])


def _xyxy_to_xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
