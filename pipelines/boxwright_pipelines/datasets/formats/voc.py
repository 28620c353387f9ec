"""Pascal VOC: one XML file an image."""

from posixpath import basename, splitext
from xml.etree import ElementTree

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    class_name,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.split_lists import apply_lists, find_lists


def read(folder: Folder) -> Labels | None:
    names = folder.with_suffix(".xml")
    stems = {splitext(basename(name))[0] for name in names}
    entries = [entry for name in names if (entry := _read_file(folder, name, stems))]
    if not entries:
        return None
    labels = Labels()
    folder.attach_sidecars(labels, entries)
    apply_lists(folder, labels, find_lists(folder))
    return labels


def _read_file(folder: Folder, name: str, stems: set[str]) -> Entry | None:
    stem = splitext(basename(name))[0]
    entry = Entry(stem, name, [])
    try:
        root = ElementTree.fromstring(folder.read(name).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        entry.error = f"{name}: not valid XML ({error})"
        return entry if folder.has_image_named(stem) else None
    for element in root.iter():  # or an <Object> would make its image background
        element.tag = element.tag.rpartition("}")[2].lower()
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
    corners = element.find("bndbox")  # the object's own: each <part> has one too
    if corners is None:
        raise ValueError("an <object> has no <bndbox>")
    x1, y1, x2, y2 = (number(corners.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true", "yes")
    return Box(class_name(element.findtext("name")), x1, y1, x2, y2, difficult)
