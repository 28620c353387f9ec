"""Conversion between the three ways to write a box."""

import torch
from torch import Tensor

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

    first, second = boxes[..., :2], boxes[..., 2:]
    if in_fmt == "xywh":
        second = first + second
    elif in_fmt == "cxcywh":
        first, second = first - second / 2, first + second / 2

    if out_fmt == "xywh":
        second = second - first
    elif out_fmt == "cxcywh":
        first, second = (first + second) / 2, second - first
    return torch.cat([first, second], dim=-1)
