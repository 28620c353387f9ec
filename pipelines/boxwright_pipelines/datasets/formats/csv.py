"""CSV: one row a box, with the columns found by name."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    class_name,
    look_like_fractions,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.split_names import split_in
from boxwright_pipelines.datasets.formats.tables import attach_tables

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # rows
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")
# Likeliest first, in lower case without punctuation. A bbox or box prefix is allowed.
_NAMES = {
    "image": "filepath imagepath imgpath path filename imagename imgname imagefile imagefilename "
    "file image img imageurl imageid imgid frame id name",
    "label": "classname labelname categoryname class label category classes labels celltype "
    "species objectclass objectname object tag type name classid categoryid labelid",
    "x1": "xmin minx x0 x1 left xtl xleft topleftx x",
    "y1": "ymin miny y0 y1 top ytl ytop toplefty y",
    "x2": "xmax maxx x2 x1 right xbr xright bottomrightx",
    "y2": "ymax maxy y2 y1 bottom ybr ybottom bottomrighty",
    "cx": "xcenter centerx xcentre centrex cx xc",
    "cy": "ycenter centery ycentre centrey cy yc",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "image_width": "imagewidth imgwidth width",
    "image_height": "imageheight imgheight height",
    "split": "split subset set",
    "ignored": "iscrowd difficult isgroupof",
}
_LAYOUTS = (("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h"))


@dataclass(frozen=True)
class _Header:
    row: int
    delimiter: str
    width: int
    columns: dict[str, int]
    layout: tuple[str, ...]
    bare_x: bool  # x, y, w, h: in pixels that is the corner, but in fractions often the centre


def read(folder: Folder) -> Labels | None:
    labels, tables = Labels(), {}
    for name in folder.with_suffix(".csv", ".tsv"):
        text = folder.required_text(name)
        try:
            if header := _find_header(name, text):
                tables[name] = _entries(folder, name, text, header, labels)
        except csv.Error as error:
            raise BoxwrightError(
                f"{name} is not valid CSV ({error}). Look for a stray quote."
            ) from None
    return attach_tables(folder, labels, tables)


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _find_header(name: str, text: str) -> _Header | None:
    for delimiter in _DELIMITERS:
        for index, row in enumerate(islice(_rows(text[:65536], delimiter), _HEADER_WITHIN)):
            titles = [re.sub(r"\((px|pixels)\)|[\W_]", "", cell.lower()) for cell in row]
            for layout in _LAYOUTS:
                columns = _columns(titles, layout)
                if columns.keys() >= {"image", *layout} and "x3" not in titles:  # or a polygon
                    _refuse_unclear_columns(name, titles, columns)
                    bare_x = "w" in layout and titles[columns[layout[0]]] == "x"
                    return _Header(index, delimiter, len(row), columns, layout, bare_x)
    return None


def _refuse_unclear_columns(name: str, titles: list[str], columns: dict[str, int]) -> None:
    used = [titles[column] for column in columns.values()]
    for title in used:
        if titles.count(title) > 1:
            raise BoxwrightError(f"{name} has two columns named {title}. Remove one.")
    spare = [title for title in titles if title and title not in used]
    if "label" not in columns and spare:
        raise BoxwrightError(
            f"{name} has no column named class or label. "
            f"Rename the one that holds the class ({', '.join(spare)}?), or add one."
        )


def _columns(titles: list[str], layout: tuple[str, ...]) -> dict[str, int]:
    """The column of each role that has one. No column serves twice."""
    free = {title: index for index, title in enumerate(titles)}
    columns = {}
    for role in (*layout, "image", "label", "image_width", "image_height", "split", "ignored"):
        prefixes = ("bbox", "box", "") if role in layout else ("",)
        names = (prefix + name for prefix in prefixes for name in _NAMES[role].split())
        if title := next((name for name in names if name in free), None):
            columns[role] = free.pop(title)
    return columns


def _entries(folder: Folder, name: str, text: str, header: _Header, labels: Labels) -> list[Entry]:
    entries: dict[str, Entry] = {}
    rows = _rows(text, header.delimiter)
    *_, titles = islice(rows, header.row + 1)
    for row in rows:
        cells = {role: row[i].strip() if i < len(row) else "" for role, i in header.columns.items()}
        if row == titles or not any(cells.values()):
            continue
        where, reference = f"{name}, line {rows.line_num}", cells["image"]
        boxes, error = [], None
        try:
            if any(cell.strip() for cell in row[header.width :]):
                raise ValueError("more cells than the header has; put quotes around commas")
            if cells.get("label") or any(cells[role] for role in header.layout):
                boxes.append(_box(cells, header.layout))
        except ValueError as reason:
            error = f"{where}: {reason}"
        if not boxes and not folder.has_image_named(reference):  # units, totals or a remark
            labels.findings.add(Fault.IDLE_ROW, where)
            continue
        if not reference:
            raise BoxwrightError(f"{where} names no image. Fill it in, or remove the row.")
        if reference not in entries:
            size = stated_size(cells.get("image_width"), cells.get("image_height"))
            split = split_in(cells.get("split", ""))
            entries[reference] = Entry(reference, name, [], split, stated_size=size)
        entries[reference].boxes += boxes
        entries[reference].error = entries[reference].error or error
    if header.bare_x and look_like_fractions(entries.values()):
        raise BoxwrightError(
            f"{name}: x and y may be a box's corner or its centre. "
            "Name the columns xmin and ymin, or x_center and y_center."
        )
    return list(entries.values())


def _box(cells: dict[str, str], layout: tuple[str, ...]) -> Box:
    x1, y1, x2, y2 = (number(cells[role]) for role in layout)
    if "cx" in layout:
        x1, y1 = x1 - x2 / 2, y1 - y2 / 2
    if "w" in layout:
        x2, y2 = x1 + x2, y1 + y2
    ignored = cells.get("ignored", "").lower() in ("1", "1.0", "true", "yes")
    label = class_name(cells.get("label", "object"))
    if _SPREADSHEET_ERROR.fullmatch(label):
        raise ValueError(f"the class is the spreadsheet error {label}")
    return Box(label, x1, y1, x2, y2, ignored)
