"""Pascal VOC: one XML file an image."""

import math
from posixpath import basename, splitext
from xml.etree import ElementTree

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import from_four, rotated
from boxwright_pipelines.datasets.formats.tables import read_sidecars


def read(folder: Folder) -> Labels | None:
    names = folder.with_suffix(".xml")
    stems = {splitext(basename(name))[0] for name in names}
    entries = [entry for name in names if (entry := _read_file(folder, name, stems))]
    # CVAT and `boxwright label` list the images that are in no split under this name.
    unsplit = {name for name in folder.files if name.endswith("ImageSets/Main/default.txt")}
    return read_sidecars(folder, entries, Labels(used=unsplit))


def _read_file(folder: Folder, name: str, stems: set[str]) -> Entry | None:
    stem = splitext(basename(name))[0]
    entry = Entry(stem, name, [])
    try:
        root = folder.xml(name)
    except ValueError as error:
        entry.error = f"{name}: {error}"
        return entry if folder.has_image_named(stem) else None
    if root.tag != "annotation":
        return None

    # <filename> goes stale when files are renamed, so the XML file's own name comes first.
    stated = basename(root.findtext("filename", "").strip().replace("\\", "/"))
    stated_stem = splitext(stated)[0]
    if stated_stem == stem or (
        stated and stated_stem not in stems and not folder.has_image_named(stem)
    ):
        entry.image = stated if folder.has_image_named(stated) else stem
    if (size := root.find("size")) is not None:
        entry.stated_size = stated_size(size.findtext("width"), size.findtext("height"))
    try:
        entry.boxes = [_box(element) for element in root.iter("object")]
    except ValueError as error:
        entry.error = f"{name}: {error}"
    return entry


def _box(element: ElementTree.Element) -> Box:
    label = element.findtext("name")
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's, in radians
        box = from_four(label, [turned.findtext(tag) for tag in ("cx", "cy", "w", "h")], "cxcywh")
        box = rotated(box, math.degrees(number(turned.findtext("angle"))))
    elif (corners := element.find("bndbox")) is not None:  # its own: each <part> has one too
        values = [corners.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        degrees = element.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
        box = rotated(from_four(label, values, "xyxy"), degrees)
    else:
        raise ValueError("an <object> has no <bndbox>")
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true", "yes")
    return box._replace(ignored=True) if difficult else box
