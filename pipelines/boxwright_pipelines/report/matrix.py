"""The confusion matrix, cut down to a size that can be read."""

from collections import Counter
from dataclasses import dataclass

from boxwright_pipelines.evaluation.review import Review
from boxwright_pipelines.report.wording import Wording

MAX_CLASSES = 20
REST = -1  # stands for all the classes that are not shown


@dataclass(frozen=True)
class Cell:
    count: int
    share: float  # of its row
    right: bool | None  # None where the rest meets the rest, which is some of each


@dataclass(frozen=True)
class Matrix:
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]


def confusion_matrix(review: Review, words: Wording) -> Matrix:
    """The classes with the most errors keep a row and a column; the rest share one."""
    shown = _most_mistaken(review)
    folded: Counter[tuple[int | None, int | None]] = Counter()
    for cell in review.confusion:
        row, column = (
            c if c is None or c in shown else REST for c in (cell.actual, cell.predicted)
        )
        folded[row, column] += cell.count

    names: dict[int | None, str] = {c: review.classes[c].name for c in shown}
    if hidden := len(review.classes) - len(shown):
        names[REST] = f"({hidden:,} more)"
    rows, columns = dict(names), dict(names)
    if any(actual is None for actual, _ in folded):
        rows[None] = words.no_label
    if any(predicted is None for _, predicted in folded):
        columns[None] = words.no_prediction

    def cells(row: int | None) -> list[Cell]:
        total = sum(folded[row, column] for column in columns) or 1
        return [
            Cell(folded[row, c], folded[row, c] / total, None if row == c == REST else row == c)
            for c in columns
        ]

    return Matrix(list(columns.values()), [(name, cells(row)) for row, name in rows.items()])


def _most_mistaken(review: Review) -> list[int]:
    mistakes: Counter[int | None] = Counter()
    for cell in review.confusion:
        if cell.actual != cell.predicted:
            mistakes.update({cell.actual: cell.count, cell.predicted: cell.count})
    return sorted(sorted(range(len(review.classes)), key=lambda c: -mistakes[c])[:MAX_CLASSES])
