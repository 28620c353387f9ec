"""Create ML: a JSON list of images, with boxes by their centre and size."""

from typing import Any

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Box, Entry, Labels, add_shapes
from boxwright_pipelines.datasets.formats.shapes import from_four
from boxwright_pipelines.datasets.formats.tables import read_tables


def read(folder: Folder) -> Labels | None:
    # labelImg writes a file an image, and those of images without objects have no coordinates.
    marker = r'"coordinates"\s*:\s*\{|"verified"\s*:\s*\w+,\s*"annotations"'
    return read_tables(folder, "Create ML JSON", folder.json_files(marker), _entries)


def _entries(name: str, images: Any, labels: Labels) -> list[Entry]:
    entries = []
    for image in images if isinstance(images, list) else ():
        if reference := image.get("image") or image.get("imagefilename"):
            entries.append(Entry(reference, name, []))
            shapes = image["annotation"] if "annotation" in image else image["annotations"]
            add_shapes(entries[-1], map(_box, shapes), labels)
    return entries


def _box(annotation: dict[str, Any]) -> Box:
    values = [annotation["coordinates"][key] for key in ("x", "y", "width", "height")]
    return from_four(annotation["label"], values, "cxcywh")
