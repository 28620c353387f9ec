"""Labelled images and predictions, made up for the tests of scoring and of the report."""

import contextlib
import hashlib
import io
from dataclasses import replace

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxwright.detections import Detections
from boxwright.inference import Probabilities
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from tests.deploy.onnx_models import CLASSES, picture

SIZE = 400


def labelled(*objects, ignored=(), name="image.jpg"):
    """A sample of (label, x1, y1, x2, y2) rows; `ignored` holds the crowd or difficult ones."""
    rows = np.array([*objects, *ignored], np.float32).reshape(-1, 5)
    flags = np.arange(len(rows)) >= len(objects)
    return Sample(name, name, SIZE, SIZE, "test", Detections(rows[:, 1:], None, rows[:, 0], flags))


def detected(*detections):
    """A prediction of (label, score, x1, y1, x2, y2) rows."""
    rows = np.array(detections, np.float32).reshape(-1, 6)
    rows = rows[np.argsort(-rows[:, 1], kind="stable")]
    return Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(np.int64))


def classified(pairs, class_count=3, score=0.9):
    """Samples and predictions for (label, choice) pairs."""
    samples = [
        labelled((label, 0, 0, SIZE, SIZE), name=f"{i}.jpg") for i, (label, _) in enumerate(pairs)
    ]
    values = np.where(np.eye(class_count), score, (1 - score) / (class_count - 1))
    return samples, [Probabilities(values[choice].astype(np.float32)) for _, choice in pairs]


def random_samples(seed, images=30, class_count=3):
    """Objects of every COCO size, some ignored boxes and some empty images."""
    random = np.random.default_rng(seed)

    def rows(most):
        count = random.integers(most + 1)
        corners = random.uniform(0, 200, (count, 2))
        sizes = 2 ** random.uniform(3, 7.6, (count, 1)) * random.uniform(0.7, 1, (count, 2))
        return np.column_stack([random.integers(class_count, size=count), corners, corners + sizes])

    return [labelled(*rows(7), ignored=rows(1), name=f"{i}.jpg") for i in range(images)]


def random_answers(seed, samples, slip=0.06, class_count=3):
    """Misses, second boxes and wrong classes, with corners off by `slip` of the object's size."""
    random = np.random.default_rng(seed)
    predictions = []
    for sample in samples:
        seen = np.repeat(
            np.arange(len(sample.objects.class_ids)),
            random.integers(4, size=len(sample.objects.class_ids)),
        )
        boxes, count = sample.objects.boxes[seen], len(seen)
        boxes = boxes + random.normal(0, slip, (count, 4)) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        guesses = random.integers(class_count, size=count)
        labels = np.where(random.random(count) < 0.8, sample.objects.class_ids[seen], guesses)
        predictions.append(detected(*np.column_stack([labels, random.random(count), boxes])))
    return predictions


def painted(shots, task="detect", classes=CLASSES):
    """A dataset for the colour models of the deployment tests, from `shot`s."""
    files, samples = {}, []
    for i, (sample, image) in enumerate(shots):
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        digest = hashlib.sha256(str(i).encode()).hexdigest()
        files[digest] = buffer.getvalue()
        samples.append(replace(sample, digest=digest, width=image.width, height=image.height))
    ids = tuple(range(len(classes)))
    return Dataset(task, "coco", classes, ids, tuple(samples), (), "", lambda s: files[s.digest])


def shot(colour, label, split="test", strength=255, name="image.png"):
    """A block of `colour` with the class index `label`. None leaves out the one or the other."""
    box = (8, 8, 40, 32)
    sample = labelled(*[] if label is None else [(label, *box)], name=name)
    return replace(sample, split=split), picture(
        strength=strength, **{colour: box} if colour else {}
    )


def pycocotools_evaluation(class_count, samples, predictions):
    def xywh(box):
        x1, y1, x2, y2 = box.tolist()
        return [x1, y1, x2 - x1, y2 - y1]

    labels = [
        {"image_id": i, "category_id": int(label), "bbox": xywh(box), "iscrowd": int(crowd)}
        for i, s in enumerate(samples)
        for label, box, crowd in zip(
            s.objects.class_ids, s.objects.boxes, s.objects.ignored, strict=True
        )
    ]
    detections = [
        {"image_id": i, "category_id": int(label), "bbox": xywh(box), "score": float(score)}
        for i, a in enumerate(predictions)
        for label, box, score in zip(a.class_ids, a.boxes, a.scores, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": i} for i in range(len(samples))],
            "categories": [{"id": c} for c in range(class_count)],
            "annotations": [
                {**label, "id": i, "area": label["bbox"][2] * label["bbox"][3]}
                for i, label in enumerate(labels, 1)
            ],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation
