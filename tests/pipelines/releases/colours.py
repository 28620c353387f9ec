"""Tiny datasets and built projects for the colour models, so that a test needs no training."""

import hashlib
import io
import json

import numpy as np
from safetensors.numpy import save_file

from boxwright.detections import Detections
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.releases.promotion import promote
from tests.deploy.onnx_models import CLASSES, picture, write_detector

SWAPPED = ("green", "red", "blue")  # a model with these names is right about blue alone
CHECKPOINT_METADATA = {
    "format_version": 1,
    "model": "tiny_ssd",
    "backbone": None,
    "frozen": "all",
    "classes": CLASSES,
    "category_ids": (0, 1, 2),
    "size": (64, 48),
    "strides": (8,),
    "steps": 1,
    "most_objects": 1,
    "data_hash": "",
    "code_hash": "",
}


def colour_dataset(
    colours=CLASSES * 10, labels=None, task="detect", val=0, classes=None, strength=255
):
    """An image for each of `colours`, labelled so unless `labels` differ. The first are `val`."""
    labels = labels or colours
    classes = classes or tuple(dict.fromkeys(labels))
    samples, files = [], {}
    for place, (colour, label) in enumerate(zip(colours, labels, strict=True)):
        box = (place % 16, place // 16, 40 + place % 16, 40)
        file = io.BytesIO()
        picture(strength=strength, **{colour: box}).save(file, "PNG")
        digest = hashlib.sha256(file.getvalue()).hexdigest()
        files[digest] = file.getvalue()
        boxes, indices = np.array([box], np.float32), np.array([classes.index(label)])
        split = "val" if place < val else "test"
        samples.append(
            Sample(f"{place}.png", digest, 64, 48, split, Detections(boxes, None, indices))
        )
    digest = hashlib.sha256(repr((colours, labels, val)).encode()).hexdigest()
    ids = tuple(range(len(classes)))
    return Dataset(
        task, "coco", classes, ids, tuple(samples), (), digest, lambda s: files[s.digest]
    )


def build(project, weights, trained_on=(), detect=None, **info):
    """Write what the stages would. `weights` is a number that stands for the trained tensors."""
    for folder in (project.export, project.checkpoint.parent, project.reports, project.plans):
        folder.mkdir(parents=True, exist_ok=True)
    info = {"thresholds": (0.5, 0.5, 0.5 + weights / 1000), **info}  # so that the files differ too
    write_detector(project.model, **info)
    digests = [list(bytes.fromhex(digest)) for digest in ("00" * 32, *trained_on)]
    tensors = {"weights": np.float32([weights]), "trained_on": np.uint8(digests)}
    save_file(tensors, project.checkpoint, {"boxwright": json.dumps(CHECKPOINT_METADATA)})
    (project.plans / "evaluate.json").write_text(json.dumps({"detect": detect or {}}))
    project.metrics.write_text(json.dumps({"test": {"map": weights / 100, "map50": 0.9}}))
    (project.plans / "train.json").write_text(json.dumps({"seed": weights}))


def offer(project, weights, dataset=None, rules=None, force=False, **info):
    """Build a model and put it to the gate."""
    build(project, weights, **info)
    return promote(project, dataset or colour_dataset(), rules or ReleaseParams(), force)
