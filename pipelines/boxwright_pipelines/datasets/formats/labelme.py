"""LabelMe and X-AnyLabeling: one JSON file an image."""

import math
from posixpath import basename, splitext
from typing import Any

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    add_shapes,
    number,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import around, from_four
from boxwright_pipelines.datasets.formats.tables import read_sidecars


def read(folder: Folder) -> Labels | None:
    labels, entries = Labels(), []
    for name in folder.mentioning(r'"shapes"\s*:', folder.with_suffix(".json")):
        entry = Entry(splitext(basename(name))[0], name, [])
        try:
            document = folder.json(name)
            if not isinstance(document, dict) or "shapes" not in document:
                continue
            # imagePath goes stale when files are renamed, so the file's own name comes first.
            if not folder.has_image_named(entry.image):
                entry.image = document.get("imagePath") or entry.image
            entry.stated_size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
            add_shapes(entry, map(_box, document["shapes"]), labels)
        except (ValueError, TypeError) as error:
            entry.error = f"{name}: {error}"
        entries.append(entry)
    return read_sidecars(folder, entries, labels)


def _box(shape: dict[str, Any]) -> Box | None:
    kind = str(shape.get("shape_type") or "polygon").strip().lower()
    if kind == "circle":
        centre, edge = ([number(value) for value in point] for point in shape["points"])
        box = from_four(shape["label"], [*centre, *[2 * math.dist(centre, edge)] * 2], "cxcywh")
    elif kind in ("rectangle", "polygon", "rotation", "oriented_rectangle", "mask"):
        box = around(shape["label"], shape["points"])
    elif kind in ("point", "points", "line", "linestrip"):
        return None
    else:
        raise ValueError(f"the shape_type {kind} is not known")
    return box._replace(ignored=shape.get("difficult") is True)
