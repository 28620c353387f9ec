"""Results as JSON Lines, CSV, COCO results or YOLO text."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

from boxwright.batch.image_ids import ImageId
from boxwright.batch.inputs import RESERVED_NAME
from boxwright.batch.work import Entry
from boxwright.metadata import ModelInfo
from boxwright.results import RUNNERS_UP, Classified, Detected, Detection, Failed, Record, Result

_CSV_COLUMNS = {
    "detect": ["x1", "y1", "x2", "y2"],
    "classify": [f"{key}_{n}" for n in range(2, RUNNERS_UP + 2) for key in ("label", "score")],
}
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_jsonl(entries: Iterable[Entry], stream: TextIO) -> None:
    """One line an image or frame."""
    for entry in entries:
        stream.write(f"{entry.line}\n")


def write_csv(entries: Iterable[Entry], stream: TextIO, info: ModelInfo, frames: bool) -> None:
    """One row a detection, and one for an image with none, with an error, or with a class."""
    columns = ["image", "width", "height", "label", "score", *_CSV_COLUMNS[info.task]]
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    stream.write(",".join([*columns, "error", *["frame", "time"] * frames]) + "\n")
    for entry in entries:
        record = entry.record
        error = record.error if isinstance(record, Failed) else ""
        when = [record.frame, getattr(record, "time", None)] * frames
        for row in _csv_rows(record):
            padding = [""] * (len(columns) - len(row))
            writer.writerow(map(as_text, [*row, *padding, error, *when]))


def write_coco(
    entries: Iterable[Entry], stream: TextIO, info: ModelInfo, image_id: ImageId
) -> None:
    """The array that pycocotools' `loadRes` reads, with the training data's own category ids."""
    category_ids = dict(zip(info.classes, info.category_ids, strict=True))
    separator = "\n"
    stream.write("[")
    for entry, record in _detected(entries):
        for detection in record.detections:
            x1, y1, x2, y2 = detection.box
            fields = {
                "image_id": image_id(entry.item, record.frame),
                "category_id": category_ids[detection.label],
                "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                "score": detection.score,
                "file_name": record.image,
            }
            stream.write(separator + json.dumps(fields))
            separator = ",\n"
    stream.write("\n]\n")


def write_yolo(entries: Iterable[Entry], folder: Path, info: ModelInfo) -> None:
    """A label file an image. One that failed gets none, since an empty file means background."""
    names = "".join(f"{name}\n" for name in info.classes)
    (folder / f"{RESERVED_NAME}.txt").write_text(names, encoding="utf-8")
    indices = {name: index for index, name in enumerate(info.classes)}
    for entry, record in _detected(entries):
        path = folder / f"{entry.item.name_of(record.frame)}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yolo_lines(record, indices), encoding="utf-8")


def yolo_lines(result: Detected, indices: Mapping[str, int]) -> str:
    """A line of `class x y width height` for each detection that has an area."""
    lines = []
    for detection in with_area(result):
        x1, y1, x2, y2 = detection.box
        x, y = (x1 + x2) / 2 / result.width, (y1 + y2) / 2 / result.height
        width, height = (x2 - x1) / result.width, (y2 - y1) / result.height
        lines.append(f"{indices[detection.label]} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
    return "".join(lines)


def with_area(result: Result) -> list[Detection]:
    """The detections that have one: a labelling tool could neither show nor delete the others."""
    found = result.detections if isinstance(result, Detected) else ()
    return [d for d in found if d.box[0] < d.box[2] and d.box[1] < d.box[3]]


def _detected(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Detected]]:
    for entry in entries:
        if isinstance(record := entry.record, Detected):
            yield entry, record


def _csv_rows(record: Record) -> list[list[object]]:
    if isinstance(record, Failed):
        return [[record.image]]
    image = [record.image, record.width, record.height]
    if isinstance(record, Classified):
        others = [cell for other in record.runners_up for cell in (other.label, other.score)]
        return [[*image, record.label, record.score, *others]]
    return [[*image, d.label, d.score, *d.box] for d in record.detections] or [[*image]]


def as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
