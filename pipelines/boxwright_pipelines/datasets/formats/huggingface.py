"""Hugging Face's imagefolder: metadata.jsonl, a line an image, with `objects` or a `label`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from boxwright_pipelines.config.data import BoxFormat
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Box, Entry, Labels, add_shapes, add_tags
from boxwright_pipelines.datasets.formats.shapes import from_four
from boxwright_pipelines.datasets.formats.tables import read_tables

_CLASS_KEYS = ("categories", "category", "label", "labels", "category_id", "class")


def read(folder: Folder) -> Labels | None:
    documents = folder.json_files(r'"file_name"', folder.with_suffix(".jsonl"))
    entries_of = partial(_entries, folder.box_format or "xywh")
    return read_tables(folder, "Hugging Face metadata", documents, entries_of)


def _entries(
    layout: BoxFormat, name: str, rows: list[dict[str, Any]], labels: Labels
) -> list[Entry]:
    has_boxes = any("objects" in row or "bbox" in row for row in rows)
    entries = []
    for row in rows:
        entry = Entry(row["file_name"], name, [])
        if (
            has_boxes
            and (objects := row.get("objects", row if "bbox" in row else None)) is not None
        ):
            add_shapes(entry, _boxes(objects, layout), labels)
        elif not has_boxes and (tags := _classes(row)) is not None:
            add_tags(entry, tags if isinstance(tags, list) else [tags])
        else:
            continue
        entries.append(entry)
    return entries


def _classes(item: dict[str, Any]) -> Any:
    return next((item[key] for key in _CLASS_KEYS if key in item), None)


def _boxes(objects: Any, layout: BoxFormat) -> Iterator[Box]:
    """`objects` is a list of records, or a record of lists."""
    if isinstance(objects, list):
        yield from (from_four(_classes(item), item["bbox"], layout) for item in objects)
    elif len(names := _classes(objects) or ()) != len(objects["bbox"]):
        raise ValueError("bbox and categories differ in length")
    else:
        yield from map(partial(from_four, layout=layout), names, objects["bbox"])
