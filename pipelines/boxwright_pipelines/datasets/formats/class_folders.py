"""A folder a class, for a classifier, with or without a folder a split above or below them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from posixpath import commonpath, dirname
from typing import NamedTuple

from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels, whole_image
from boxwright_pipelines.datasets.formats.split_lists import apply_lists, find_lists

# Folders that say what kind of file they hold, not what the images show.
_NOT_CLASSES = re.compile(r"images|imgs|jpegimages|labels|annotations", re.IGNORECASE)
_UNLABELLED = re.compile(r"unlabell?ed|unsorted|unannotated|to[-_ ]?label", re.IGNORECASE)


class _Place(NamedTuple):
    image: str
    folder: str  # the class's
    split: Split | None


def read(folder: Folder) -> Labels | None:
    places = _without_lone_folders(list(_sort(folder, folder.photos, None)))
    labels = Labels(task="classify")
    for image, class_folder, split in places:
        name = class_folder.rpartition("/")[2]
        if _NOT_CLASSES.fullmatch(name) and not split:
            return None
        if not _NOT_CLASSES.fullmatch(name) and not _UNLABELLED.fullmatch(name):
            split = folder.split_of(dirname(image), below=class_folder) or split
            labels.entries.append(Entry(image, class_folder, whole_image(name), split, True))
    if not labels.entries:
        return None
    apply_lists(folder, labels, find_lists(folder))
    return labels


def _sort(
    folder: Folder, images: list[str], split: Split | None, top: str = ""
) -> Iterator[_Place]:
    """The images that lie in class folders. All are under `top`."""
    if not images:
        return
    below: dict[str, list[str]] = defaultdict(list)
    depth = top.count("/") + 1 if top else 0
    for image in images:
        if len(parts := image.split("/", depth + 1)) > depth + 1:
            below["/".join(parts[:-1])].append(image)
    nested = {name for name, group in below.items() if any(dirname(i) != name for i in group)}
    named = {name for name in below if name in folder.splits}
    # `train` beside `bus` and `car` is a class. A split has classes in it, or splits beside it.
    mostly_splits = bool(named & nested) and 2 * len(named) >= len(nested)
    holds_splits = not split and (mostly_splits or named == below.keys())
    for name, group in below.items():
        if holds_splits:
            yield from _sort(folder, group, folder.splits.get(name), name)
        elif len(below) == 1 and name in nested:  # an archive's outer folders
            shared = dirname(commonpath(list(map(dirname, group))))
            inner = max(name, shared, key=len)
            yield from _sort(folder, group, folder.split_of(inner, below=top) or split, inner)
        else:
            yield from (_Place(image, name, split) for image in group)


def _without_lone_folders(places: list[_Place]) -> list[_Place]:
    """Keras wants unlabelled images in one subfolder, such as test/test. That is no class."""
    by_parent, parents_of = defaultdict(set), defaultdict(set)
    for class_folder in {place.folder for place in places}:
        parent, _, name = class_folder.rpartition("/")
        by_parent[parent].add(name)
        parents_of[name].add(parent)
    if all(len(names) == 1 for names in by_parent.values()):
        return places
    return [
        place
        for place in places
        if len(by_parent[dirname(place.folder)]) > 1
        or len(parents_of[place.folder.rpartition("/")[2]]) > 1
    ]
