"""Boxes as offsets from anchors, and back. The two functions are inverses."""

import math

import torch
from torch import Tensor

from boxwright_components.boxes.inputs import check_boxes, widen

# SSD's "variances" of 0.1 and 0.2, which bring typical offsets to a spread of about 1.
CENTRE_SCALE = 10.0
SIZE_SCALE = 5.0
# A box is taken to be within a million times its anchor's size, either way, so that neither a
# box without area nor a wild prediction becomes infinite.
MAX_LOG_RATIO = math.log(1e6)


def encode_offsets(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The (dx, dy, dw, dh) that move each anchor onto its box; (..., 4) shapes broadcast."""
    check_boxes(boxes=boxes, anchors=anchors)
    x, y, width, height = _centre_and_size(boxes)
    anchor_x, anchor_y, anchor_width, anchor_height = _centre_and_size(anchors)
    offsets = [
        (x - anchor_x) / anchor_width * CENTRE_SCALE,
        (y - anchor_y) / anchor_height * CENTRE_SCALE,
        (width / anchor_width).log().clamp(min=-MAX_LOG_RATIO) * SIZE_SCALE,
        (height / anchor_height).log().clamp(min=-MAX_LOG_RATIO) * SIZE_SCALE,
    ]
    return torch.stack(offsets, dim=-1)


def decode_offsets(offsets: Tensor, anchors: Tensor) -> Tensor:
    """The boxes, not clipped, that offsets make of their anchors; (..., 4) shapes broadcast."""
    check_boxes(offsets=offsets, anchors=anchors)
    dx, dy, dw, dh = widen(offsets).unbind(-1)
    anchor_x, anchor_y, anchor_width, anchor_height = _centre_and_size(anchors)
    x = dx / CENTRE_SCALE * anchor_width + anchor_x
    y = dy / CENTRE_SCALE * anchor_height + anchor_y
    half_width = (dw / SIZE_SCALE).clamp(max=MAX_LOG_RATIO).exp() * (anchor_width / 2)
    half_height = (dh / SIZE_SCALE).clamp(max=MAX_LOG_RATIO).exp() * (anchor_height / 2)
    return torch.stack([x - half_width, y - half_height, x + half_width, y + half_height], dim=-1)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x1, y1, x2, y2 = widen(boxes).unbind(-1)
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
