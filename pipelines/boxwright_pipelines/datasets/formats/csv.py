"""CSV: a row a box, or for a classifier a row an image."""

import csv
import json
import re
from collections import Counter
from functools import partial
from itertools import islice, product
from posixpath import basename

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.formats import class_folders, label_studio
from boxwright_pipelines.datasets.formats.csv_columns import DELIMITERS, Table, find_table, rows_of
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    add_tags,
    class_name,
    look_like_fractions,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import around, from_four
from boxwright_pipelines.datasets.formats.split_names import split_named
from boxwright_pipelines.datasets.formats.tables import read_tables

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")
_BLANK = re.compile(r"|nan|na|n/a|null|none|-|\[\s*\]", re.IGNORECASE)
_NOTHING = re.compile(r"no[\W_].*|none|nothing|background|negative|normal|empty", re.IGNORECASE)
_OPEN_IMAGES_CODE = re.compile(r"/[mg]/\w+")


def read(folder: Folder) -> Labels | None:
    texts = {}
    for name in folder.with_suffix(".csv", ".tsv"):
        # Kaggle's sample submission looks like the test images' labels, and is made up.
        if "submission" not in basename(name).lower():
            try:
                texts[name] = folder.text(name)
            except ValueError as error:
                if folder.images_named_in(name):
                    raise BoxwrightError(f"{name}: {error}.") from None
    labels = read_tables(folder, "CSV", texts, partial(_read_table, folder))
    if labels:
        _name_open_images_classes(labels, [t for n, t in texts.items() if n not in labels.files])
    return labels


def _read_table(folder: Folder, name: str, text: str, labels: Labels) -> list[Entry]:
    try:
        table = find_table(name, text, partial(_is_image, folder), folder.box_format)
        if not table or (not table.sure and _has_class_folders(folder)):
            return []
        entries = _entries(folder, name, text, table, labels)
    except csv.Error as error:
        raise BoxwrightError(
            f"{name} is not valid CSV ({error}). Look for a stray quote."
        ) from None
    if table.bare_x and look_like_fractions(entries):
        raise BoxwrightError(
            f"{name}: x and y may be a box's corner or its centre. "
            "Set data.box_format to xywh or cxcywh."
        )
    classes = {box.label for entry in entries for box in entry.boxes}
    return entries if table.sure or 1 < len(classes) <= len(entries) / 2 else []


def _is_image(folder: Folder, cell: str) -> bool:
    return folder.has_image_named(label_studio.file_of(folder, cell))


def _has_class_folders(folder: Folder) -> bool:
    labels = class_folders.read(folder)
    return bool(labels and len({entry.boxes[0].label for entry in labels.entries}) > 1)


def _entries(folder: Folder, name: str, text: str, table: Table, labels: Labels) -> list[Entry]:
    entries: dict[str, Entry] = {}
    boxless: list[tuple[Entry, str, str]] = []
    rows = rows_of(text, table.delimiter)
    for row in islice(rows, table.first_row, None):
        row = row + [""] * (table.width - len(row))
        cells = {role: row[i].strip() for role, i in table.columns.items()}
        if row == table.titles or not any(cells.values()) or cells.get("annotation") == "":
            continue
        where, reference = f"{name}, line {rows.line_num}", cells["image"]
        if "regions" in cells or reference.startswith("/data/"):
            reference = label_studio.file_of(folder, reference)
        found = Entry(reference, where, [])
        try:
            _read_row(found, row, cells, table, labels)
        except (ValueError, TypeError, AttributeError) as reason:
            found.error = f"{where}: {reason}"
        if not found.boxes and not folder.has_image_named(reference):  # units, totals or a remark
            labels.findings.add(Fault.IDLE_ROW, where)
            continue
        if not reference:
            raise BoxwrightError(f"{where} names no image. Fill it in, or remove the row.")
        entry = entries.setdefault(reference, found)
        if entry is found:
            entry.origin, entry.split = name, split_named(cells.get("split", ""))
            entry.stated_size = stated_size(cells.get("image_width"), cells.get("image_height"))
        elif "regions" in cells:  # each row is a whole annotation, and the last is the newest
            entry.boxes, entry.error = found.boxes, found.error
        else:
            entry.boxes += found.boxes
            entry.error = entry.error or found.error
            if entry.whole_image:
                add_tags(entry, [box.label for box in entry.boxes])
        if table.box and not found.boxes and not _BLANK.fullmatch(cells.get("label", "")):
            boxless.append((entry, cells["label"], where))
    _judge_boxless(boxless, list(entries.values()), labels)
    return list(entries.values())


