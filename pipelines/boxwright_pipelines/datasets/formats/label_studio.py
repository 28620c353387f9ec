"""Label Studio's JSON and JSON-MIN. Its CSV holds the same regions in a cell."""

import re
from typing import Any
from urllib.parse import unquote

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Box,
    Entry,
    Labels,
    add_shapes,
    add_tags,
    stated_size,
)
from boxwright_pipelines.datasets.formats.shapes import around, from_four, rotated
from boxwright_pipelines.datasets.formats.tables import read_tables

_MARKER = r'"(\w+labels|choices|annotation_id|model_version|original_width)"'
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


def read(folder: Folder) -> Labels | None:
    def entries_of(name: str, tasks: Any, labels: Labels) -> list[Entry]:
        tasks = tasks if isinstance(tasks, list) else [tasks]
        if not all(isinstance(task, dict) for task in tasks):
            return []
        # An export holds the pre-labels of tasks that nobody has done yet. Those are no labels.
        key = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
        done = [(task, regions) for task in tasks if (regions := _regions(task, key)) is not None]
        if done and key == "predictions" and "data" in done[0][0]:
            labels.notes.append(f"{name} holds only predictions: a model made these labels.")
        has_shapes = any(_is_shape(region) for _, regions in done for region in regions)
        entries = []
        for task, regions in done:
            if image := _image(folder, task.get("data", task)):
                entries.append(Entry(image, name, []))
                if has_shapes:
                    add_regions(entries[-1], regions, labels)
                else:
                    add_tags(entries[-1], [c for r in regions for c in r.get("choices", ())])
        return entries

    return read_tables(folder, "Label Studio JSON", folder.json_files(_MARKER), entries_of)


def file_of(folder: Folder, address: str) -> str:
    """The file behind an upload's, a local file's or a bucket's address."""
    path = unquote(re.sub(r"\?(?!d=).*", "", address).replace("?d=", ""))
    return path if folder.has_image_named(path) else _UPLOAD_PREFIX.sub("", path)


def add_regions(entry: Entry, regions: list[dict[str, Any]], labels: Labels) -> None:
    """Regions are in percent of the image's width and height."""
    shapes = [region for region in regions if _is_shape(region)]
    add_shapes(entry, map(_box, shapes), labels)
    entry.in_fractions = True


def _image(folder: Folder, data: dict[str, Any]) -> str | None:
    named = (file_of(folder, value) for value in data.values() if isinstance(value, str))
    found = next((path for path in named if "." in path and folder.has_image_named(path)), None)
    return found or data.get("image")


def _regions(task: dict[str, Any], key: str) -> list[dict[str, Any]] | None:
    """A task's regions, flat as in JSON-MIN. None if it was skipped or has not been done."""
    if "data" not in task:
        if "annotation_id" not in task:
            return None
        lists = [value for value in task.values() if isinstance(value, list)]
        chosen = [{"choices": [task["choice"]]}] if isinstance(task.get("choice"), str) else []
        return [
            region for regions in lists for region in regions if isinstance(region, dict)
        ] + chosen
    done = [item for item in task.get(key) or () if not item.get("was_cancelled")]
    if not done:
        return None
    best = max(
        reversed(done),
        key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""),
    )
    regions: dict[
        object, dict[str, Any]
    ] = {}  # a shape and its labels may be two results of one id
    for index, result in enumerate(best["result"]):
        regions.setdefault(result.get("id", index), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _is_shape(region: dict[str, Any]) -> bool:
    return bool(region.keys() & {"x", "points", "rle", "vertices"})


def _box(region: dict[str, Any]) -> Box | None:
    names = next((value for key, value in region.items() if key.endswith("labels")), None)
    if names and len(names) > 1:
        raise ValueError(f"a region has several classes ({', '.join(names)})")
    label = names[0] if names else None
    width, height = stated_size(region.get("original_width"), region.get("original_height")) or (
        1,
        1,
    )
    if region.get("image_rotation") or (region.get("rotation") and width == 1):
        raise ValueError("the image was turned in Label Studio, or its size is not stated")
    if "points" in region:
        box = around(label, region["points"])
    elif "height" in region:
        box = from_four(label, [region[key] for key in ("x", "y", "width", "height")], "xywh")
    else:
        return None
    # A rectangle turns about its first corner, and in pixels, which are square.
    box = box.scale(width, height)
    box = rotated(box, region.get("rotation"), (box.x1, box.y1))
    return box.scale(0.01 / width, 0.01 / height)
