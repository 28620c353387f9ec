"""Finds a table's delimiter, its header, and the column that holds each part of a label."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from posixpath import splitext
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright.images import IMAGE_SUFFIXES
from boxwright_pipelines.config.data import BoxFormat

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30  # rows
_CLASS = (
    "classname labelname categoryname class label category classes labels choice species "
    "target classid categoryid labelid"
)
# Likeliest first, in lower case without punctuation. A bbox or box prefix is allowed.
_NAMES = {
    "image": "filepath imagepath imgpath path filename imagename imgname imagefile imagefilename "
    "file image img imageurl imageid imgid frame id name",
    "class": _CLASS,  # of a whole image, where `type` or `name` may be any remark on it
    "label": _CLASS.replace("target", "celltype objectclass objectname object tag type name")
    + " target",
    "x1": "xmin minx x0 x1 left xtl xleft topleftx x",
    "y1": "ymin miny y0 y1 top ytl ytop toplefty y",
    "x2": "xmax maxx x2 x1 right xbr xright bottomrightx",
    "y2": "ymax maxy y2 y1 bottom ybr ybottom bottomrighty",
    "cx": "xcenter centerx xcentre centrex cx xc",
    "cy": "ycenter centery ycentre centrey cy yc",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "box": "bbox box boundingbox bboxes boxes bounds geometry coordinates coords xywh xyxy",
    "image_width": "imagewidth imgwidth width",
    "image_height": "imageheight imgheight height",
    "split": "split subset set",
    "ignored": "iscrowd difficult isgroupof",
    "angle": "angle rotation theta",
}
_LAYOUTS: dict[tuple[str, ...], BoxFormat] = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x1", "y1", "w", "h"): "xywh",
    ("box",): "xywh",
}
_OPTIONAL = ("label", "image_width", "image_height", "split", "ignored", "angle")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
# An object in a cell, or four numbers in a row, in one cell or in four, that are not all flags.
_SHAPE = re.compile(
    r"\{|(?<![^|\s\[(])(?!([01]([.,]0*)?(\||$)){4})([\d.]+[|\s,;()\[\]]+){3}[\d.]+(?![\w:/-])"
)
_REGIONS = re.compile(r'\[\s*\{.*"(\w+labels|original_width)"', re.DOTALL)


@dataclass
class Table:
    columns: dict[str, int]  # by role
    box: tuple[str, ...] = ()  # the roles that hold the box; none in a classifier's table
    layout: BoxFormat = "xyxy"
    one_hot: dict[int, str] = field(default_factory=dict)  # the class that each column stands for
    bare_x: bool = False  # x, y, w, h: in pixels that is the corner, in fractions often the centre
    sure: bool = True  # False if nothing but its place says that a column holds classes
    titles: list[str] = field(default_factory=list)
    width: int = 0
    delimiter: str = ","
    first_row: int = 0


def rows_of(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def find_table(
    name: str, text: str, is_image: Callable[[str], bool], stated: BoxFormat | None
) -> Table | None:
    """How to read the text as labels, if it holds any. `stated` is `data.box_format`."""
    tables = [table for d in DELIMITERS if (table := _table(name, text, d, is_image, stated))]
    return max(tables, key=lambda table: (bool(table.box), table.sure, table.width), default=None)


def _table(
    name: str, text: str, delimiter: str, is_image: Callable[[str], bool], stated: BoxFormat | None
) -> Table | None:
    rows = list(islice(rows_of(text[:131_000], delimiter), _HEADER_WITHIN + 200))
    filled = [i for i, row in enumerate(rows) if sum(bool(cell.strip()) for cell in row) > 1]
    titles = {i: [re.sub(r"\((px|pixels)\)|[\W_]", "", c.lower()) for c in rows[i]] for i in filled}

    def placed(table: Table, index: int, is_header: bool = True) -> Table:
        table.titles, table.width = rows[index] if is_header else [], len(rows[index])
        table.delimiter, table.first_row = delimiter, index + is_header
        return table

    for index in filled[:_HEADER_WITHIN]:
        below = rows[index + 1 :]
        if table := _label_studio(titles[index], below) or _boxes(name, titles[index], stated):
            return placed(table, index)
    # A classifier's header is the likeliest row above the first that names an image.
    first = next((i for i in filled if any(map(is_image, rows[i]))), None)
    if first is None:
        return None
    above = [i for i in filled if i < first and len(rows[i]) >= len(rows[first])]
    known = {i: len(_columns(titles[i], ("image", "class"))) for i in above}
    index = max(
        above, key=lambda i: (known[i], sum(map(str.isidentifier, titles[i])), i), default=first
    )
    if table := _without_header(rows[index], stated):
        start = min(i for i, row in enumerate(rows) if i == index or (row and is_image(row[0])))
        if index == first or splitext(rows[index][0])[1].lower() in IMAGE_SUFFIXES:
            return replace(placed(table, index, is_header=False), first_row=start)
    below = [row for row in rows[first:] if len(row) >= len(rows[index])]
    table = _classes(rows[index], titles[index], below, is_image) if above else None
    return table and placed(table, index)


def _columns(
    titles: list[str], roles: tuple[str, ...], box: tuple[str, ...] = ()
) -> dict[str, int]:
    """The column of each role that has one. No column serves twice."""
    free = {title: index for index, title in enumerate(titles)}
    columns = {}
    for role in (*box, *roles):
        prefixes = ("bbox", "box", "") if role in box else ("",)
        names = (prefix + name for prefix in prefixes for name in _NAMES[role].split())
        if title := next((name for name in names if name in free), None):
            columns[role] = free.pop(title)
    return columns


def _label_studio(titles: list[str], below: list[list[str]]) -> Table | None:
    columns = _columns(titles, ("image",))
    regions = (i for row in below for i, cell in enumerate(row) if _REGIONS.match(cell))
    if columns and (column := next(regions, None)) is not None:
        return Table(columns | {"regions": column} | _annotation_id(titles), ("regions",))
    return None


def _annotation_id(titles: list[str]) -> dict[str, int]:
    return {"annotation": titles.index("annotationid")} if "annotationid" in titles else {}


def _boxes(name: str, titles: list[str], stated: BoxFormat | None) -> Table | None:
    for box, layout in _LAYOUTS.items():
        columns = _columns(titles, ("image", *_OPTIONAL), box)
        if not columns.keys() >= {"image", *box} or "x3" in titles:  # or a polygon
            continue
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
        first = titles[columns[box[0]]]
        if first.endswith("xyxy") or first == "bounds":
            layout = "xyxy"
        is_open = first == "x" or len(box) == 1
        bare_x = is_open and layout == "xywh" and not stated and not first.endswith("xywh")
        return Table(columns, box, stated or layout if is_open else layout, bare_x=bare_x)
    return None


def _classes(
    row: list[str], titles: list[str], below: list[list[str]], is_image: Callable[[str], bool]
) -> Table | None:
    """A column of classes, or a column a class."""
    hits = [sum(is_image(cells[i]) for cells in below) for i in range(len(row))]
    named = [title if hits[i] else "" for i, title in enumerate(titles)]
    if not any(hits):
        return None
    image = _columns(named, ("image",)).get("image", hits.index(max(hits)))
    rows = [cells for cells in below if is_image(cells[image])]
    columns = {"image": image} | _columns(titles, ("split",))
    others = [i for i, title in enumerate(titles) if title and i not in columns.values()]
    if _holds_shapes(titles, [[cells[i] for i in others] for cells in rows]):
        return None
    flags = [i for i in others if all(re.fullmatch(r"[01]([.,]0*)?", r[i].strip()) for r in rows)]
    if label := _columns([t if i in others else "" for i, t in enumerate(titles)], ("class",)):
        return Table(columns | {"label": label["class"]})
    if len(flags) > 1:
        return Table(columns, one_hot={i: row[i] for i in flags}, sure=flags == others)
    return Table(columns | {"label": others[0]}, sure=False) if len(others) == 1 else None


def _holds_shapes(titles: list[str], rows: list[list[str]]) -> bool:
    """Boxes under names that we do not know must not pass for a class an image."""
    axes = {title[0] for title in titles if re.fullmatch(r"[xy]\d?|[xy](min|max|pos)\w*", title)}
    lines = ("|".join(cell.strip() for cell in cells) for cells in rows)
    return len(axes) == 2 or any(map(_SHAPE.search, lines))


def _without_header(row: list[str], stated: BoxFormat | None) -> Table | None:
    """An image, and a class before or after four numbers. TensorFlow's has the size first."""
    shape = "".join(
        "n" if _NUMBER.fullmatch(cell.strip()) else "t" if cell else "-" for cell in row
    )
    corners = ("x1", "y1", "x2", "y2")
    roles = {
        "tnnnnt": (*corners, "label"),
        "ttnnnn": ("label", *corners),
        "tnntnnnn": ("image_width", "image_height", "label", *corners),
        "tnnnn": corners,
        "tt": ("label",),
        "tn": ("label",),
    }.get(shape.rstrip("-"))
    if not roles:
        return None
    columns = {role: index for index, role in enumerate(("image", *roles))}
    return (
        Table(columns, corners, stated or "xyxy") if "x1" in roles else Table(columns, sure=False)
    )
