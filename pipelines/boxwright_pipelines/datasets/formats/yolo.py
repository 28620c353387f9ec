"""YOLO: one text file an image, a row a box: `class x_centre y_centre width height`."""

import re
from functools import cache
from posixpath import basename, dirname, splitext

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import MAX_BOXES, Box, Entry, Labels, number
from boxwright_pipelines.datasets.formats.split_lists import apply_lists, find_lists
from boxwright_pipelines.datasets.formats.yolo_config import Config, Names, read_config

_ROW = re.compile(r"^[ \t]*\d[\d.eE+]*([ \t,;]+[-+.\d][-+.,\deE]*){4}", re.MULTILINE)
_SURELY_PIXELS = 2.0  # a box may overshoot the frame, but not by the frame's whole size


def read(folder: Folder) -> Labels | None:
    texts: dict[str, str | ValueError] = {}
    recognised = False
    for name in folder.with_suffix(".txt"):
        has_image = folder.has_image_named(splitext(name)[0])
        try:
            text = folder.text(name)
        except ValueError as error:
            if has_image:
                texts[name] = error
            continue
        has_rows = bool(_ROW.search(text, 0, 1000))
        if has_rows and not has_image:  # an orphan, or some other table of numbers
            has_rows = not _entry(name, text, Config()).error
        recognised |= has_rows
        if has_image or has_rows:
            texts[name] = text
    if not recognised:
        return None

    config = read_config(folder)
    names_for = cache(config.names_for)
    entries = [_entry(name, text, config) for name, text in texts.items()]
    labels = Labels()
    _refuse_counting_from_one(entries, config)
    for entry in entries:
        _name_classes(entry, names_for(dirname(entry.origin)))
    for names in dict.fromkeys(names_for(dirname(entry.origin)) for entry in entries):
        labels.notes.append(
            f"Class names: {names.file}" if names else "No file names the classes; ids stand in."
        )
        for index, label in names.by_id.items() if names else ():
            labels.ids.setdefault(label, index)
    folder.attach_sidecars(labels, entries)
    # What the configuration says comes last, and so overrules lists that it does not mention.
    others = {name: split for name, split in find_lists(folder).items() if name not in config.lists}
    apply_lists(folder, labels, others)
    labels.listed |= {image: split for image in folder.images if (split := config.split_of(image))}
    apply_lists(folder, labels, config.lists)
    return labels


def _entry(name: str, text: str | ValueError, config: Config) -> Entry:
    entry = Entry(splitext(basename(name))[0], name, [], in_fractions=True)
    if isinstance(text, ValueError):
        entry.error = f"{name}: {text}"
        return entry
    for line_number, line in enumerate(text.splitlines(), 1):
        if len(entry.boxes) > MAX_BOXES:
            break
        if cells := line.partition("#")[0].replace(";", " ").replace(", ", " ").split():
            try:
                entry.boxes.append(_box(cells[0].split(",") if len(cells) == 1 else cells, config))
            except ValueError as error:
                entry.error = f"{name}, line {line_number}: {error}"
                break
    return entry


def _box(cells: list[str], config: Config) -> Box:
    index, *values = map(number, cells)
    if index < 0 or not index.is_integer():
        raise ValueError(f"{cells[0]} is not a class id")
    if config.has_keypoints or len(values) == 5:  # a fifth value is a score or a track
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError("a row is `class x_centre y_centre width height`, or a polygon")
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
