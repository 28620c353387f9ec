"""Pre-labels as COCO, Pascal VOC, YOLO, CVAT, Label Studio, or a folder a class.

Each format yields its files as (path, content), where an image's content is the file to copy.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from boxwright.batch.formats import with_area, yolo_lines
from boxwright.errors import BoxwrightError
from boxwright.labelling.prelabels import Prelabels
from boxwright.results import Classified, Detected, Detection, Result

Files = Iterator[tuple[str, str | Path]]
Format = Callable[[Prelabels, str], Files]  # its second argument is the dataset's folder's name

_SUBSET = "default"  # what CVAT calls images that are in no split


def coco(labels: Prelabels, folder: str) -> Files:
    yield from _images(labels, f"images/{_SUBSET}")
    ids = dict(zip(labels.info.classes, labels.info.category_ids, strict=True))
    if 0 in ids.values():  # which CVAT reads as no class at all
        ids = {name: number + 1 for name, number in ids.items()}
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id, (_, name, result) in enumerate(labels.images, 1):
        size = {"width": result.width, "height": result.height}
        images.append({"id": image_id, "file_name": name, **size})
        for detection in with_area(result):
            x1, y1, x2, y2 = detection.box
            width, height = round(x2 - x1, 2), round(y2 - y1, 2)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": ids[detection.label],
                    "bbox": [x1, y1, width, height],
                    "area": round(width * height, 2),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": detection.score,
                }
            )
    document = {
        "info": {"description": labels.credit},
        "licenses": [],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": images,
        "annotations": annotations,
    }
    yield f"annotations/instances_{_SUBSET}.json", json.dumps(document)


def voc(labels: Prelabels, folder: str) -> Files:
    yield from _images(labels, "JPEGImages")
    for image in labels.images:
        root = _fill(Element("annotation"), folder="JPEGImages", filename=image.name)
        _fill(SubElement(root, "source"), annotation=labels.credit)
        size = {"width": image.result.width, "height": image.result.height, "depth": 3}
        _fill(SubElement(root, "size"), **size)
        for detection in with_area(image.result):
            entry = _fill(
                SubElement(root, "object"), name=detection.label, truncated=0, difficult=0
            )
            # Whole pixels, which many readers of this format insist on; never fewer than one.
            x1, y1, x2, y2 = map(round, detection.box)
            x1, y1 = min(x1, max(x2 - 1, 0)), min(y1, max(y2 - 1, 0))
            _fill(SubElement(entry, "bndbox"), xmin=x1, ymin=y1, xmax=x2 or 1, ymax=y2 or 1)
        yield f"Annotations/{image.stem}.xml", _xml(root)
    yield f"ImageSets/Main/{_SUBSET}.txt", "".join(f"{image.stem}\n" for image in labels.images)
    # Without this list CVAT would expect the twenty classes of the VOC challenge.
    yield "labelmap.txt", "".join(f"{name}:::\n" for name in labels.info.classes)


def yolo(labels: Prelabels, folder: str) -> Files:
    yield from _images(labels, "images/train")
    indices = {name: index for index, name in enumerate(labels.info.classes)}
    for image in labels.images:
        assert isinstance(image.result, Detected)
        yield f"labels/train/{image.stem}.txt", yolo_lines(image.result, indices)
    # A JSON string is a YAML string, and keeps a class such as `no` from becoming a boolean.
    names = "".join(f"  {i}: {json.dumps(n, ensure_ascii=False)}\n" for n, i in indices.items())
    yield "data.yaml", f"# {labels.credit}\ntrain: images/train\nnames:\n{names}"


def cvat(labels: Prelabels, folder: str) -> Files:
    yield from _images(labels, "images")
    root = _fill(Element("annotations"), version="1.1")
    task = SubElement(SubElement(root, "meta"), "task")
    _fill(task, id=0, name=labels.credit, size=len(labels.images), mode="annotation")
    listed = SubElement(task, "labels")
    for name in labels.info.classes:
        _fill(SubElement(listed, "label"), name=name, type="any", attributes="")
    for index, (_, name, result) in enumerate(labels.images):
        size = {"width": str(result.width), "height": str(result.height)}
        image = SubElement(root, "image", {"id": str(index), "name": name, **size})
        if isinstance(result, Classified):
            SubElement(image, "tag", label=result.label, source="auto")
        for detection in with_area(result):
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, detection.box), strict=True))
            SubElement(image, "box", corners, label=detection.label, source="auto", occluded="0")
    yield "annotations.xml", _xml(root)


def label_studio(labels: Prelabels, folder: str) -> Files:
    yield from _images(labels, "images")
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d={quote(f'{folder}/images/{name}')}"},
            "predictions": [_label_studio_prediction(result, index, labels.model_version)],
        }
        for index, (_, name, result) in enumerate(labels.images)
    ]
    yield "tasks.json", json.dumps(tasks)
    tags = ("RectangleLabels", "Label") if labels.info.task == "detect" else ("Choices", "Choice")
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoomControl="true")
    control = SubElement(view, tags[0], name="label", toName="image")
    for name in labels.info.classes:
        SubElement(control, tags[1], value=name)
    yield "labeling_config.xml", _xml(view)


def class_folders(labels: Prelabels, folder: str) -> Files:
    for source, name, result in labels.images:
        assert isinstance(result, Classified)
        if result.label.startswith(".") or not {"/", "\\", ":"}.isdisjoint(result.label):
            raise BoxwrightError(
                f"The class {result.label!r} cannot name a folder. "
                "Use --format cvat or --format label-studio."
            )
        yield f"{result.label}/{name}", source


FORMATS: dict[str, Format] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "cvat": cvat,
    "label-studio": label_studio,
    "folders": class_folders,
}
BOXES_ONLY = ("coco", "voc", "yolo")


def _label_studio_prediction(result: Result, task: int, model_version: str) -> dict:
    link = {"from_name": "label", "to_name": "image"}
    if isinstance(result, Classified):
        choice = {"id": f"t{task}", "type": "choices", "value": {"choices": [result.label]}}
        return {"model_version": model_version, "score": result.score, "result": [link | choice]}
    regions = []
    for index, detection in enumerate(with_area(result)):
        percents = (round(100 * share, 4) for share in _fractions(detection, result))
        value = dict(zip(("x", "y", "width", "height"), percents, strict=True))
        regions.append(
            {
                **link,
                "id": f"t{task}r{index}",
                "type": "rectanglelabels",
                "original_width": result.width,
                "original_height": result.height,
                "image_rotation": 0,
                "score": detection.score,
                "value": {**value, "rotation": 0, "rectanglelabels": [detection.label]},
            }
        )
    score = min((detection.score for detection in result.detections), default=0.0)
    return {"model_version": model_version, "score": score, "result": regions}


def _images(labels: Prelabels, folder: str) -> Files:
    return ((f"{folder}/{image.name}", image.source) for image in labels.images)


def _fractions(detection: Detection, result: Result) -> tuple[float, float, float, float]:
    """Left, top, width and height, as shares of the image."""
    (x1, y1, x2, y2), width, height = detection.box, result.width, result.height
    return x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height


def _fill(parent: Element, **children: object) -> Element:
    for tag, text in children.items():
        SubElement(parent, tag).text = str(text)
    return parent


def _xml(root: Element) -> str:
    indent(root)
    return tostring(root, "unicode") + "\n"
