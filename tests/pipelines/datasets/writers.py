"""Writes the same labels in each format. Labels are {name: [(class, x1, y1, x2, y2), ...]}."""

import io
import json
import random
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.loading import read_source

WIDTH, HEIGHT = 80, 60
CLASSES = ("nut", "no", "écrou à six pans")
BOX = ("nut", 10, 10, 30, 40)


def read(source, state=None, record=None, **settings):
    source = list(map(str, source)) if isinstance(source, list) else str(source)
    return read_source(DataParams(source=source, **settings), state, record=record)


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


def photo(name, size=(WIDTH, HEIGHT)):
    """Blurred noise that depends on `name` alone."""
    noise = Image.frombytes("RGB", (10, 8), random.Random(name).randbytes(240))
    return noise.resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def jpeg(name, size=(WIDTH, HEIGHT)):
    return encoded(photo(name, size))


def write_images(folder, names):
    for name in names:
        put(folder / f"{name}.jpg", jpeg(name))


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


def write_cvat(folder, labels):
    write_images(folder / "images", labels)
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format
    images = "".join(
        f'<image name="{name}.jpg">\n{"".join(box(*b) for b in boxes)}</image>\n'
        for name, boxes in labels.items()
    )
    put(folder / "annotations.xml", f"<annotations>\n{images}</annotations>\n")
    return folder


def label_studio_result(label, x1, y1, x2, y2, **more):
    x, width = (100 * value / WIDTH for value in (x1, x2 - x1))
    y, height = (100 * value / HEIGHT for value in (y1, y2 - y1))
    value = {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [label], **more}
    return {"original_width": WIDTH, "original_height": HEIGHT, "value": value}


def write_label_studio(folder, labels):
    write_images(folder / "images", labels)
    tasks = [
        {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{quote(name)}.jpg"},
            "annotations": [{"result": [label_studio_result(*box) for box in boxes]}],
        }
        for name, boxes in labels.items()
    ]
    put(folder / "project-3.json", json.dumps(tasks, indent=1))
    return folder


def write_labelme(folder, labels):
    write_images(folder, labels)
    for name, boxes in labels.items():
        shapes = [
            {"label": label, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
            for label, x1, y1, x2, y2 in boxes
        ]
        put(folder / f"{name}.json", json.dumps({"shapes": shapes}, indent=1))
    return folder


def write_createml(folder, labels):
    def annotation(label, x1, y1, x2, y2):
        centre = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2}
        return {"label": label, "coordinates": {**centre, "width": x2 - x1, "height": y2 - y1}}

    write_images(folder, labels)
    images = [
        {"image": f"{name}.jpg", "annotations": [annotation(*box) for box in boxes]}
        for name, boxes in labels.items()
    ]
    put(folder / "annotations.json", json.dumps(images, indent=1))
    return folder


def write_kitti(folder, labels):
    write_images(folder / "image_2", labels)
    row = "{} 0.00 0 -1.5 {} {} {} {} 0 0 0 0 0 0 0\n".format
    for name, boxes in labels.items():
        put(folder / "label_2" / f"{name}.txt", "".join(row(*box) for box in boxes))
        put(folder / "calib" / f"{name}.txt", "P0:" + " 1.0" * 12)
    return folder


def write_huggingface(folder, labels):
    write_images(folder, labels)
    lines = []
    for name, boxes in labels.items():
        sizes = [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in boxes]
        objects = {"bbox": sizes, "categories": [box[0] for box in boxes]}
        lines.append(json.dumps({"file_name": f"{name}.jpg", "objects": objects}) + "\n")
    put(folder / "metadata.jsonl", "".join(lines))
    return folder


WRITERS = {"voc": write_voc, "coco": write_coco, "yolo": write_yolo, "csv": write_csv}
TOOL_WRITERS = {
    "cvat": write_cvat,
    "label-studio": write_label_studio,
    "labelme": write_labelme,
    "createml": write_createml,
    "kitti": write_kitti,
    "huggingface": write_huggingface,
}
