"""Line charts, laid out here and drawn as SVG by the template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.evaluation.metrics import TITLES
from boxwright_pipelines.evaluation.outcomes import RECALLS, THRESHOLDS
from boxwright_pipelines.evaluation.results import Results
from boxwright_pipelines.evaluation.review import Review
from boxwright_pipelines.report.history import History

WIDTH, HEIGHT = 280, 230  # of the area inside the axes
MAX_LINES = 8  # as many colours as can be told apart
MAX_POINTS = 200
MAX_THRESHOLD_CHARTS = 9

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
    marked: Points  # one above the other


def precision_recall_chart(review: Review) -> Chart | None:
    curves = [(c.name, c.curve) for c in review.weakest_first[: MAX_LINES - 1]]
    if len(curves) > 1:
        curves.insert(0, ("all classes", tuple(review.mean_curve)))
    series = [(name, list(zip(RECALLS.tolist(), curve, strict=True))) for name, curve in curves]
    return _chart("Precision", "recall", series, least_top=1)


def threshold_charts(results: Results) -> list[Chart]:
    """Recall and precision on validation: for classes with a target, then for the weakest."""
    targets = {c.name: t for c, t in zip(results.val.classes, results.targets, strict=True)}
    classes = sorted(results.val.weakest_first, key=lambda c: targets[c.name] == Target())
    charts = []
    for c in classes[:MAX_THRESHOLD_CHARTS]:
        if c.threshold is None:
            continue
        series = [
            (name, [(x, y) for x, y in zip(THRESHOLDS.tolist(), ys, strict=True) if y is not None])
            for name, ys in (("recall", c.recalls), ("precision", c.precisions))
        ]
        points = [(c.threshold, y) for y in (c.recall, c.precision) if y is not None]
        title = f"{c.name}, at {c.threshold:g}"
        charts.append(_chart(title, "threshold", series, least_top=1, marked=points))
    return [chart for chart in charts if chart]


def training_charts(history: History) -> list[Chart]:
    """Validation metrics, the loss and its terms, then a chart for each of the other columns."""
    groups: dict[str, list[tuple[str, Points]]] = {"Validation": [], "Training loss": []}
    for column in history.measures:
        name = column.removeprefix("val_")
        title = TITLES.get(name, name.replace("_", " "))
        group = "Training loss" if "loss" in column else f"Training {title}"
        lines = groups.setdefault("Validation" if name != column else group, [])
        lines.append((title, history.series(column)))
    charts = (_chart(title, "epoch", series, whole_x=True) for title, series in groups.items())
    return [chart for chart in charts if chart]


def _chart(
    title: str,
    x_title: str,
    series: Sequence[tuple[str, Points]],
    least_top: float = 0,
    whole_x: bool = False,
    marked: Points = (),
) -> Chart | None:
    """None if there is nothing to draw. Both axes start at zero."""
    drawn = [(name, _thinned(points)) for name, points in series[:MAX_LINES]]
    everything = [point for _, points in drawn for point in points]
    if not everything:
        return None
    xs, ys = zip(*everything, strict=True)
    x_ticks, y_ticks = _ticks(max(*xs, least_top), whole_x), _ticks(max(*ys, least_top))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / x_ticks[-1], 1), round(HEIGHT * (1 - y / y_ticks[-1]), 1)

    return Chart(
        title,
        x_title,
        [(place(x, 0)[0], f"{x:g}") for x in x_ticks],
        [(place(0, y)[1], f"{y:g}") for y in y_ticks],
        [Line(name, [place(*point) for point in points]) for name, points in drawn if points],
        [place(*point) for point in marked],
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
