"""Line charts, laid out here and drawn as SVG by the template."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwright_pipelines.evaluation.metrics import TITLES
from boxwright_pipelines.evaluation.outcomes import RECALLS
from boxwright_pipelines.evaluation.review import Review

WIDTH, HEIGHT = 280, 230  # of the area inside the axes
MAX_LINES = 8  # as many colours as can be told apart
MAX_POINTS = 200

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    name: str
    points: Points  # in the drawing's units, with y downwards


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]


def precision_recall_chart(review: Review) -> Chart | None:
    curves = [(c.name, c.curve) for c in review.weakest_first[: MAX_LINES - 1]]
    if len(curves) > 1:
        curves.insert(0, ("all classes", tuple(review.mean_curve)))
    series = [(name, list(zip(RECALLS.tolist(), curve, strict=True))) for name, curve in curves]
    return _chart("Precision", "recall", series, least_top=1)


def training_charts(history: Path) -> list[Chart]:
    """Validation figures, the loss and its terms, then a chart for each of the other columns."""
    with history.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    groups: dict[str, list[tuple[str, Points]]] = {"Validation": [], "Training loss": []}
    for column in rows[0] if rows else ():
        if column in ("epoch", "seconds", "val_score"):
            continue
        points = [(float(row["epoch"]), float(row[column])) for row in rows if row[column]]
        name = column.removeprefix("val_")
        title = TITLES.get(name, name.replace("_", " "))
        group = "Training loss" if "loss" in column else f"Training {title}"
        groups.setdefault("Validation" if name != column else group, []).append((title, points))
    charts = (_chart(title, "epoch", series, whole_x=True) for title, series in groups.items())
    return [chart for chart in charts if chart]


def _chart(
    title: str,
    x_title: str,
    series: Sequence[tuple[str, Points]],
    least_top: float = 0,
    whole_x: bool = False,
) -> Chart | None:
    """None if there is nothing to draw. Both axes start at zero."""
    drawn = [(name, _thinned(points)) for name, points in series[:MAX_LINES]]
    everything = [point for _, points in drawn for point in points]
    if not everything:
        return None
    xs, ys = zip(*everything, strict=True)
    x_ticks, y_ticks = _ticks(max(xs), least_step=whole_x), _ticks(max(*ys, least_top))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / x_ticks[-1], 1), round(HEIGHT * (1 - y / y_ticks[-1]), 1)

    return Chart(
        title,
        x_title,
        [(place(x, 0)[0], f"{x:g}") for x in x_ticks],
        [(place(0, y)[1], f"{y:g}") for y in y_ticks],
        [Line(name, [place(*point) for point in points]) for name, points in drawn if points],
    )


def _thinned(points: Points) -> Points:
    finite = [point for point in points if math.isfinite(point[1])]
    kept = np.linspace(0, len(finite) - 1, min(len(finite), MAX_POINTS)).round().astype(int)
    return [finite[i] for i in kept]


def _ticks(top: float, least_step: float = 0) -> list[float]:
    """Up to nine round numbers from zero to `top` or just past it."""
    top = top if top > 0 else 1
    decade = 10.0 ** math.floor(math.log10(top / 8))
    step = max(least_step, next(f * decade for f in (1, 2, 5, 10) if 8 * f * decade >= top))
    return [i * step for i in range(math.ceil(top / step - 1e-9) + 1)]