def _read_row(
    entry: Entry, row: list[str], cells: dict[str, str], table: Table, labels: Labels
) -> None:
    label = cells.get("label", "object")
    if any(cell.strip() for cell in row[table.width :]):
        raise ValueError("more cells than the header has; put quotes around commas")
    if _SPREADSHEET_ERROR.fullmatch(label):
        raise ValueError(f"the class is the spreadsheet error {label}")
    if table.one_hot:
        chosen = [name for i, name in table.one_hot.items() if number(row[i])]
        add_tags(entry, [name for name in chosen if name.strip().lower() != "unlabeled"])
    elif not table.box:
        add_tags(entry, [label] if label else [])
    elif "regions" in cells:
        label_studio.add_regions(entry, json.loads(cells["regions"] or "[]"), labels)
    elif not all(_BLANK.fullmatch(cells[role]) for role in table.box):
        if number(cells.get("angle") or 0):
            raise ValueError("the box is rotated, in a unit that is not stated; export it upright")
        values = [cells[role] for role in table.box]
        boxes = (
            _in_cell(label, values[0], table)
            if len(values) == 1
            else [from_four(label, values, table.layout)]
        )
        ignored = cells.get("ignored", "").lower() in ("1", "1.0", "true", "yes")
        entry.boxes = [box._replace(ignored=ignored) for box in boxes]


def _in_cell(label: str, cell: str, table: Table) -> list[Box]:
    """One box, a list of boxes, or the points of an outline."""
    innermost = re.findall(r"[\[(]([^\[\]()]*)[\])]", cell) or [cell]
    groups = [re.split(r"[\s,;]+", group.strip()) for group in innermost]
    if len(groups) > 1 and all(len(group) == 2 for group in groups):
        return [around(label, groups)]
    return [from_four(label, group, table.layout) for group in groups]


def _judge_boxless(
    rows: list[tuple[Entry, str, str]], entries: list[Entry], labels: Labels
) -> None:
    """A class that never has a box, such as `No finding`, marks background. Others lost theirs."""
    boxed = {box.label.casefold() for entry in entries for box in entry.boxes}
    counts = Counter(class_name(label).casefold() for _, label, _ in rows)
    for entry, label, where in rows:
        name = class_name(label).casefold()
        if name in boxed or not (_NOTHING.fullmatch(name) or (len(counts) == 1 and len(rows) > 1)):
            entry.error = entry.error or f"{where}: a coordinate is missing"
        elif (note := f"Rows of the class {label} have no box: background.") not in labels.notes:
            labels.notes.append(note)


def _name_open_images_classes(labels: Labels, other_tables: list[str]) -> None:
    """Open Images gives codes such as /m/01g317, and their names in a second file."""
    codes = {name.lower() for name in labels.classes() if _OPEN_IMAGES_CODE.fullmatch(name)}
    names: dict[str, str] = {}
    for text, delimiter in product(other_tables if codes else (), DELIMITERS):
        for row in rows_of(text, delimiter):
            pair = [class_name(cell) for cell in row[:2] if cell.strip()]
            if len(pair) == 2:
                names |= {a.lower(): b for a, b in (pair, pair[::-1]) if a.lower() in codes}
    for entry in labels.entries if names else ():
        entry.boxes = [b._replace(label=names.get(b.label.lower(), b.label)) for b in entry.boxes]
