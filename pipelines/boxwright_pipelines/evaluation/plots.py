"""The data behind `dvc plots show`; dvc.yaml says how to draw it."""

import json
import math
from pathlib import Path

from boxwright.atomic import write_atomically
from boxwright_pipelines.evaluation.outcomes import RECALLS
from boxwright_pipelines.evaluation.review import Review

NO_CLASS = "(none)"
MOST_ROWS = 20_000


def write_plots(review: Review, folder: Path) -> None:
    weakest = review.weakest_first[0].curve if review.weakest_first else ()
    curves = [
        {"recall": round(float(recall), 2), "all_classes": mean, "weakest_class": least}
        for recall, mean, least in zip(RECALLS, review.mean_curve, weakest, strict=False)
    ]
    _write_rows(folder / "precision_recall.json", curves)

    # DVC pastes these names into a <script> element unescaped, which "</script>" would end.
    names: dict[int | None, str] = {None: NO_CLASS}
    names.update(
        enumerate(
            c.name.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
            for c in review.classes
        )
    )
    # DVC's template does the counting, so it takes a row an object. Past `MOST_ROWS` a row stands
    # for several, or this file would grow with the dataset and fill DVC's cache.
    objects_a_row = max(1, math.ceil(sum(cell.count for cell in review.confusion) / MOST_ROWS))
    pairs = [
        {"actual": names[cell.actual], "predicted": names[cell.predicted]}
        for cell in review.confusion
        for _ in range(math.ceil(cell.count / objects_a_row))
    ]
    _write_rows(folder / "confusion.json", pairs)


def _write_rows(path: Path, rows: list[dict[str, float]] | list[dict[str, str]]) -> None:
    write_atomically(path, json.dumps(rows) + "\n")
