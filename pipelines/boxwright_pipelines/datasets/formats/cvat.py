"""CVAT's own XML, for images or for the frames of a video."""

import math
from xml.etree.ElementTree import Element

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    add_shapes,
    add_tags,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import around, from_four, rotated
from boxwright_pipelines.datasets.formats.split_names import split_named
from boxwright_pipelines.datasets.formats.tables import read_tables


def read(folder: Folder) -> Labels | None:
    documents = {}
    names = [n for n in folder.with_suffix(".xml") if not folder.has_image_named(n[:-4])]
    for name in folder.mentioning(r"(?i)<annotations[\s>]", names):
        try:
            documents[name] = folder.xml(name)
        except ValueError as error:
            raise BoxwrightError(f"{name}: {error}.") from None
    return read_tables(folder, "CVAT XML", documents, _entries)


def _entries(name: str, root: Element, labels: Labels) -> list[Entry]:
    images = root.findall("image") + _frames(root)
    has_shapes = any(shape.tag != "tag" for image in images for shape in image)
    entries = []
    for image in images:
        size = stated_size(image.get("width"), image.get("height"))
        split = split_named(image.get("subset", ""))
        entry = Entry(image.attrib["name"], name, [], split, stated_size=size)
        if has_shapes:
            add_shapes(entry, (_box(shape) for shape in image if shape.tag != "tag"), labels)
        else:
            add_tags(entry, [tag.get("label") for tag in image])
        entries.append(entry)
    return entries


def _frames(root: Element) -> list[Element]:
    """A video's tracks as images, under the names that CVAT gives to the frames that it exports."""
    frames: dict[str, Element] = {}
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                name = f"frame_{int(shape.attrib['frame']):06}"
                shape.set("label", track.attrib["label"])
                frames.setdefault(name, Element("image", name=name)).append(shape)
    return list(frames.values())


def _box(shape: Element) -> Box | None:
    label, get = shape.get("label"), shape.get
    if shape.tag == "box":
        corners = [get(key) for key in ("xtl", "ytl", "xbr", "ybr")]
        return rotated(from_four(label, corners, "xyxy"), get("rotation"))
    if shape.tag == "polygon":
        return around(label, (point.split(",") for point in get("points", "").split(";")))
    if shape.tag == "mask":
        return from_four(label, [get(key) for key in ("left", "top", "width", "height")], "xywh")
    if shape.tag == "ellipse":
        rx, ry, angle = (
            number(get("rx")),
            number(get("ry")),
            math.radians(number(get("rotation", 0))),
        )
        cos, sin = math.cos(angle), math.sin(angle)
        size = 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos)
        return from_four(label, [get("cx"), get("cy"), *size], "cxcywh")
    return None
