"""Writes the same labels in each format. Labels are {name: [(class, x1, y1, x2, y2), ...]}."""

import io
import json
import random
from pathlib import Path

from PIL import Image

from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.loading import read_source

WIDTH, HEIGHT = 80, 60
CLASSES = ("nut", "no", "écrou à six pans")
BOX = ("nut", 10, 10, 30, 40)


def read(source, state=None, **settings):
    return read_source(DataParams(source=str(source), **settings), state)


def boxes_of(dataset):
    return {
        Path(sample.name).stem: sorted(
            (dataset.classes[label], *box)
            for label, box in zip(
                sample.objects.class_ids, sample.objects.boxes.tolist(), strict=True
            )
        )
        for sample in dataset.samples
    }


def splits_of(dataset):
    return {Path(sample.name).stem: sample.split for sample in dataset.samples}


def problem(dataset, words):
    (found,) = [p for p in dataset.problems if words in p.what]
    return found


def plain_labels(count, prefix="img"):
    return {f"{prefix}{index}": [BOX] for index in range(count)}


def random_labels(seed, count=12):
    rng = random.Random(seed)

    def box():
        x1, x2 = sorted(rng.sample(range(WIDTH + 1), 2))
        y1, y2 = sorted(rng.sample(range(HEIGHT + 1), 2))
        return rng.choice(CLASSES), x1, y1, x2, y2

    return {f"p {seed}.{i}": sorted(box() for _ in range(rng.randrange(4))) for i in range(count)}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(name, size=(WIDTH, HEIGHT)):
    """A JPEG whose bytes depend on `name` alone."""
    file = io.BytesIO()
    Image.new("RGB", size, "teal").save(file, "JPEG", comment=name)
    return file.getvalue()


def write_images(folder, names):
    for name in names:
        put(folder / f"{name}.jpg", picture(name))


def voc_text(boxes, head="", extra=""):
    objects = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in boxes
    )
    return f"<annotation>{head}{objects}</annotation>"


def yolo_text(boxes, classes=CLASSES):
    return "".join(
        f"{classes.index(label)} {(x1 + x2) / 2 / WIDTH:.6f} {(y1 + y2) / 2 / HEIGHT:.6f} "
        f"{(x2 - x1) / WIDTH:.6f} {(y2 - y1) / HEIGHT:.6f}\n"
        for label, x1, y1, x2, y2 in boxes
    )


def coco_document(labels, classes=CLASSES):
    return {
        "categories": [{"id": 10 * index + 3, "name": name} for index, name in enumerate(classes)],
        "images": [{"id": index, "file_name": f"{name}.jpg"} for index, name in enumerate(labels)],
        "annotations": [
            {
                "image_id": index,
                "category_id": 10 * classes.index(label) + 3,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for index, boxes in enumerate(labels.values())
            for label, x1, y1, x2, y2 in boxes
        ],
    }


def csv_text(labels, separator=","):
    rows = [("filename", "class", "xmin", "ymin", "xmax", "ymax")]
    rows += [(f"{name}.jpg", *box) for name, boxes in labels.items() for box in boxes or [[""] * 5]]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write_voc(folder, labels):
    write_images(folder / "images", labels)
    for name, boxes in labels.items():
        put(folder / "Annotations" / f"{name}.xml", voc_text(boxes))
    return folder


def write_yolo(folder, labels):
    write_images(folder / "images", labels)
    put(folder / "data.yaml", f"names: [{', '.join(CLASSES)}]\n")
    for name, boxes in labels.items():
        put(folder / "labels" / f"{name}.txt", yolo_text(boxes))
    return folder


def write_coco(folder, labels):
    write_images(folder / "images", labels)
    put(folder / "labels.json", json.dumps(coco_document(labels)))
    return folder


def write_csv(folder, labels):
    write_images(folder / "images", labels)
    put(folder / "labels.csv", csv_text(labels))
    return folder


WRITERS = {"voc": write_voc, "coco": write_coco, "yolo": write_yolo, "csv": write_csv}
