"""COCO JSON: one file for many images. Files join by class name, since their ids may differ."""

import json
from posixpath import basename
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    class_name,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.split_names import split_in
from boxwright_pipelines.datasets.formats.tables import attach_tables

# The COCO release labels the same images for other tasks too.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def read(folder: Folder) -> Labels | None:
    names = folder.with_suffix(".json")
    if any(basename(name).startswith("instances_") for name in names):
        names = [name for name in names if not basename(name).startswith(_OTHER_TASKS)]
    labels = Labels()
    tables = {}
    for name in sorted(names, key=lambda name: split_in(name) != "train"):  # train's ids are kept
        if document := _parse(folder, name):
            try:
                tables[name] = _entries(name, document, labels.ids)
            except KeyError as error:
                raise BoxwrightError(f"{name} lacks {error}, which COCO needs.") from None
            except (TypeError, ValueError, AttributeError) as error:
                raise BoxwrightError(f"{name} is not laid out as COCO: {error}.") from None
    return attach_tables(folder, labels, tables)


def _parse(folder: Folder, name: str) -> dict[str, Any] | None:
    content = b""
    try:
        content = folder.read(name)
        document = json.loads(content, object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        if content and b'"file_name"' not in content and b'"category_id"' not in content:
            return None
        if not content and folder.has_image_named(name.removesuffix(".json")):
            return None
        raise BoxwrightError(
            f"{name} cannot be read as JSON ({error}). Export it again, or put it in data.exclude."
        ) from None
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        return None
    return document if "categories" in document or b'"bbox"' in content else None  # or captions


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file; dropping them as they are parsed keeps memory low."""
    if item.get("bbox"):
        item.pop("segmentation", None)
    return item


def _entries(name: str, document: dict[str, Any], ids: dict[str, int]) -> list[Entry]:
    classes: dict[str, str] = {}
    for category in document["categories"]:
        label, key = class_name(category["name"]), _key(category["id"])
        if classes.setdefault(key, label) != label:
            raise ValueError(f"category id {key} is both {classes[key]} and {label}")
        if key.isdecimal():
            ids.setdefault(label, int(key))
    entries: dict[str, Entry] = {}  # by file name: some converters list an image once a box
    references: dict[str, str] = {}
    for image in document["images"]:
        reference = str(image.get("file_name") or image.get("coco_url") or image["file_name"])
        key = _key(image["id"])
        if references.setdefault(key, reference) != reference:
            raise ValueError(f"image id {key} is both {references[key]} and {reference}")
        size = stated_size(image.get("width"), image.get("height"))
        split = split_in(str(image.get("split")))
        entries[reference] = Entry(reference, name, [], split, stated_size=size)
    for annotation in document["annotations"]:
        key = _key(annotation["image_id"])
        reference = references.get(key, f"with id {key}")
        entry = entries.get(reference) or entries.setdefault(reference, Entry(reference, name, []))
        try:
            entry.boxes.append(_box(annotation, classes))
        except (TypeError, ValueError) as error:
            entry.error = f"{name}, annotation {annotation.get('id')}: {error}"
    return list(entries.values())


def _key(identifier: object) -> str:
    """Converters write the same id as 7, 7.0 and "7"."""
    return str(identifier).removesuffix(".0")


def _box(annotation: dict[str, Any], classes: dict[str, str]) -> Box:
    key = _key(annotation.get("category_id"))
    if key not in classes:
        raise ValueError(f"category_id {key} is not among the categories")
    crowd = any(annotation.get(flag) in (1, "1") for flag in ("iscrowd", "ignore"))
    bbox, outline = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = map(number, bbox)
        return Box(classes[key], x, y, x + width, y + height, crowd)
    if bbox or not outline or not isinstance(outline, list):
        raise ValueError("bbox must be [x, y, width, height]")
    xs, ys = ([number(v) for polygon in outline for v in polygon[axis::2]] for axis in (0, 1))
    return Box(classes[key], min(xs), min(ys), max(xs), max(ys), crowd)
