"""KITTI: one text file an image, a row an object, with the corners in columns 5 to 8."""

import re
from posixpath import basename, dirname, splitext

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.shapes import from_four
from boxwright_pipelines.datasets.formats.tables import read_sidecars

# The class, 14 numbers, and perhaps a score. Calibration files have a colon after the name.
_ROW = re.compile(r"^[ \t]*([^\W\d][^:\n]*?)((?:[ \t,;]+[-+]?[\d.][-+\d.eE]*){14,15})\s*$", re.M)


def read(folder: Folder) -> Labels | None:
    entries = [_entry(name, text) for name, text in folder.sidecar_texts(_ROW).items()]
    return read_sidecars(folder, entries, Labels())


def _entry(name: str, text: str | ValueError) -> Entry:
    # label_2 belongs to image_2; image_3 is the other camera's.
    camera = re.sub(r"^label(?=_\d$)", "image", basename(dirname(name)))
    stem = splitext(basename(name))[0]
    entry = Entry(f"{camera}/{stem}" if camera.startswith("image_") else stem, name, [])
    if isinstance(text, ValueError):
        entry.error = f"{name}: {text}"
        return entry
    for line_number, line in enumerate(text.splitlines(), 1):
        try:
            if row := _ROW.match(line):
                if row[1].lower() != "dontcare":
                    corners = re.split(r"[ \t,;]+", row[2])[4:8]
                    entry.boxes.append(from_four(row[1], corners, "xyxy"))
            elif line.strip():
                raise ValueError("a KITTI row is a class and 14 numbers")
        except ValueError as error:
            entry.error = f"{name}, line {line_number}: {error}"
    return entry
