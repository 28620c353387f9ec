"""Matching that looks at the predictions (Feng et al., "TOOD", 2021)."""

from typing import NamedTuple

import torch
from torch import Tensor

from boxwright_components.boxes.iou import box_iou

# A box is widened to this many of the finest cells, so that even a tiny one holds some anchors.
LEAST_CELLS = 1.5


class Alignment(NamedTuple):
    box: Tensor  # (batch, anchors) int64: the box that each anchor answers for
    target: Tensor  # (batch, anchors): the score it should give that box's class; 0 if unmatched


def points_in_boxes(points: Tensor, boxes: Tensor, least_side: float = 0.0) -> Tensor:
    """Whether each of (A, 2) points lies strictly inside each of (B, M, 4) boxes: (B, M, A)."""
    centre = (boxes[..., :2, None] + boxes[..., 2:, None]) / 2
    half = (boxes[..., 2:, None] - boxes[..., :2, None]).clamp(min=least_side) / 2
    inside = (points.T.contiguous() - centre).abs_() < half
    return inside[:, :, 0] & inside[:, :, 1]


@torch.no_grad()
def match_task_aligned(
    points: Tensor,
    scores: Tensor,
    predicted: Tensor,
    boxes: Tensor,
    labels: Tensor,
    *,
    finest_stride: int,
    per_box: int = 10,
) -> Alignment:
    """Give each box the anchors inside it that rank best by score^0.5 x IoU^6.

    An anchor that several boxes want goes to the one that it overlaps most. A box's targets are
    scaled so that its best anchor's is the best IoU reached. Nothing here waits for the device.

    Args:
        points: (A, 2) anchor centres, in pixels.
        scores: (B, A, C) predicted probabilities.
        predicted: (B, A, 4) predicted corners, in pixels.
        boxes: (B, M, 4) true corners, in pixels; M is at least 1.
        labels: (B, M) classes; -1 marks a row that is not an object.
    """
    batch, anchors, _ = scores.shape
    rows = labels.shape[1]
    inside = points_in_boxes(points, boxes, LEAST_CELLS * finest_stride) & (labels >= 0)[..., None]
    # Without a floor, a box that no prediction touches yet would never get an anchor.
    iou = box_iou(boxes, predicted).clamp_(min=1e-3).mul_(inside)
    images = torch.arange(batch, device=scores.device)[:, None]
    # The sixth root of score^0.5 x IoU^6 ranks alike, and takes its power before the gather.
    rank = scores.clamp(min=1e-12).pow(1 / 12).transpose(1, 2)[images, labels].mul_(iou)
    rank, chosen = rank.topk(min(per_box, anchors), dim=2)
    iou = iou.gather(2, chosen)

    # From here on only the (B, M, per_box) chosen pairs matter.
    flat = chosen.flatten(1)
    row = torch.arange(rows, device=scores.device)[None, :, None].expand_as(chosen)

    def most_by_anchor(values: Tensor) -> Tensor:
        return values.new_zeros(batch, anchors).scatter_reduce_(1, flat, values.flatten(1), "amax")

    def by_pair(values: Tensor) -> Tensor:
        return values.gather(1, flat).view_as(chosen)

    closest = (iou > 0) & (iou == by_pair(most_by_anchor(iou)))
    box = most_by_anchor(row * closest)
    won = closest & (row == by_pair(box))
    alignment = rank.pow(6) * won
    best_alignment = alignment.amax(2, keepdim=True).clamp(min=torch.finfo(rank.dtype).tiny)
    target = alignment / best_alignment * (iou * won).amax(2, keepdim=True)
    return Alignment(box, most_by_anchor(target))
