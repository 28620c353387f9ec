"""Turns boxes as written into boxes fit to train on, and names into classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from boxwright.errors import BoxwrightError
from boxwright.progress import first_few
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.dataset import DECIMALS
from boxwright_pipelines.datasets.formats.labels import MAX_BOXES, Box, Entry, Labels, class_name

_SLACK = 1.0  # pixels of overshoot that come from rounding or from counting from 1


def corners_in_pixels(entry: Entry, image: ImageFacts) -> NDArray[np.float64]:
    """The entry's boxes as written, (n, 4)."""
    corners = np.array([box[1:5] for box in entry.boxes], np.float64).reshape(-1, 4)
    return corners * ([image.width, image.height] * 2) if entry.in_fractions else corners


def repair_boxes(entry: Entry, image: ImageFacts, findings: Findings) -> None:
    """Leave the entry with distinct, ordered boxes in pixels, or else with an error."""
    if len(entry.boxes) > MAX_BOXES:
        entry.error = f"{entry.origin}: over the limit of {MAX_BOXES:,} boxes on {entry.image}"
        return
    width, height = image.width, image.height
    kept: dict[tuple[str, float, float, float, float], Box] = {}
    faults = []
    written = corners_in_pixels(entry, image).round(DECIMALS).tolist()
    for box, (x1, y1, x2, y2) in zip(entry.boxes, written, strict=True):
        if x1 == x2 or y1 == y2:
            faults.append(Fault.EMPTY_BOX)
            continue
        if x1 > x2 or y1 > y2:
            faults.append(Fault.REVERSED_BOX)
            x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
        if x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0:
            faults.append(Fault.OUT_OF_FRAME)
            continue
        if x1 <= 0 or y1 <= 0 or x2 > width or y2 > height:
            if max(-x1, -y1, x2 - width, y2 - height) >= _SLACK:
                faults.append(Fault.OVERSHOOT)
            x1, y1, x2, y2 = max(0.0, x1), max(0.0, y1), min(x2, width), min(y2, height)
        key = box.label, x1, y1, x2, y2
        if key in kept:
            faults.append(Fault.REPEATED_BOX)
        kept[key] = Box(*key, box.ignored and kept.get(key, box).ignored)

    stated = entry.stated_size
    if stated and stated != (width, height) and not entry.in_fractions:
        if Fault.OVERSHOOT in faults or Fault.OUT_OF_FRAME in faults:
            entry.error = (
                f"{entry.origin}: drawn on {stated[0]:g} x {stated[1]:g} pixels, but {entry.image} "
                f"shows as {width} x {height}; it was turned or resized since"
            )
            return
        faults.append(Fault.WRONG_SIZE)
    if entry.boxes and not kept:  # something is there, so the image is no background
        entry.error = f"{entry.origin}: no box on {entry.image} has an area within the frame"
        return
    for fault in faults:
        findings.add(fault, entry.image)
    entry.boxes, entry.in_fractions = sorted(kept.values()), False


def rename_classes(labels: Labels, rename: Mapping[str, str | None], case_sensitive: bool) -> None:
    """A class that `data.rename` drops takes its boxes with it, or a classifier's images."""
    if not rename:
        return
    targets = {_key(old, case_sensitive): new and class_name(new) for old, new in rename.items()}
    new = {
        name: targets.get(_key(name, case_sensitive), name)
        for name in (*labels.classes(), *labels.ids)
    }
    for entry in labels.entries:
        entry.boxes = [box._replace(label=name) for box in entry.boxes if (name := new[box.label])]
    if labels.task == "classify":
        labels.entries = [entry for entry in labels.entries if entry.boxes or entry.error]
    inherited = {name: index for old, index in reversed(labels.ids.items()) if (name := new[old])}
    labels.ids = inherited | {name: i for name, i in labels.ids.items() if new[name] == name}


def require_renamed(
    rename: Collection[str], classes: Collection[str], case_sensitive: bool
) -> None:
    known = {_key(name, case_sensitive) for name in classes}
    for name in rename:
        if _key(name, case_sensitive) not in known:
            raise BoxwrightError(
                f"data.rename: no source has a class {name}. "
                f"They have {first_few(sorted(classes), 20)}."
            )


def merge_spellings(labels: Labels, case_sensitive: bool) -> None:
    """Give names that differ only in case, in width, or as 7 and 7.0 their commonest spelling."""
    counts = Counter(box.label for entry in labels.entries for box in entry.boxes)
    spellings = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings[_plain(name)].append(name)
    renamed = {}
    for first, *others in spellings.values():
        is_letter = len(first) == 1 and first.isalpha()  # as in text, or chess pieces
        if others and (case_sensitive or is_letter):
            labels.findings.add(Fault.CASE_KEPT, " / ".join([first, *others]))
        elif others:
            labels.findings.add(Fault.CASE_MERGED, " / ".join([first, *others]))
            renamed.update(dict.fromkeys(others, first))
    for entry in labels.entries if renamed else ():
        entry.boxes = [Box(renamed.get(box.label, box.label), *box[1:]) for box in entry.boxes]
    labels.ids = {name: index for name, index in labels.ids.items() if name not in renamed}


def list_classes(entries: Sequence[Entry], labels: Labels) -> dict[str, int]:
    """The classes in use, by name with numbers in order, and the source's own id for each."""
    used = {box.label for entry in entries for box in entry.boxes}
    if unused := sorted(labels.ids.keys() - used):
        labels.notes.append(
            f"Classes with no examples, which are dropped: {first_few(unused, 10)}."
        )
    names = sorted(
        used, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name.casefold()), name)
    )
    ids = {name: labels.ids.get(name, int(name) if name.isdecimal() else -1) for name in names}
    if -1 in ids.values() or len(set(ids.values())) < len(ids):
        return {name: index for index, name in enumerate(names, 1)}
    return ids


def _plain(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"^(\d+)(\.0*)?(e\+?0+)?$", r"\1", folded)


def _key(name: str, case_sensitive: bool) -> str:
    name = class_name(name)
    return name if case_sensitive or (len(name) == 1 and name.isalpha()) else _plain(name)
