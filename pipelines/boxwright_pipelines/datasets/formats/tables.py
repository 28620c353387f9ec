"""Joins what a reader found to the images and their splits: a file an image, or one for many."""

from collections.abc import Callable, Mapping
from posixpath import dirname
from typing import Any

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.split_lists import apply_lists, find_lists
from boxwright_pipelines.datasets.formats.split_names import find_splits


def read_sidecars(folder: Folder, entries: list[Entry], labels: Labels) -> Labels | None:
    if not entries:
        return None
    folder.attach_sidecars(labels, entries)
    apply_lists(folder, labels, find_lists(folder))
    return labels


def read_tables(
    folder: Folder,
    title: str,
    documents: Mapping[str, Any],
    entries_of: Callable[[str, Any, Labels], list[Entry]],
) -> Labels | None:
    """The labels in parsed files, by name. `entries_of` gives none for a file of another kind."""
    labels, tables = Labels(), {}
    for name, document in documents.items():
        try:
            if entries := entries_of(name, document, labels):
                tables[name] = entries
        except KeyError as error:
            raise BoxwrightError(f"{name} lacks {error}, which {title} needs.") from None
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise BoxwrightError(f"{name} is not laid out as {title}: {error}.") from None
    if not tables:
        return None
    # Beside boxes, a label for the whole image is a remark on it.
    if all(entry.whole_image or not entry.boxes for table in tables.values() for entry in table):
        labels.task = "classify" if any(e.boxes for t in tables.values() for e in t) else "detect"
    else:
        tables = {n: t for n, t in tables.items() if not any(entry.whole_image for entry in t)}
    _attach(folder, labels, tables)
    apply_lists(folder, labels, find_lists(folder))
    return labels


def _attach(folder: Folder, labels: Labels, tables: Mapping[str, list[Entry]]) -> None:
    labels.files = sorted(tables)
    covered: dict[str, list[Entry]] = {}
    for name, entries in tables.items():
        start = len(labels.entries)
        folder.attach(labels, entries, name)
        covered[name] = labels.entries[start:]
    total = len({entry.image for entry in labels.entries})
    own_names = find_splits(tables)
    for name, entries in covered.items():
        # A file that holds every image is no split, whatever it is called.
        named = own_names.get(name) or folder.split_of(name) if len(entries) < total else None
        for entry in entries:
            entry.split = entry.split or named or folder.split_of(dirname(entry.image))
    if labels.task == "classify":
        labels.entries = [entry for entry in labels.entries if entry.boxes or entry.error]
