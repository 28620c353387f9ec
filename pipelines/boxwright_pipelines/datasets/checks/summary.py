"""What `check` and the download stage print."""

import io
from collections.abc import Sequence

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from boxwright.progress import counted
from boxwright_pipelines.datasets.dataset import SPLITS, Dataset, Sample

_MAX_CLASSES = 30
_SMALL, _LARGE = 32, 96  # COCO's bounds, in pixels a side


def describe(dataset: Dataset) -> str:
    """The format, splits, classes and box sizes, then every problem with examples."""
    counts = counted(len(dataset.samples), "image")
    if dataset.task == "detect":
        counts += ", " + counted(sum(len(s.objects.boxes) for s in dataset.samples), "box", "boxes")
    classes = counted(len(dataset.classes), "class", "classes")
    lines = [f"Format: {dataset.format} ({dataset.task}); {counts}, {classes}", *dataset.notes]
    if dataset.val_is_test and not dataset.shortfall():
        lines.append("One split is held out: it both picks the best epoch and gives the metrics.")
    lines += ["", *_table(dataset), *_box_sizes(dataset), ""]
    for problem in dataset.problems:
        lines.append(f"{problem.what.capitalize()}: {problem.count:,} ({problem.action})")
        shown = problem.examples if problem.left_out else problem.examples[:3]
        lines += [f"  {example}" for example in shown]
    if not dataset.problems:
        lines.append("No problems found.")
    if reason := dataset.shortfall():
        lines += ["", *f"Warning: {reason}".splitlines()]
    return "\n".join(map(_printable, lines))


def _table(dataset: Dataset) -> list[str]:
    columns = {split: [s for s in dataset.samples if s.split == split] for split in SPLITS}
    groups = [group for group in columns.values() if group] + [list(dataset.samples)]
    rows: list[tuple[str, list[int]]] = [("images", [len(group) for group in groups])]
    if dataset.task == "detect":
        rows += [
            (
                "background images",
                [sum(not len(s.objects.boxes) for s in group) for group in groups],
            ),
            ("boxes", [sum(len(s.objects.boxes) for s in group) for group in groups]),
            (
                "crowd or difficult",
                [sum(int(s.objects.ignored.sum()) for s in group) for group in groups],
            ),
        ]
    by_class = np.stack([_class_counts(group, len(dataset.classes)) for group in groups], axis=1)
    rows += [(f"  {name}", list(row)) for name, row in zip(dataset.classes, by_class, strict=True)][
        :_MAX_CLASSES
    ]
    titles = [split for split, group in columns.items() if group] + ["all"]
    columns_of_numbers = (Column(title, justify="right", min_width=8) for title in titles)
    table = Table("", *columns_of_numbers, box=None, pad_edge=False)
    for title, values in rows:
        if any(values):
            table.add_row(Text(_printable(title)), *(f"{value:,}" for value in values))
    text = io.StringIO()
    Console(file=text, width=1000, color_system=None, force_jupyter=False).print(table)
    lines = text.getvalue().splitlines()
    if len(dataset.classes) > _MAX_CLASSES:
        lines.append(f"  and {len(dataset.classes) - _MAX_CLASSES:,} more classes")
    return lines


def _class_counts(samples: Sequence[Sample], classes: int) -> np.ndarray:
    return np.bincount(
        np.concatenate([sample.objects.class_ids for sample in samples]), minlength=classes
    )


def _box_sizes(dataset: Dataset) -> list[str]:
    boxes = np.concatenate([sample.objects.boxes for sample in dataset.samples])
    if dataset.task != "detect" or not len(boxes):
        return []
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    small, large = (sides < _SMALL).mean(), (sides > _LARGE).mean()
    return [
        "",
        f"Box sizes: {sides.min():.0f} to {sides.max():.0f} px a side, median "
        f"{np.median(sides):.0f}; {small:.0%} under {_SMALL} px, {large:.0%} over {_LARGE} px",
    ]


def _printable(line: str) -> str:
    """A file's name must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
