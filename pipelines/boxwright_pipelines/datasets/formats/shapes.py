"""Upright boxes around the shapes that labelling tools draw."""

import math
from collections.abc import Iterable, Sequence

from boxwright_pipelines.config.data import BoxFormat
from boxwright_pipelines.datasets.formats.labels import Box, class_name, number


def from_four(label: object, values: Sequence[object], layout: BoxFormat) -> Box:
    """Four numbers as corners (xyxy), corner and size (xywh), or centre and size (cxcywh)."""
    if len(values) != 4:
        raise ValueError(f"a box has four numbers, not {len(values)}")
    x, y, third, fourth = map(number, values)
    if layout == "xyxy":
        return Box(class_name(label), x, y, third, fourth)
    if layout == "cxcywh":
        x, y = x - third / 2, y - fourth / 2
    return Box(class_name(label), x, y, x + third, y + fourth)


def around(label: object, points: Iterable[Sequence[object]]) -> Box:
    xs, ys = zip(*((number(x), number(y)) for x, y in points), strict=True)
    return Box(class_name(label), min(xs), min(ys), max(xs), max(ys))


def rotated(box: Box, degrees: object, pivot: tuple[float, float] | None = None) -> Box:
    """The box around `box` turned clockwise about `pivot`, by default its centre."""
    if not (angle := math.radians(number(degrees or 0))):
        return box
    origin = complex(*pivot or ((box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2))
    turn = complex(math.cos(angle), math.sin(angle))
    corners = (complex(x, y) for x in (box.x1, box.x2) for y in (box.y1, box.y2))
    turned = (origin + (corner - origin) * turn for corner in corners)
    return around(box.label, ((z.real, z.imag) for z in turned))._replace(ignored=box.ignored)
