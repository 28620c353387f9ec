"""Boxes as offsets from anchors, and back. The two functions are inverses."""

import math

import torch
from torch import Tensor

from boxwright_components.boxes.axes import map_axes
from boxwright_components.boxes.inputs import check_boxes, widen

# SSD's "variances" of 0.1 and 0.2, which bring typical offsets to a spread of about 1.
CENTRE_SCALE = 10.0
SIZE_SCALE = 5.0
# A box is taken to be within a million times its anchor's size, either way, so that neither a
# box without area nor a wild prediction becomes infinite.
MAX_RATIO = 1e6


def encode_offsets(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The (dx, dy, dw, dh) that move each anchor onto its box; (..., 4) shapes broadcast."""
    check_boxes(boxes=boxes, anchors=anchors)
    return map_axes(_encode, widen(boxes), widen(anchors))


def _encode(
    low: Tensor, high: Tensor, anchor_low: Tensor, anchor_high: Tensor
) -> tuple[Tensor, Tensor]:
    size, anchor_size = high - low, anchor_high - anchor_low
    shift = ((low + high) - (anchor_low + anchor_high)) / anchor_size * (CENTRE_SCALE / 2)
    growth = (size / anchor_size).clamp(min=1 / MAX_RATIO).log() * SIZE_SCALE
    return shift, growth


def decode_offsets(offsets: Tensor, anchors: Tensor) -> Tensor:
    """The boxes, not clipped, that offsets make of their anchors; (..., 4) shapes broadcast."""
    check_boxes(offsets=offsets, anchors=anchors)
    # A coordinate at a time: this runs on every anchor, and the CPU is slow on rows of two.
    dx, dy, dw, dh = widen(offsets).unbind(-1)
    x1, y1, x2, y2 = widen(anchors).unbind(-1)
    width, height = x2 - x1, y2 - y1
    x = dx / CENTRE_SCALE * width + (x1 + x2) / 2
    y = dy / CENTRE_SCALE * height + (y1 + y2) / 2
    half_width = (dw / SIZE_SCALE).clamp(max=math.log(MAX_RATIO)).exp() * (width / 2)
    half_height = (dh / SIZE_SCALE).clamp(max=math.log(MAX_RATIO)).exp() * (height / 2)
    return torch.stack([x - half_width, y - half_height, x + half_width, y + half_height], dim=-1)
