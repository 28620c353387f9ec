"""COCO JSON: one file for many images. Files join by class name, since their ids may differ."""

from functools import partial
from posixpath import basename
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import BoxFormat
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    class_name,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import around, from_four, rotated
from boxwright_pipelines.datasets.formats.split_names import split_named
from boxwright_pipelines.datasets.formats.tables import read_tables

# The COCO release labels the same images for other tasks too.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def read(folder: Folder) -> Labels | None:
    names = folder.with_suffix(".json")
    others = []
    if any(basename(name).startswith("instances_") for name in names):
        others = [name for name in names if basename(name).startswith(_OTHER_TASKS)]
    names = sorted(set(names) - set(others), key=lambda name: (split_named(name) != "train", name))
    documents = folder.json_files(
        r'"(file_name|coco_url|category_id)"', names
    )  # train's ids are kept
    labels = read_tables(folder, "COCO", documents, partial(_entries, folder.box_format))
    if labels:
        labels.used.update(others)
    return labels


def _entries(layout: BoxFormat | None, name: str, document: Any, labels: Labels) -> list[Entry]:
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        return []
    if "categories" not in document and not any("bbox" in a for a in document["annotations"]):
        return []  # captions
    if not layout:
        _refuse_corners(name, document["annotations"])
    classes: dict[str, str] = {}
    for category in document["categories"]:
        label, key = class_name(category["name"]), _key(category["id"])
        if classes.setdefault(key, label) != label:
            raise ValueError(f"category id {key} is both {classes[key]} and {label}")
        if key.isdecimal():
            labels.ids.setdefault(label, int(key))
    entries: dict[str, Entry] = {}  # by file name: some converters list an image once a box
    references: dict[str, str] = {}
    for image in document["images"]:
        reference = str(image.get("file_name") or image.get("coco_url") or image["file_name"])
        key = _key(image["id"])
        if references.setdefault(key, reference) != reference:
            raise ValueError(f"image id {key} is both {references[key]} and {reference}")
        size = stated_size(image.get("width"), image.get("height"))
        split = split_named(str(image.get("split")))
        entries[reference] = Entry(reference, name, [], split, stated_size=size)
    for annotation in document["annotations"]:
        key = _key(annotation["image_id"])
        reference = references.get(key, f"with id {key}")
        entry = entries.get(reference) or entries.setdefault(reference, Entry(reference, name, []))
        try:
            entry.boxes.append(_box(annotation, classes, layout or "xywh"))
        except (TypeError, ValueError) as error:
            entry.error = f"{name}, annotation {annotation.get('id')}: {error}"
    return list(entries.values())


def _key(identifier: object) -> str:
    """Converters write the same id as 7, 7.0 and "7"."""
    return str(identifier).removesuffix(".0")


def _refuse_corners(name: str, annotations: list[dict[str, Any]]) -> None:
    """A converter that writes corners as `bbox` often gets `area` right, which gives it away."""
    stated = [a for a in annotations if a.get("area") and len(a.get("bbox") or ()) == 4]
    rows = [[*map(number, a["bbox"]), number(a["area"])] for a in stated[:1000]]
    corners = sum(
        abs((c - a) * (d - b) - area) < 1 < abs(c * d - area) for a, b, c, d, area in rows
    )
    if 2 * corners > len(rows):
        raise BoxwrightError(
            f"{name}: by their areas, the boxes are two corners, where COCO has x, y, width and "
            "height.\nSet data.box_format to xyxy."
        )


def _box(annotation: dict[str, Any], classes: dict[str, str], layout: BoxFormat) -> Box:
    key = _key(annotation.get("category_id"))
    if key not in classes:
        raise ValueError(f"category_id {key} is not among the categories")
    crowd = any(annotation.get(flag) in (1, "1") for flag in ("iscrowd", "ignore"))
    bbox, outline = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        attributes = annotation.get("attributes")  # CVAT gives the box before it is turned
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
        box = rotated(from_four(classes[key], bbox, layout), degrees)
    elif bbox or not outline or not isinstance(outline, list):
        raise ValueError("bbox must be [x, y, width, height]")
    else:
        points = (point for p in outline for point in zip(p[::2], p[1::2], strict=True))
        box = around(classes[key], points)
    return box._replace(ignored=True) if crowd else box
