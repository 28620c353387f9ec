"""Honours the source's splits, draws the missing ones, and keeps each image where it has been.

Each image, with its near copies, has a fixed place on a circle. Test and val take an arc each.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.near_copies import group_copies
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.dataset import SPLITS, Split
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.split_record import (
    PLACES,
    Reason,
    Record,
    Row,
    new_row,
    place_of,
    recall,
    settings_of,
)

_ENOUGH = 50  # images; a split of the source's with fewer, and under half its share, is filled up


class Splits(NamedTuple):
    made: tuple[Split, ...]  # the held-out splits that had to be drawn
    own: bool  # whether the source itself holds images out
    withheld: frozenset[str]  # training images that have a held-out copy
    unlabelled: list[str]  # those that have none
    note: str
    record: Record


class _Arcs(NamedTuple):
    test: float
    val: float

    def split_at(self, place: int, fold: int) -> Split:
        turned = (place / PLACES - fold * (self.test or self.val)) % 1
        return "test" if turned < self.test else "val" if turned < self.test + self.val else "train"


@dataclass(slots=True)
class _Image:
    name: str  # empty for one that only the record knows
    row: Row
    entry: Entry | None = None
    past: Row | None = None
    settled: bool = False
    copies: int = 0  # the number of its group of near copies
    recording: str | None = None  # what `data.group_by` finds in its name

    @property
    def held_out(self) -> bool:
        return self.settled and self.row.split != "train"

    def settle(self, split: Split, reason: Reason) -> None:
        self.row, self.settled = self.row._replace(split=split, reason=reason), True


def place_loose_images(labels: Labels, whole: Split | None) -> None:
    """Decide, for one source, on images in none of its splits. Those left without are drawn.

    `whole` is the split that the source's own name gives, where it is one of several.
    """
    given = Counter(entry.split for entry in labels.entries)
    if len(given) == 1 or not given.keys() & {"val", "test"}:
        for entry in labels.entries:
            entry.split = whole
    elif given[None] and not (given["train"] and 2 * given[None] > len(labels.entries)):
        labels.notes.append(
            f"Images in none of the source's splits count as train: {given[None]:,}."
        )
        for entry in labels.entries:
            entry.split, entry.loose = entry.split or "train", not entry.split


def assign_splits(
    labels: Labels,
    facts: Mapping[str, ImageFacts],
    unlabelled: Sequence[str],
    params: DataParams,
    record: Record,
) -> Splits:
    """Give every entry a split."""
    given = Counter(entry.split for entry in labels.entries)
    rows = [new_row(entry.in_source or entry.image, facts[entry.image]) for entry in labels.entries]
    past, left = recall(rows, record)
    images = [
        _Image(entry.image, row._replace(place=(old or row).place), entry, old)
        for entry, row, old in zip(labels.entries, rows, past, strict=True)
    ]
    redraw = record.settings != settings_of(params)
    for image in images:
        _keep(image, redraw, labels.findings)
    loose_arcs, train_arcs = _arcs(given, Counter(i.row.split for i in images if i.settled), params)
    gone = [_Image("", row, past=row, settled=True) for row in left]
    for image in gone if redraw else ():
        if image.row.reason != "source":
            arcs = loose_arcs if image.row.reason == "drawn" else train_arcs
            image.settle(arcs.split_at(image.row.place, params.fold), image.row.reason)
    spare = [_Image(name, new_row(name, facts[name])) for name in unlabelled]
    _group([*images, *gone, *spare], params.group_by, labels)

    _draw(images, gone, loose_arcs, train_arcs, params.fold)
    withheld = _withhold(images, gone, labels.findings)
    for entry, image in zip(labels.entries, images, strict=True):
        entry.split = image.row.split
    held = [image for image in images + gone if image.held_out]
    taken = {key for image in held for key in (image.copies, image.recording)} - {None}
    arcs = loose_arcs if given[None] else train_arcs
    return Splits(
        made=tuple(s for s in SPLITS[1:] if getattr(arcs, s) and given[None] + given["train"]),
        own=bool(given["val"] or given["test"]),
        withheld=withheld,
        unlabelled=[image.name for image in spare if not {image.copies, image.recording} & taken],
        note=_note(given, Counter(entry.split for entry in labels.entries), params),
        record=Record(settings_of(params), [image.row for image in images + gone]),
    )


def report_missing_classes(entries: Sequence[Entry], findings: Findings) -> None:
    present: dict[Split | None, set[str]] = defaultdict(set)
    for entry in entries:
        present[entry.split].update(box.label for box in entry.boxes if not box.ignored)
    classes = set().union(*present.values())
    for split in SPLITS:
        for name in sorted(classes - present.get(split, classes)):
            findings.add(Fault.MISSING_CLASS, f"{name} ({split})")


def _keep(image: _Image, redraw: bool, findings: Findings) -> None:
    """The source may hold an image out, but only other shares or another fold release one."""
    entry, past = image.entry, image.past
    assert entry
    if entry.split in ("val", "test"):
        image.settle(entry.split, "source")
    elif past and (not redraw or past.reason in ("source", "copy")):
        image.settle(past.split, past.reason)
        if image.held_out and entry.split and not entry.loose and past.reason != "train":
            findings.add(Fault.STILL_HELD_OUT, image.name)


def _arcs(
    given: Counter[Split | None], kept: Counter[Split], params: DataParams
) -> tuple[_Arcs, _Arcs]:
    """The shares to draw from images without a split, and from the source's training images."""
    total = given.total()

    def is_tiny(count: int, share: float) -> bool:
        return count < min(share * total / 2, _ENOUGH)

    # A source's val split is its authors' yardstick, so without a test split it is reported on.
    asked = params.test_share != DataParams().test_share
    more_test = asked or is_tiny(kept["test"] or kept["val"], params.test_share)
    more_test |= not given["val"] and not given["test"]
    more_val = not given["val"] or is_tiny(kept["val"], params.val_share)
    return _Arcs(params.test_share * bool(more_test or kept["test"]), params.val_share), _Arcs(
        max(0, params.test_share - given["test"] / total) * more_test,
        max(0, params.val_share - given["val"] / total) * more_val,
    )


