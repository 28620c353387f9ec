"""YOLO: one text file an image, a row a box: `class x_centre y_centre width height`."""

import re
from functools import cache, partial
from posixpath import basename, dirname, splitext

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import MAX_BOXES, Box, Entry, Labels, number
from boxwright_pipelines.datasets.formats.split_lists import apply_lists, find_lists
from boxwright_pipelines.datasets.formats.yolo_config import Config, Names, read_config

_ROW = re.compile(r"^[ \t]*\d[\d.eE+]*([ \t,;]+[-+.\d][-+.,\deE]*){4}", re.MULTILINE)
_SURELY_PIXELS = 2.0  # a box may overshoot the frame, but not by the frame's whole size

Rows = dict[int, list[float]]  # by line number


def read(folder: Folder) -> Labels | None:
    texts = folder.sidecar_texts(_ROW)
    if not texts:
        return None
    config = read_config(folder)
    names_for = cache(config.names_for)
    rows = {name: _rows(name, text) for name, text in texts.items()}
    # A text file without an image is an orphan only if it is sound; else it is some other table.
    entries = [
        entry
        for entry in _entries(rows, config)
        if not entry.error or folder.has_image_named(entry.image)
    ]
    broken = [entry.error for entry in entries if entry.error]
    if 2 * len(broken) > sum(bool(entry.boxes or entry.error) for entry in entries):
        raise BoxwrightError(
            f"{broken[0]}.\nThe same holds for {len(broken):,} of {len(entries):,} files, so this "
            "format is not read. Export the labels as YOLO, VOC, COCO or CSV."
        )
    labels = Labels(used=config.files)
    _refuse_counting_from_one(entries, config)
    for entry in entries:
        _name_classes(entry, names_for(dirname(entry.origin)))
    for names in dict.fromkeys(names_for(dirname(entry.origin)) for entry in entries):
        labels.notes.append(
            f"Class names: {names.file}" if names else "No file names the classes; ids stand in."
        )
        for index, label in names.by_id.items() if names else ():
            labels.ids.setdefault(label, index)
    for example in config.respelled:
        labels.findings.add(Fault.RESPELLED, example)
    folder.attach_sidecars(labels, entries)
    # What the configuration says comes last, and so overrules lists that it does not mention.
    others = {name: split for name, split in find_lists(folder).items() if name not in config.lists}
    apply_lists(folder, labels, others)
    labels.listed |= {image: split for image in folder.images if (split := config.split_of(image))}
    apply_lists(folder, labels, config.lists)
    return labels


def _rows(name: str, text: str | ValueError) -> Rows | str:
    """A file's numbers, or why it has none."""
    if isinstance(text, ValueError):
        return f"{name}: {text}"
    rows: Rows = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = line.partition("#")[0].replace(";", " ").replace(", ", " ").split()
        if cells and len(rows) <= MAX_BOXES:
            try:
                rows[line_number] = list(
                    map(number, cells[0].split(",") if len(cells) == 1 else cells)
                )
            except ValueError as error:
                return f"{name}, line {line_number}: {error}"
    return rows


def _entries(files: dict[str, Rows | str], config: Config) -> list[Entry]:
    every_row = [row for rows in files.values() if isinstance(rows, dict) for row in rows.values()]
    has_keypoints = config.has_keypoints or _look_like_keypoints(every_row)
    has_scores = all(0 < row[5] <= 1 for row in every_row if len(row) == 6)
    entries = []
    for name, rows in files.items():
        entries.append(entry := Entry(splitext(basename(name))[0], name, [], in_fractions=True))
        if isinstance(rows, str):
            entry.error = rows
            continue
        for line_number, row in rows.items():
            try:
                entry.boxes.append(_box(row[:5] if has_keypoints else row, has_scores))
            except ValueError as error:
                entry.error = f"{name}, line {line_number}: {error}"
                break
    return entries


def _look_like_keypoints(rows: list[list[float]]) -> bool:
    """Whether long rows are a box and its keypoints rather than polygons, without `kpt_shape`."""
    rows = [row[1:] for row in rows if len(row) > 6][:1000]
    if len({len(row) for row in rows}) != 1 or max(max(row[:4]) for row in rows) > _SURELY_PIXELS:
        return False
    extra = len(rows[0]) - 4
    if extra % 3 == 0 and all(flag in (0, 1, 2) for row in rows for flag in row[6::3]):
        return True

    def inside(row: list[float], x: float, y: float) -> bool:
        return x == y == 0 or (abs(x - row[0]) <= 0.6 * row[2] and abs(y - row[1]) <= 0.6 * row[3])

    # A polygon's second corner is as near to the first as the others are. A size is not.
    apart = sum(not inside(row, row[2], row[3]) for row in rows) > len(rows) / 3
    return apart and any(
        sum(all(map(partial(inside, row), row[4::step], row[5::step])) for row in rows)
        > 0.9 * len(rows)
        for step in (2, 3)
        if extra % step == 0
    )


def _box(row: list[float], has_scores: bool) -> Box:
    index, *values = row
    if index < 0 or not index.is_integer():
        raise ValueError(f"{index:g} is not a class id")
    if len(values) == 5:
        if not has_scores:
            raise ValueError("a sixth value that is no score may be the angle of a rotated box")
        values.pop()
    if len(values) < 4 or len(values) % 2:
        raise ValueError("not YOLO's `class x_centre y_centre width height`, nor a polygon")
    if max(values) > _SURELY_PIXELS:
        raise ValueError(
            f"{max(values):g} looks like pixels; YOLO takes fractions of the image's size"
        )
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Box(str(int(index)), min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = values
    return Box(str(int(index)), x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _refuse_counting_from_one(entries: list[Entry], config: Config) -> None:
    """Leaving out only the ids past the end would train every other class under a wrong name."""
    if any(box.label == "0" for entry in entries for box in entry.boxes):
        return
    for entry in entries:
        names = config.names_for(dirname(entry.origin))
        if names and 0 in names.by_id:
            past_the_end = str(max(names.by_id) + 1)
            if any(box.label == past_the_end for box in entry.boxes):
                raise BoxwrightError(
                    f"{entry.origin} has class id {past_the_end}, past the end of {names.file}, "
                    "and no file has id 0. If the ids count from 1, put a spare name first."
                )


def _name_classes(entry: Entry, names: Names | None) -> None:
    if names and not entry.error:
        try:
            entry.boxes = [Box(names.by_id[int(box.label)], *box[1:]) for box in entry.boxes]
        except KeyError as error:
            entry.error = f"{entry.origin}: class id {error} has no name in {names.file}"
