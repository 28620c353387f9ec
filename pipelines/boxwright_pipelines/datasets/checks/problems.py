"""Every kind of fault that is looked for, and what is done about each."""

from collections import defaultdict
from enum import Enum

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.dataset import Problem

MAX_EXAMPLES = 10


class Fault(Enum):
    """What is wrong, and the action taken."""

    UNREADABLE_IMAGE = "unreadable images", "left out"
    UNREADABLE_LABELS = "unusable labels", "left out with their images"
    NO_IMAGE = "labels without an image", "left out"
    CONFLICT = (
        "images labelled differently in two files",
        "left out; name the stale file in data.exclude",
    )
    OTHER_IMAGE_FORMAT = "images in a format that is not read", "left out; save them as JPEG or PNG"
    UNREADABLE_SPARE = "unreadable images that have no labels", "left out"
    MOSTLY_EMPTY = (
        "images whose labels are empty, which most are",
        "taken as background; check that the export is whole",
    )
    FEW_LEVELS = "deep images left with few grey levels", "kept; save all images on one scale"
    UNREAD_FILE = "label files that are not read", "left out; export them again, or as COCO"
    NOT_A_BOX = "images with points, lines or brush strokes beside their boxes", "those are skipped"
    RESPELLED = "class names that two files spell differently", "the YAML file's is used"
    IDLE_ROW = "rows with neither an image nor a box", "skipped"
    EMPTY_BOX = "boxes with no area", "dropped"
    REVERSED_BOX = "boxes with reversed corners", "put in order"
    OVERSHOOT = "boxes partly out of frame", "clipped"
    OUT_OF_FRAME = "boxes wholly out of frame", "dropped"
    REPEATED_BOX = "repeated boxes", "kept once"
    WRONG_SIZE = "images whose labels state another size", "boxes taken as written"
    STALE_COPY = "images that another format labels differently", "data.format picks the other"
    CASE_MERGED = (
        "class names that differ only in case, or as 7 and 7.0",
        "merged; data.case_sensitive_classes keeps them apart",
    )
    CASE_KEPT = "class names that differ only in case", "kept apart"
    TWO_SPLITS = "images listed in two splits", "kept in the held-out one"
    STILL_HELD_OUT = (
        "images that were held out, and that the source now has in train",
        "kept held out",
    )
    LEAK = "copies of held-out images across splits", "the copy in train is not trained on"
    NEAR_LEAK = "near copies across the source's own splits", "kept; they flatter the metrics"
    SHARED = "copies in val and test", "kept; they flatter the test metrics"
    GROUP_LEAK = "groups across the source's own splits", "kept; they flatter the metrics"
    DUPLICATE = "identical images within a split", "kept"
    MISSING_CLASS = "classes missing from a split", "kept; add examples"


_UNUSABLE = (Fault.UNREADABLE_IMAGE, Fault.UNREADABLE_LABELS, Fault.NO_IMAGE, Fault.CONFLICT)
_LEFT_OUT = (*_UNUSABLE, Fault.OTHER_IMAGE_FORMAT, Fault.UNREADABLE_SPARE, Fault.UNREAD_FILE)


class Findings:
    """Collects faults as they are met."""

    def __init__(self) -> None:
        self._counts: dict[Fault, int] = defaultdict(int)
        self._examples: dict[Fault, list[str]] = defaultdict(list)

    def add(self, fault: Fault, example: str) -> None:
        self._counts[fault] += 1
        examples = self._examples[fault]
        if len(examples) < MAX_EXAMPLES and example not in examples:
            examples.append(example)

    def absorb(self, other: "Findings", prefix: str = "") -> None:
        for fault, count in other._counts.items():
            self._counts[fault] += count
            examples = self._examples[fault] + [prefix + e for e in other._examples[fault]]
            self._examples[fault] = examples[:MAX_EXAMPLES]

    def problems(self) -> tuple[Problem, ...]:
        return tuple(
            Problem(
                fault.value[0],
                fault.value[1],
                count,
                tuple(self._examples[fault]),
                fault.name.lower(),
                fault in _LEFT_OUT,
            )
            for fault in Fault
            if (count := self._counts[fault])
        )

    @property
    def unusable(self) -> int:
        return sum(self._counts[fault] for fault in _UNUSABLE)

    def require_mostly_usable(self, usable: int, max_share: float) -> None:
        total = usable + self.unusable
        if not self.unusable or (usable and self.unusable / total <= max_share):
            return
        causes = "; ".join(
            f"{fault.value[0]}: {self._counts[fault]:,}, such as {self._examples[fault][0]}"
            for fault in _UNUSABLE
            if self._counts[fault]
        )
        remedy = "Correct those files"
        if self._counts[Fault.NO_IMAGE] > self.unusable / 2:
            remedy = "Give a source that holds the images as well as their labels"
        if self._counts[Fault.CONFLICT]:
            remedy = "Name the stale label file in data.exclude"
        if usable:
            remedy += f", or raise data.max_unusable ({max_share:g}) to go on without them"
        raise BoxwrightError(
            f"{self.unusable:,} of {total:,} images cannot be used ({causes}).\n{remedy}."
        )
