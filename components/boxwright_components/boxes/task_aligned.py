"""Matching that looks at the predictions (Feng et al., "TOOD", 2021)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boxwright_components.boxes.containment import PointIndex, inside_mask, rows_per_chunk
from boxwright_components.boxes.iou import box_iou, planar_iou, planes

# A box is widened to this many of the finest cells, so that even a tiny one holds some anchors.
LEAST_CELLS = 1.5
# Without a floor, a box that no prediction touches yet would never get an anchor.
LEAST_IOU = 1e-3
# Ranking only the anchors inside a box costs about this many times as much a pair as ranking all,
# and its set-up as much as this many pairs.
SPARSE_COST = 14
SPARSE_SET_UP = 120_000


class Alignment(NamedTuple):
    box: Tensor  # (batch, anchors) int64: the box that each anchor is assigned to
    target: Tensor  # (batch, anchors): the score it should give that box's class; 0 if unmatched


class Candidates(NamedTuple):
    """Each box's best anchors, (B, M, per_box). A place left over has a rank and an IoU of 0."""

    anchor: Tensor
    rank: Tensor
    iou: Tensor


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
    scaled so that its best anchor's is the best IoU reached. Nothing here waits for the device,
    and boxes are taken in chunks, so that memory does not grow with boxes x anchors.

    Args:
        points: (A, 2) anchor centres, in pixels.
        scores: (B, A, C) predicted probabilities.
        predicted: (B, A, 4) predicted corners, in pixels.
        boxes: (B, M, 4) true corners, in pixels; M is at least 1.
        labels: (B, M) classes; -1 marks a row that is not an object.
    """
    batch, anchors, _ = scores.shape
    rows = labels.shape[1]
    chosen, rank, iou = _candidates(
        points, scores, predicted, boxes, labels, LEAST_CELLS * finest_stride, min(per_box, anchors)
    )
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


def _candidates(
    points: Tensor,
    scores: Tensor,
    predicted: Tensor,
    boxes: Tensor,
    labels: Tensor,
    least_side: float,
    per_box: int,
) -> Candidates:
    index = PointIndex(points) if _search_pays(points, scores, boxes, labels) else None

    def best(boxes: Tensor, labels: Tensor) -> Candidates:
        if index:
            pairs = index.pairs(boxes[labels >= 0], least_side)
            return _best_of_pairs(pairs, scores, predicted, boxes, labels, per_box)
        inside = inside_mask(points, boxes, least_side).mul_(labels[..., None] >= 0)
        return _best_of_all(inside, scores, predicted, boxes, labels, per_box)

    rows = rows_per_chunk(points, boxes)
    if rows >= labels.shape[1]:
        return best(boxes, labels)
    chunks = map(best, boxes.split(rows, dim=1), labels.split(rows, dim=1))
    return Candidates(*(torch.cat(parts, dim=1) for parts in zip(*chunks, strict=True)))


def _search_pays(points: Tensor, scores: Tensor, boxes: Tensor, labels: Tensor) -> bool:
    """Whether the boxes are so many and small that it is faster to list the anchors inside them.

    That means looking at values, which is free on the CPU and a stall anywhere else.
    """
    saved = labels.numel() * len(points) - SPARSE_SET_UP
    if (
        saved <= 0
        or not boxes.is_cpu
        or {points.dtype, scores.dtype, boxes.dtype} != {torch.float32}
    ):
        return False
    x, y = points.numpy(force=True).T
    x1, y1, x2, y2 = boxes.numpy(force=True)[labels.numpy() >= 0].T
    covered = ((x2 - x1) * (y2 - y1)).sum()
    return bool(SPARSE_COST * len(points) * covered < saved * np.ptp(x) * np.ptp(y))


def _root(scores: Tensor) -> Tensor:
    """Times the IoU, this is the sixth root of score^0.5 x IoU^6, which ranks alike."""
    return scores.clamp(min=1e-12).pow_(1 / 12)


def _best_of_all(
    inside: Tensor, scores: Tensor, predicted: Tensor, boxes: Tensor, labels: Tensor, per_box: int
) -> Candidates:
    iou = box_iou(boxes, predicted).clamp_(min=LEAST_IOU).mul_(inside)
    own = torch.arange(len(boxes), device=scores.device)[:, None], labels
    few_classes = scores.shape[2] < labels.shape[1]  # the root is taken of the smaller table
    root = _root(scores).mT[own] if few_classes else _root(scores.mT[own])
    rank, anchor = root.mul_(iou).topk(per_box, dim=2)
    return Candidates(anchor, rank, iou.gather(2, anchor))


def _best_of_pairs(
    pairs: tuple[Tensor, Tensor],
    scores: Tensor,
    predicted: Tensor,
    boxes: Tensor,
    labels: Tensor,
    per_box: int,
) -> Candidates:
    """`pairs` are (box, anchor) by rising box, where boxes are counted without the padding."""
    box, anchor = pairs
    box = (labels >= 0).flatten().nonzero()[:, 0].take(box)
    image = box // labels.shape[1]
    truth = planes(boxes).flatten(1).index_select(1, box)
    iou = planar_iou(truth, planes(predicted[image, anchor])).clamp_(min=LEAST_IOU)
    rank = _root(scores[image, anchor, labels.take(box)]).mul_(iou)

    # One integer holds the box above the rank, whose bits sort as it does. NumPy's sort is
    # vectorised and torch's is not.
    order = np.argsort((box.numpy() << 32) - abs(rank.float().numpy()).view(np.int32))
    counts = box.bincount(minlength=labels.numel()).view(*labels.shape, 1)
    first = counts.flatten().cumsum(0).view_as(counts) - counts
    places = torch.arange(per_box)
    filled = places < counts
    best = torch.from_numpy(order).take((first + places)[filled])
    return Candidates(
        *(
            each.new_zeros(filled.shape).masked_scatter_(filled, each.take(best))
            for each in (anchor, rank, iou)
        )
    )
