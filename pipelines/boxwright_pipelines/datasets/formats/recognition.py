"""Tells which format a source is in, and what to do when it holds labels in several."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from posixpath import dirname, splitext

import numpy as np

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import Format
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import corners_in_pixels
from boxwright_pipelines.datasets.formats import (
    cifar,
    class_folders,
    coco,
    csv,
    recordio,
    voc,
    yolo,
)
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import (
    Entry,
    Labels,
    look_like_fractions,
    merge_copies,
)

# Where copies cover the same images the earlier format is used: it says more about each box.
_READERS: dict[str, Callable[[Folder], Labels | None]] = {
    "voc": voc.read,
    "coco": coco.read,
    "yolo": yolo.read,
    "csv": csv.read,
    "recordio": recordio.read,
    "cifar": cifar.read,
    "folders": class_folders.read,
}
_STALE_SHARE = 0.05  # a copy that differs on more images than this is a rival, not a copy
_ROUNDING = 2.0  # pixels; converters round, and some count from 1
_SIGNS_OF_BOXES = re.compile(
    rb'\bxtl=|"(bbox|box2d|coordinates|points|rectanglelabels|regions|xmin)"'
    rb"|\.(jpe?g|png)([\s,;]+[\d.]+){4}",
    re.IGNORECASE,
)


def read_labels(folder: Folder, wanted: Format) -> dict[str, Labels]:
    """The source's labels by format. The one to use comes first; the rest are copies of it."""
    found: dict[str, Labels] = {}
    errors: list[BoxwrightError] = []
    for name, reader in _READERS.items():
        if wanted not in ("auto", name):
            continue
        if wanted == "auto" and name == "folders" and (found or errors or _foreign_labels(folder)):
            break
        try:
            labels = reader(folder)
        except BoxwrightError as error:
            errors.append(error)
            continue
        if labels:
            merge_copies(labels)
            _detect_fractions(labels)
            found[name] = labels
    if not found:
        raise errors[0] if errors else _nothing_found(folder, wanted)
    # Records that hold their own images come last, unless the loose labels are of no use.
    ranked = sorted(
        found.items(),
        key=lambda item: (not _usable(item[1]), bool(item[1].read), -_usable(item[1])),
    )
    best = ranked[0][1]
    if errors and len(best.entries) < (1 - _STALE_SHARE) * len(folder.photos()):
        raise errors[0]
    best.notes += [f"Not used: {error}" for error in errors]
    return dict(ranked)


def reconcile(found: Mapping[str, Labels], images: Mapping[str, ImageFacts]) -> None:
    """Check the other formats against the first, which takes their splits if it has none."""
    (chosen, labels), *others = found.items()
    ours = {entry.image: entry for entry in labels.entries if not entry.error}
    for name, other in others:
        theirs = [entry for entry in other.entries if not entry.error]
        if not theirs:
            continue
        if other.read:  # its images have no names to compare by
            labels.notes.append(f"Not used: {name_files(other)}; data.format={name} reads that.")
            continue
        differing = [
            entry
            for entry in theirs
            if entry.image not in ours
            or (entry.image in images and not _agree(ours[entry.image], entry, images[entry.image]))
        ]
        if len(differing) > _STALE_SHARE * len(ours):
            raise BoxwrightError(
                f"The {chosen} labels ({name_files(labels)}) and the {name} labels "
                f"({name_files(other)}) differ on {len(differing):,} images, such as "
                f"{differing[0].image}.\nSet data.format to {chosen} or {name}."
            )
        for entry in differing:
            labels.findings.add(Fault.STALE_COPY, f"{entry.image} ({entry.origin})")
        note = f"The {name} labels ({name_files(other)}) are a copy and were not counted again"
        if not _has_splits(labels) and _has_splits(other):
            note += "; the splits come from them"
            for entry in theirs:
                if entry.image in ours:
                    ours[entry.image].split = entry.split
        labels.notes.append(f"{note}.")


def name_files(labels: Labels) -> str:
    """The files that labels came from, in a few words."""
    files = labels.files or sorted({entry.origin for entry in labels.entries})
    if len(files) <= (4 if labels.files else 1) or labels.read:
        return ", ".join(files)
    patterns = sorted({f"{dirname(file) or '.'}/*{splitext(file)[1]}" for file in files})
    return ", ".join(patterns[:3]) + (", ..." if len(patterns) > 3 else "")


def _usable(labels: Labels) -> int:
    return sum(not entry.error for entry in labels.entries)


def _has_splits(labels: Labels) -> bool:
    return len({entry.split for entry in labels.entries}) > 1


def _detect_fractions(labels: Labels) -> None:
    in_pixels = [entry for entry in labels.entries if not entry.in_fractions]
    if look_like_fractions(in_pixels):
        labels.notes.append("All coordinates are about 0 to 1, so they were read as fractions.")
        for entry in in_pixels:
            entry.in_fractions = True


def _agree(ours: Entry, theirs: Entry, image: ImageFacts) -> bool:
    """Whether each has the other's boxes, apart from those that converters drop."""
    frame = [image.width, image.height] * 2
    first, second = (corners_in_pixels(entry, image).clip(0, frame) for entry in (ours, theirs))
    if len(first) * len(second) > 1_000_000:
        return len(first) == len(second)
    same = (np.abs(first[:, None] - second[None]) <= _ROUNDING).all(axis=2)
    for i, j in zip(*same.nonzero(), strict=True):
        names = ours.boxes[i].label.casefold(), theirs.boxes[j].label.casefold()
        same[i, j] = names[0] == names[1] or names[0].isdecimal() != names[1].isdecimal()
    return all(
        matched or box.ignored or min(x2 - x1, y2 - y1) <= 0
        for entry, corners, axis in ((ours, first, 1), (theirs, second, 0))
        for box, (x1, y1, x2, y2), matched in zip(entry.boxes, corners, same.any(axis), strict=True)
    )


def _foreign_labels(folder: Folder) -> str | None:
    """A file of boxes in a format that is not read. Its images must not pass for class folders."""
    files = folder.with_suffix(".json", ".xml", ".csv", ".tsv", ".txt")
    sidecars = [name for name in files if folder.has_image_named(splitext(name)[0])]
    if len(sidecars) > len(folder.images) / 2:
        return sidecars[0]
    for name in files:
        with suppress(ValueError):
            if _SIGNS_OF_BOXES.search(folder.read(name), 0, 65536):
                return name
    return None


def _nothing_found(folder: Folder, wanted: Format) -> BoxwrightError:
    if not folder.images and wanted not in ("recordio", "cifar"):
        archives = folder.with_suffix(".zip", ".tar", ".gz", ".tgz")
        hint = f" To read {archives[0]}, give it as the source." if archives else ""
        return BoxwrightError(
            "The source holds no images (JPEG, PNG, WebP, TIFF or BMP)."
            + (hint or " Give the folder that holds both the images and their labels.")
        )
    if wanted != "auto":
        return BoxwrightError(f"The source holds no {wanted} labels. Set data.format to auto.")
    foreign = _foreign_labels(folder)
    other_way = " If the folders are the classes, set data.format to folders." if foreign else ""
    if tables := folder.with_suffix(".csv", ".tsv"):
        return BoxwrightError(
            f"{tables[0]} has no header row that names an image and a box.\n"
            f"Name the columns filename, class, xmin, ymin, xmax and ymax.{other_way}"
        )
    seen = f" ({foreign} is none of these)" if foreign else ""
    return BoxwrightError(
        f"The source has images but no labels as VOC, COCO, YOLO, CSV or a folder a class{seen}.\n"
        f"Export them as one of those, in the folder with the images.{other_way}"
    )
