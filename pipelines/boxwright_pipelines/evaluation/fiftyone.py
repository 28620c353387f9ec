"""Each image's labels, predictions and errors, as `fiftyone.Dataset.from_json` reads them."""

from collections.abc import Sequence
from typing import Any

from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.evaluation.outcomes import Box, Outcome, as_boxes

DIGITS = 5
_FIELD = "fiftyone.core.fields."


def to_fiftyone(
    task: Task,
    classes: Sequence[str],
    samples: Sequence[Sample],
    by_image: Sequence[Sequence[Outcome]],
) -> dict[str, Any]:
    """Paths are relative to the source, and a sample's tag is its split."""
    label_type = "Detections" if task == "detect" else "Classification"
    label_field = f"{_FIELD}EmbeddedDocumentField(fiftyone.core.labels.{label_type})"
    return {
        "name": "boxwright",
        "media_type": "image",
        "default_classes": list(classes),
        "sample_fields": {
            "ground_truth": label_field,
            "predictions": label_field,
            "errors": f"{_FIELD}IntField",
        },
        "samples": [
            _sample(task, classes, sample, outcomes)
            for sample, outcomes in zip(samples, by_image, strict=True)
        ],
    }


def _sample(
    task: Task, classes: Sequence[str], sample: Sample, outcomes: Sequence[Outcome]
) -> dict[str, Any]:
    def label(c: int, box: Box, tags: list[str], **more: float) -> dict[str, Any]:
        fields = {"label": classes[c], "tags": tags, **more}
        if task == "classify":
            return {"_cls": "Classification", **fields}
        x1, y1, x2, y2 = box
        sizes = zip((x1, y1, x2 - x1, y2 - y1), (sample.width, sample.height) * 2, strict=True)
        fractions = [round(pixels / side, DIGITS) for pixels, side in sizes]
        return {"_cls": "Detection", "bounding_box": fractions, **fields}

    def field(labels: list[dict[str, Any]]) -> dict[str, Any]:
        return {"_cls": "Detections", "detections": labels} if task == "detect" else labels[0]

    objects, missed = sample.objects, {(o.actual, o.box) for o in outcomes if o.kind == "missed"}
    rows = zip(objects.class_ids.tolist(), as_boxes(objects.boxes), objects.ignored, strict=True)
    truth = [
        label(c, box, ["missed"] * ((c, box) in missed), **({"iscrowd": 1} if ignored else {}))
        for c, box, ignored in rows
    ]
    predicted = [
        label(o.predicted, o.box, [o.kind], confidence=round(o.score, DIGITS))
        for o in outcomes
        if o.predicted is not None
    ]
    return {
        "filepath": sample.name,
        "tags": [sample.split],
        "ground_truth": field(truth),
        "predictions": field(predicted),
        "errors": sum(not outcome.right for outcome in outcomes),
    }