def _group(images: Sequence[_Image], pattern: str | None, labels: Labels) -> None:
    numbers, in_one_scene = group_copies(
        [image.row.pixels for image in images],
        [image.row.signature for image in images],
        [image.name for image in images],
    )
    for image, number in zip(images, numbers, strict=True):
        name = (image.entry and image.entry.in_source) or image.name
        match = re.search(pattern, name) if pattern and name else None
        image.copies, image.recording = (
            number,
            (match and "/".join(match.groups("") or [match[0]])) or None,
        )
    if pattern and not any(image.recording for image in images):
        raise BoxwrightError(
            f"data.group_by ({pattern}) matches no image's path, such as {images[0].name}. "
            "It should match the part that names the recording."
        )
    if in_one_scene and not pattern:
        labels.notes.append(
            f"{in_one_scene:,} images show much the same scene. If they are frames of recordings, "
            "keep each in one split with data.group_by."
        )
    for recording, frames in _by(images, "recording").items():
        if recording and len({i.entry.split for i in frames if i.entry} - {None}) > 1:
            labels.findings.add(Fault.GROUP_LEAK, f"group {recording}")


def _draw(images: list[_Image], gone: list[_Image], loose: _Arcs, train: _Arcs, fold: int) -> None:
    """An image follows the rest of its group, if any of that has a split already."""
    groups = defaultdict(list)
    for image in images + gone:
        groups[image.recording or image.copies].append(image)
    for key, group in groups.items():
        first = min(group, key=lambda image: (not image.past, image.row.pixels))
        place = first.row.place if isinstance(key, int) else place_of(f"group {key}")
        leader = max(
            (i for i in group if i.settled), key=lambda i: SPLITS.index(i.row.split), default=None
        )
        # A group that is partly in the source's training images is drawn as those are.
        waiting = [image for image in group if image.entry and not image.settled]
        free = [
            not i.entry.split or (i.past and i.past.reason == "drawn") for i in waiting if i.entry
        ]
        for image, is_free in zip(waiting, free, strict=True):
            if not leader:
                split = (loose if all(free) else train).split_at(place, fold)
            else:
                split = leader.row.split if is_free or leader.row.reason == "train" else "train"
            image.settle(split, "drawn" if is_free else "train")
            if not image.past:
                image.row = image.row._replace(place=first.row.place)


def _withhold(images: list[_Image], gone: list[_Image], findings: Findings) -> frozenset[str]:
    """Report copies across splits. Returns the training images that must not be trained on."""
    withheld = set()
    for group in _by(images + gone, "copies").values():
        group.sort(key=lambda image: (-SPLITS.index(image.row.split), not image.name))
        held = [image for image in group if image.held_out]
        twins = {image.row.pixels: image for image in reversed(group)}
        # The source's own splits stand as they were when they were first read.
        all_own = all(image.row.reason == "source" and image.name for image in held)
        for image in group[1:]:
            if not image.entry:
                continue
            twin = twins[image.row.pixels]
            is_exact = twin is not image
            other = twin if is_exact else group[0]
            pair = f"{other.name or 'an earlier image'} = {image.name}"
            if image.row.split == "train" and held:
                unmoved = {bool(i.past and i.past.split == i.row.split) for i in (image, *held)}
                is_late = len(unmoved) > 1 or image.entry.loose or image.row.reason == "drawn"
                if is_late and all_own:
                    image.settle("train", "copy")
                is_leak = twin.held_out or not all_own or image.row.reason == "copy"
                findings.add(Fault.LEAK if is_leak else Fault.NEAR_LEAK, pair)
                withheld.update([image.name] * is_leak)
            elif image.row.split != other.row.split and other.name:
                findings.add(Fault.SHARED, pair)
            elif is_exact:
                findings.add(Fault.DUPLICATE, pair)
    return frozenset(withheld)


def _by(images: Iterable[_Image], field: str) -> dict[object, list[_Image]]:
    groups = defaultdict(list)
    for image in images:
        groups[getattr(image, field)].append(image)
    return groups


def _note(given: Counter[Split | None], final: Counter[Split | None], params: DataParams) -> str:
    if not given["val"] and not given["test"]:
        by = "group" if params.group_by else "image content, with near copies together"
        return f"Splits: drawn by {by}, as the source has none to hold out."
    own = ", ".join(f"{split} {given[split]:,}" for split in SPLITS if given[split])
    more = [
        f"{final[s] - given[s]:,} more in {s} (data.{s}_share)"
        for s in SPLITS[1:]
        if final[s] > given[s]
    ]
    if final["test"] <= given["test"]:
        more.append("data.test_share adds none")
    return f"Splits: the source's own ({own}); {'; '.join(more)}."
