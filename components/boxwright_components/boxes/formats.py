"""Conversion between the three ways to write a box."""

from functools import partial

from torch import Tensor

from boxwright_components.boxes.axes import map_axes
from boxwright_components.boxes.inputs import check_boxes

FORMATS = ("xyxy", "xywh", "cxcywh")


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Rewrite (..., 4) boxes, as torchvision's function of this name does.

    "xyxy" is two corners, "xywh" the top left corner and the size, "cxcywh" the centre and the
    size.
    """
    check_boxes(boxes=boxes)
    for name in (in_fmt, out_fmt):
        if name not in FORMATS:
            raise ValueError(f"a box format is one of {', '.join(FORMATS)}, not {name!r}")
    if in_fmt == out_fmt:
        return boxes.clone()
    return map_axes(partial(_convert, in_fmt, out_fmt), boxes)


def _convert(in_fmt: str, out_fmt: str, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    if in_fmt == "xywh":
        second = first + second
    elif in_fmt == "cxcywh":
        half = second / 2
        first, second = first - half, first + half

    if out_fmt == "xywh":
        second = second - first
    elif out_fmt == "cxcywh":
        first, second = (first + second) / 2, second - first
    return first, second
