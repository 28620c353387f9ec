"""What a reader finds: labels as their files state them, before any image is opened."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from boxwright.errors import BoxwrightError
from boxwright.metadata import Task
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.dataset import SPLITS, Split

MAX_BOXES = 10_000  # an image

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")  # left by terminals and by pasting


class Box(NamedTuple):
    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    ignored: bool = False

    def scale(self, x: float, y: float) -> "Box":
        return Box(self.label, self.x1 * x, self.y1 * y, self.x2 * x, self.y2 * y, self.ignored)


@dataclass(slots=True)
class Entry:
    """One image's labels."""

    image: str
    origin: str  # the file that holds the labels
    boxes: list[Box]
    split: Split | None = None
    in_fractions: bool = False  # of the image's width and height, rather than in pixels
    stated_size: tuple[float, float] | None = None
    error: str | None = None  # why these labels cannot be used, with the file and line
    whole_image: bool = False  # a table's class for the image, rather than boxes
    loose: bool = False  # in none of the source's splits, and so counted as train
    in_source: str = ""  # `image` without the source's name, where there are several


@dataclass
class Labels:
    """All the labels that a source holds in one format."""

    task: Task = "detect"
    entries: list[Entry] = field(default_factory=list)
    ids: dict[str, int] = field(default_factory=dict)  # of the classes that the source declares
    findings: Findings = field(default_factory=Findings)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # where one file labels many images
    used: set[str] = field(default_factory=set)  # every other file that was read
    listed: dict[str, Split] = field(default_factory=dict)  # images in the source's split lists
    refused: set[str] = field(default_factory=set)  # images with labels, but no entry
    read: Callable[[str], bytes] | None = None  # for images that are not files of their own

    def classes(self) -> set[str]:
        return {box.label for entry in self.entries for box in entry.boxes}

    def absorb(self, other: "Labels", prefix: str = "") -> None:
        """Take in the labels of other images. Classes join by name."""
        ours, theirs = ({name.isdecimal() for name in part.classes()} for part in (self, other))
        if ours and theirs and not ours & theirs:
            numbered, named = (self, other) if True in ours else (other, self)
            example = f"{{{min(numbered.classes())}: {min(named.classes())}}}"
            raise BoxwrightError(
                f"{numbered.entries[0].origin} numbers its classes, and {named.entries[0].origin} "
                f"names them.\nSay which is which in data.rename, such as {example}."
            )
        self.entries += other.entries
        self.ids = other.ids | self.ids
        self.files += other.files
        self.listed |= other.listed
        self.refused |= other.refused
        self.findings.absorb(other.findings, prefix)


def add_shapes(entry: Entry, boxes: Iterable[Box | None], labels: Labels) -> None:
    """Give an entry its boxes, or the reason why not. None is a shape that encloses nothing."""
    try:
        shapes = list(boxes)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = f"a shape lacks {error}" if isinstance(error, KeyError) else error
        entry.error = f"{entry.origin}, {entry.image}: {reason}"
        return
    entry.boxes = [box for box in shapes if box]
    if shapes and not entry.boxes:  # something is there, so the image is no background
        entry.error = (
            f"{entry.origin}: {entry.image} has points, lines or brush strokes, but no box"
        )
    elif None in shapes:
        labels.findings.add(Fault.NOT_A_BOX, entry.image)


def add_tags(entry: Entry, tags: Sequence[object]) -> None:
    """Give an entry its class, for a classifier."""
    names = sorted(set(map(class_name, tags)))
    entry.boxes = [box for name in names[:1] for box in whole_image(name)]
    entry.in_fractions = entry.whole_image = True
    if len(names) > 1:
        entry.error = (
            f"{entry.origin}: {entry.image} has several classes ({', '.join(names)}), "
            "but a classifier gives one an image"
        )


def whole_image(label: str) -> list[Box]:
    """A classifier's label, in fractions."""
    return [Box(class_name(label), 0, 0, 1, 1)]


def class_name(text: object) -> str:
    """A name in one spelling, whichever system typed it."""
    return _spelled("" if text is None else str(text))


@lru_cache(maxsize=4096)
def _spelled(text: str) -> str:
    visible = _INVISIBLE.sub("", text)
    name = unicodedata.normalize("NFC", " ".join(visible.split()))
    if not name:
        raise ValueError("a box has no class name")
    return name


def number(text: object) -> float:
    """A finite number, with a decimal point or comma. Raises ValueError with the reason."""
    try:
        value = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        written = unicodedata.normalize("NFKC", str("" if text is None else text)).strip()
        if not written:
            raise ValueError("a coordinate is missing") from None
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", written):
            raise ValueError(
                f"the comma in {written} may mark decimals or thousands; write it without"
            ) from None
        if not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", written):
            raise ValueError(f"{written[:40]!r} is not a number") from None
        value = float(written.replace(",", "."))
    if not abs(value) < 1e9:  # nor is NaN
        raise ValueError(f"{text} is not a finite number of pixels")
    return value


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """The image size that a label file gives. Tools often leave it out, or write zeros."""
    try:
        size = number(width), number(height)
    except ValueError:
        return None
    return size if min(size) > 0 else None


def look_like_fractions(entries: Iterable[Entry]) -> bool:
    """Some tools write fractions where pixels are usual. No real dataset fits in one pixel."""
    boxes = [box for entry in entries for box in entry.boxes]
    return all(max(box[1:5]) < 2 for box in boxes) and any(b.x2 % 1 or b.y2 % 1 for b in boxes)


def most_held_out(splits: Sequence[Split | None]) -> Split | None:
    return max((split for split in splits if split), key=SPLITS.index, default=None)


def merge_copies(labels: Labels) -> None:
    """Leave one entry an image, where several files label it."""
    by_image: dict[str, list[Entry]] = defaultdict(list)
    for entry in labels.entries:
        by_image[entry.image].append(entry)
    labels.entries = []
    repeated = 0
    for image, copies in sorted(by_image.items()):
        first = next((copy for copy in copies if not copy.error), copies[0])
        others = [copy for copy in copies if copy is not first and not copy.error]
        differing = [copy for copy in others if set(copy.boxes) != set(first.boxes)]
        if differing:
            labels.findings.add(Fault.CONFLICT, f"{image} ({first.origin}, {differing[0].origin})")
            labels.refused.add(image)
            continue
        if others:
            repeated += 1
            splits = [copy.split for copy in copies]
            first.split = most_held_out(splits)
            if len(set(splits) - {None}) > 1:
                labels.findings.add(Fault.TWO_SPLITS, image)
        labels.entries.append(first)
    if repeated:
        labels.notes.append(f"{repeated:,} images have the same labels in two files; counted once.")
