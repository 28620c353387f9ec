"""What COCO and CSV share: files that each label many images, and may be named after a split."""

from collections.abc import Mapping
from posixpath import dirname

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.split_names import split_in


def attach_tables(
    folder: Folder, labels: Labels, tables: Mapping[str, list[Entry]]
) -> Labels | None:
    """Add each file's entries to `labels`."""
    if not tables:
        return None
    labels.files = sorted(tables)
    covered: dict[str, list[Entry]] = {}
    for name, entries in tables.items():
        start = len(labels.entries)
        folder.attach(labels, entries, name)
        covered[name] = labels.entries[start:]
    total = len({entry.image for entry in labels.entries})
    for name, entries in covered.items():
        # A file that holds every image is no split, whatever it is called.
        named = split_in(name) if len(entries) < total else None
        for entry in entries:
            entry.split = entry.split or named or split_in(dirname(entry.image))
    return labels
