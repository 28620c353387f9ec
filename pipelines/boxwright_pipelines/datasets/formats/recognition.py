"""Tells which format a source is in, and what to do when it holds labels in several."""

import re
from collections.abc import Callable, Mapping
from posixpath import dirname, splitext

import numpy as np

from boxwright.errors import BoxwrightError
from boxwright.progress import first_few
from boxwright_pipelines.config.data import Format
from boxwright_pipelines.datasets.checks.conventions import no_boxes
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import corners_in_pixels
from boxwright_pipelines.datasets.formats import (
    cifar,
    class_folders,
    coco,
    createml,
    csv,
    cvat,
    huggingface,
    kitti,
    label_studio,
    labelme,
    recordio,
    voc,
    yolo,
)
from boxwright_pipelines.datasets.formats.folder import OTHER_IMAGE_SUFFIXES, Folder
from boxwright_pipelines.datasets.formats.labels import (
    Entry,
    Labels,
    look_like_fractions,
    merge_copies,
)
from boxwright_pipelines.datasets.formats.unread import find_unread

# Where copies cover the same images the earlier format is used: it says more about each box.
_READERS: dict[str, Callable[[Folder], Labels | None]] = {
    "voc": voc.read,
    "coco": coco.read,
    "cvat": cvat.read,
    "label-studio": label_studio.read,
    "labelme": labelme.read,
    "createml": createml.read,
    "yolo": yolo.read,
    "kitti": kitti.read,
    "huggingface": huggingface.read,
    "csv": csv.read,
    "recordio": recordio.read,
    "cifar": cifar.read,
}
_STALE_SHARE = 0.05  # a copy that differs on more images than this is a rival, not a copy
_ROUNDING = 2.0  # pixels; converters round, and some count from 1
_PART = re.compile(r".*(part|batch|chunk|shard|fold|cam|camera|session|images)[\W_]*\d+", re.I)


def read_labels(folder: Folder, wanted: Format) -> dict[str, Labels]:
    """The source's labels by format, the fullest first."""
    found: dict[str, Labels] = {}
    errors: list[BoxwrightError] = []
    for name, reader in (_READERS | {"folders": class_folders.read}).items():
        try:
            is_wanted = wanted == name or (wanted == "auto" and name in _READERS)
            if is_wanted and (labels := reader(folder)):
                found[name] = labels
        except BoxwrightError as error:
            errors.append(error)
    if wanted == "auto" and not errors:
        _add_class_folders(folder, found)
    if not found:
        raise errors[0] if errors else _nothing_found(folder, wanted)
    if any(labels.task == "detect" for labels in found.values()):
        found = {name: labels for name, labels in found.items() if labels.task == "detect"}
    for labels in found.values():
        merge_copies(labels)
        _detect_fractions(labels)
    # Records that hold their own images come last, unless the loose labels are of no use.
    ranked = sorted(
        found.items(),
        key=lambda item: (not _usable(item[1]), bool(item[1].read), -_usable(item[1])),
    )
    best = ranked[0][1]
    labelled = {entry.image for labels in found.values() for entry in labels.entries}
    if errors and len(labelled) < (1 - _STALE_SHARE) * len(folder.photos):
        raise errors[0]
    for message in map(str, errors):
        best.findings.add(Fault.UNREAD_FILE, message.replace("\n", " "))
    for file in find_unread(folder, found.values()) if wanted == "auto" and not errors else ():
        if file.images - labelled and not file.is_inventory:
            best.findings.add(Fault.UNREAD_FILE, file.name)
        else:
            best.notes.append(
                f"Not read: {file.name}, which names images but is in no known format."
            )
    return dict(ranked)


