"""Honours the source's splits, and makes the missing ones from each image's own content.

An image's split depends on nothing but its bytes, or its group's name. So neither a label fix
nor new images can move it.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.dataset import SPLITS, Split
from boxwright_pipelines.datasets.formats.labels import Entry, Labels, most_held_out


def assign_splits(
    labels: Labels, images: Mapping[str, ImageFacts], params: DataParams
) -> tuple[Split, ...]:
    """Give every entry a split. Returns the held-out splits that had to be made."""
    given = Counter(entry.split for entry in labels.entries)
    if not given.keys() & {"train", None} and given["val"] and given["test"]:
        labels.notes.append("Splits: the source's own, with none to train on.")
        labels.own_splits = True
        return ()
    if len(given) == 1 or not given.keys() & {"val", "test"}:
        given.clear()
        for entry in labels.entries:
            entry.split = None
    # A source's val split is its authors' yardstick, so it stays the one that is reported on.
    shares: dict[Split, float] = {
        "test": 0 if given else params.test_share,
        "val": 0 if given["val"] else params.val_share,
    }
    keys = _group_keys(labels.entries, images, params.group_by)
    held_out = _splits_by(keys, labels.entries)
    for entry, key in zip(labels.entries, keys, strict=True):
        if entry.split is None and given:
            entry.split = most_held_out(held_out[key])
            if entry.split is None:
                labels.findings.add(Fault.NO_SPLIT, entry.image)
        # A training image with a copy in test must not be drawn for val either.
        if entry.split in (None, "train") and "test" not in held_out[key]:
            entry.split = _draw(key, shares, params.fold)

    if params.group_by:
        for key, splits in held_out.items():
            if key.startswith("group ") and len(set(splits)) > 1:
                labels.findings.add(Fault.GROUP_LEAK, key)
        if not given:
            _drop_copies_across_groups(labels, images)
    made = tuple(split for split in SPLITS if shares.get(split))
    labels.notes.append(_note(given, made, params))
    labels.own_splits = bool(given)
    return made


def find_leaks(
    entries: Sequence[Entry], images: Mapping[str, ImageFacts], findings: Findings
) -> frozenset[str]:
    """Report identical images. Returns the training images that have a held-out copy."""
    by_digest = defaultdict(list)
    for entry in entries:
        by_digest[images[entry.image].digest].append(entry)
    leaks = set()
    for copies in by_digest.values():
        first, *others = sorted(copies, key=lambda entry: -SPLITS.index(entry.split or "train"))
        for copy in others:
            if copy.split == first.split:
                fault = Fault.DUPLICATE
            elif copy.split == "train":
                fault = Fault.LEAK
                leaks.add(copy.image)
            else:
                fault = Fault.SHARED
            findings.add(fault, f"{first.image} = {copy.image}")
    return frozenset(leaks)


def report_missing_classes(entries: Sequence[Entry], findings: Findings) -> None:
    present: dict[Split | None, set[str]] = defaultdict(set)
    for entry in entries:
        present[entry.split].update(box.label for box in entry.boxes if not box.ignored)
    classes = set().union(*present.values())
    for split in SPLITS:
        for name in sorted(classes - present.get(split, classes)):
            findings.add(Fault.MISSING_CLASS, f"{name} ({split})")


def _group_keys(
    entries: Sequence[Entry], images: Mapping[str, ImageFacts], pattern: str | None
) -> list[str]:
    keys = []
    for entry in entries:
        match = re.search(pattern, entry.image) if pattern else None
        group = match and "/".join(match.groups("") or [match[0]])
        keys.append(f"group {group}" if group else images[entry.image].digest)
    if pattern and not any(key.startswith("group ") for key in keys):
        raise BoxwrightError(
            f"data.group_by ({pattern}) matches no image's path, such as {entries[0].image}. "
            "It should match the part that names the recording."
        )
    return keys


def _splits_by(keys: Sequence[str], entries: Sequence[Entry]) -> dict[str, list[Split]]:
    splits = defaultdict(list)
    for key, entry in zip(keys, entries, strict=True):
        if entry.split:
            splits[key].append(entry.split)
    return splits


def _draw(key: str, shares: Mapping[Split, float], fold: int) -> Split:
    """Each key has a fixed place on a circle; test, then val, take an arc that `fold` turns."""
    place = int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:6]) / 2**48
    place = (place - fold * (shares["test"] or shares["val"])) % 1
    if place < shares["test"]:
        return "test"
    return "val" if place < shares["test"] + shares["val"] else "train"


def _drop_copies_across_groups(labels: Labels, images: Mapping[str, ImageFacts]) -> None:
    """Joining two groups for one shared frame would move old images, so a copy goes instead."""
    digests = [images[entry.image].digest for entry in labels.entries]
    splits = _splits_by(digests, labels.entries)
    keep = {digest: most_held_out(found) for digest, found in splits.items()}
    kept = []
    for entry, digest in zip(labels.entries, digests, strict=True):
        if entry.split == keep[digest]:
            kept.append(entry)
        else:
            labels.findings.add(Fault.LEAK_REMOVED, entry.image)
    labels.entries = kept


def _note(given: Counter[Split | None], made: tuple[Split, ...], params: DataParams) -> str:
    by = "group" if params.group_by else "image content"
    if not given:
        return f"Splits: made from a hash of the {by}, as the source has none to hold out."
    own = ", ".join(f"{split} {given[split]:,}" for split in SPLITS if given[split])
    rest = f"; val is drawn from train by a hash of the {by}" if made else ""
    return f"Splits: the source's own ({own}){rest}."
