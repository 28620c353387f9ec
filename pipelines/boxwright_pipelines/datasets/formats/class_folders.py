"""A folder a class, for a classifier, with or without a folder a split above them."""

from collections.abc import Iterator
from posixpath import dirname

from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels, whole_image
from boxwright_pipelines.datasets.formats.split_names import split_in

# Folders that say what kind of file they hold, not what the pictures show.
_NOT_CLASSES = frozenset({"images", "imgs", "jpegimages", "labels", "annotations"})


def read(folder: Folder) -> Labels | None:
    labels = Labels(task="classify")
    for image, label, split in _sort(folder.images, None):
        if label:
            entry = Entry(image, dirname(image), whole_image(label), split, in_fractions=True)
            labels.entries.append(entry)
        else:
            labels.findings.add(Fault.NO_CLASS_FOLDER, image)
    classes = {entry.boxes[0].label.lower() for entry in labels.entries}
    return labels if classes and not classes & _NOT_CLASSES else None


def _sort(
    images: list[str], split: Split | None, depth: int = 0
) -> Iterator[tuple[str, str | None, Split | None]]:
    """Yield each image with its class and split. All share their first `depth` folders."""
    below: dict[str, list[str]] = {}
    for image in images:
        parts = image.split("/")
        if len(parts) == depth + 1:
            yield image, None, split
        else:
            below.setdefault(parts[depth], []).append(image)
    nested = {name for name, group in below.items() if any(i.count("/") > depth + 1 for i in group)}
    named = {name for name in below if split_in(name)}
    # `train` beside `bus` and `car` is a class. A split has classes in it, or splits beside it.
    mostly_splits = bool(named & nested) and 2 * len(named) >= len(nested)
    holds_splits = not split and (mostly_splits or named == below.keys())
    for name, group in below.items():
        if holds_splits and (name in named or name in nested):
            yield from _sort(group, split_in(name), depth + 1)
        elif holds_splits:
            yield from ((image, None, None) for image in group)
        elif len(below) == 1 and name in nested:  # an archive's outer folder
            yield from _sort(group, split, depth + 1)
        elif split and name.lower() in _NOT_CLASSES:  # a test split that is not labelled
            yield from ((image, None, split) for image in group)
        else:
            yield from ((image, name, split) for image in group)