def reconcile(found: Mapping[str, Labels], images: Mapping[str, ImageFacts]) -> None:
    """Bring the other formats into the first: as labels of other images, or as copies."""
    (chosen, labels), *others = found.items()
    for name, other in others:
        if other.read or labels.read:  # its images have no names to compare by
            labels.notes.append(f"Not used: {name_files(other)}; data.format={name} reads that.")
            continue
        ours = {entry.image: entry for entry in labels.entries}
        pairs = [(ours[e.image], e) for e in other.entries if e.image in ours]
        pairs = [(a, b) for a, b in pairs if a.image in images and not a.error and not b.error]
        differing = [b for a, b in pairs if not _agree(a, b, images[a.image])]
        if len(differing) > _STALE_SHARE * len(pairs):
            raise BoxwrightError(
                f"The {chosen} labels ({name_files(labels)}) and the {name} labels "
                f"({name_files(other)}) differ on {len(differing):,} images, such as "
                f"{differing[0].image}.\nSet data.format to {chosen} or {name}."
            )
        for entry in differing:
            labels.findings.add(Fault.STALE_COPY, f"{entry.image} ({entry.origin})")
        if pairs:
            note = f"The {name} labels ({name_files(other)}) are a copy and were not counted again"
            if not _has_splits(labels) and _has_splits(other):
                note += "; the splits come from them"
                for entry, copy in pairs:
                    entry.split = copy.split
            labels.notes.append(f"{note}.")
        more = [e for e in other.entries if e.image not in ours and e.image not in labels.refused]
        if more or not pairs:
            labels.notes.append(
                f"Labels of {len(more):,} more images: {name_files(other)} ({name})"
            )
            other.entries = more
            labels.absorb(other)
    labels.entries.sort(key=lambda entry: entry.image)


def name_files(labels: Labels) -> str:
    """The files that labels came from, in a few words."""
    files = labels.files or sorted({entry.origin for entry in labels.entries})
    if len(files) <= (4 if labels.files else 1) or labels.read:
        return ", ".join(files)
    patterns = sorted({f"{dirname(file) or '.'}/*{splitext(file)[1]}" for file in files})
    return first_few(patterns)


def _add_class_folders(folder: Folder, found: dict[str, Labels]) -> None:
    """Folders are classes only where no file says otherwise."""
    if any(labels.task == "detect" or labels.read for labels in found.values()):
        return
    if not (folders := class_folders.read(folder)):
        return
    names = folders.classes()
    if found:
        if any(names & labels.classes() for labels in found.values()):
            found["folders"] = folders
    elif all(file.is_inventory for file in find_unread(folder, [folders])):
        if len(names) > 1 and all(map(_PART.fullmatch, names)):
            raise BoxwrightError(
                f"The folders {first_few(sorted(names))} look like parts of one dataset, not "
                "classes, and no file labels their images.\nAdd the labels, give each part as a "
                "source, or if they are the classes set data.format to folders."
            )
        found["folders"] = folders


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


def _nothing_found(folder: Folder, wanted: Format) -> BoxwrightError:
    if not folder.images and wanted not in ("recordio", "cifar"):
        archives = folder.with_suffix(".zip", ".tar", ".gz", ".tgz")
        hint = f" To read {archives[0]}, give it as the source." if archives else ""
        if others := folder.with_suffix(*OTHER_IMAGE_SUFFIXES):
            hint = f" Save those such as {others[0]} as JPEG or PNG."
        return BoxwrightError(
            "The source holds no images (JPEG, PNG, WebP, TIFF or BMP)."
            + (hint or " Give the folder that holds both the images and their labels.")
        )
    if wanted != "auto":
        return BoxwrightError(f"The source holds no {wanted} labels. Set data.format to auto.")
    folders = class_folders.read(folder)
    unread = [f for f in find_unread(folder, [folders] if folders else []) if not f.is_inventory]
    if not unread:
        return BoxwrightError(
            "The source has images but no labels.\n"
            "Export them as VOC, COCO, YOLO or CSV beside the images, or make a folder a class."
        )
    name = unread[0].name
    if not folder.mentioning(r"\S", [name]):
        return no_boxes(len(unread[0].images), name)
    if name.lower().endswith((".csv", ".tsv", ".xlsx", ".xls", ".ods")):
        remedy = (
            "Save it as CSV with the columns filename, class and for boxes xmin, ymin, xmax, ymax."
        )
    else:
        remedy = "Export the labels as VOC, COCO, YOLO or CSV."
    if folders:
        remedy += " If the folders are the classes, set data.format to folders."
    return BoxwrightError(
        f"{name} seems to label the images, in a format that is not read.\n{remedy}"
    )
