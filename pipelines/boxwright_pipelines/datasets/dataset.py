"""The one dataset type that every reader ends in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from boxwright.detections import Detections
from boxwright.metadata import Task

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
DECIMALS = 2  # of a pixel: enough for any label, and YOLO's fractions give back whole pixels


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its labels. A classifier's sample has one label and one whole-image box."""

    name: str  # the image's path within the source, with forward slashes
    digest: str  # of the image file's bytes, in hex
    width: int  # as a viewer shows it
    height: int
    split: Split
    objects: Detections
    pixel_digest: str = ""  # of the decoded pixels, in hex; empty in a dataset of format 1

    @property
    def digests(self) -> set[str]:
        """What a checkpoint remembers of an image that it was trained on."""
        return {self.digest, self.pixel_digest} - {""}


@dataclass(frozen=True)
class Problem:
    """One kind of fault in the data, and what was done about it."""

    what: str
    action: str
    count: int
    examples: tuple[str, ...]
    kind: str = ""  # a stable name, such as "unreadable_image"
    left_out: bool = False  # whether images or labels were lost to it


@dataclass(frozen=True)
class Dataset:
    task: Task
    format: str
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the source's own id for each class
    samples: tuple[Sample, ...]
    problems: tuple[Problem, ...]
    digest: str  # of the images, labels and splits
    read: Callable[[Sample], bytes]  # the image file's bytes; safe to call from threads
    notes: tuple[str, ...] = ()  # which labels were read, and where the splits came from
    unfilled: tuple[Split, ...] = ()  # splits that were to be made, but drew no object
    withheld: frozenset[str] = frozenset()  # training images with a held-out copy, by name
    own_splits: bool = False  # whether the source itself holds images out
    unlabelled: tuple[Sample, ...] = ()  # for a teacher to label; none is like a held-out image
    value_range: tuple[float, float] | None = None  # black and white, of images deeper than 8 bits
    split_note: str = ""  # the one of `notes` that says where the splits came from

    def split(self, name: Split) -> list[Sample]:
        """A split's samples. Where only one split is held out, it serves as both val and test."""
        if name != "train" and self.val_is_test:
            return [sample for sample in self.samples if sample.split != "train"]
        return [s for s in self.samples if s.split == name and s.name not in self.withheld]

    @property
    def val_is_test(self) -> bool:
        return len({sample.split for sample in self.samples} - {"train"}) == 1

    def shortfall(self) -> str | None:
        """Why the dataset is too small to train on and measure, if it is."""
        if self.task == "classify" and len(self.classes) < 2:
            return "A classifier needs two classes or more. Add a folder of images for another."
        empty = [
            split
            for split in SPLITS
            if split in self.unfilled
            or all(sample.objects.ignored.all() for sample in self.split(split))
        ]
        if not empty:
            return None
        if "train" in empty and self.withheld:
            return (
                "Every training image is also held out, so none is left to learn from. "
                "Put the held-out folder in data.exclude, and splits will be made."
            )
        return (
            f"Too few labelled images ({len(self.samples):,}) to fill the splits: no object falls "
            f"in {' or '.join(empty)}.\nAdd images, raise data.val_share or data.test_share, or "
            "sort them into folders named train, val and test."
        )
