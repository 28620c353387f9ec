"""Greedy non-maximum suppression.

A box is dropped when its IoU with a better box that was kept is strictly over the threshold. Of
equal scores, the earlier box is the better.
"""

import torch
from torch import Tensor

from boxwright_components.boxes import kernels
from boxwright_components.boxes.inputs import check_fraction, check_shape, widen
from boxwright_components.boxes.iou import planar_iou, planes

BLOCK = 64  # boxes of each image that the torch version settles at a time


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The int64 indices of the (N, 4) boxes that survive, by falling score."""
    return _nms(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each of the (N,) classes `idxs`; survivors of all classes by falling score.

    Classes are compared as they are. Shifting each class's boxes apart, the usual shortcut,
    rounds the coordinates and can change the answer.
    """
    return _nms(boxes, scores, idxs, iou_threshold)


def _nms(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    check_shape("boxes", boxes, "N", 4)
    check_shape("scores", scores, len(boxes))
    if labels is not None:
        check_shape("idxs", labels, len(boxes))
    check_fraction("iou_threshold", iou_threshold)
    boxes, scores = widen(boxes), widen(scores)
    if kernels.usable(boxes) or (labels is not None and not boxes.is_cpu):
        order = scores.argsort(descending=True, stable=True)
        labels = torch.zeros_like(order) if labels is None else labels[order]
        valid = torch.ones_like(order, dtype=torch.bool)
        kept, count = suppress_sorted(
            boxes[order][None], labels[None], valid[None], iou_threshold, len(order)
        )
        return order[kept[0, : int(count)]]

    import torchvision  # noqa: F401  (registers the operator, and takes a second to import)

    if boxes.dtype != scores.dtype:
        boxes, scores = boxes.double(), scores.double()
    if labels is None:
        return torch.ops.torchvision.nms(boxes, scores, iou_threshold)
    labels, by_class = labels.sort(stable=True)
    survives = torch.zeros_like(labels, dtype=torch.bool)
    for members in by_class.split(labels.unique_consecutive(return_counts=True)[1].tolist()):
        kept = torch.ops.torchvision.nms(boxes[members], scores[members], iou_threshold)
        survives[members[kept]] = True
    kept = survives.nonzero()[:, 0]
    return kept[scores[kept].argsort(descending=True, stable=True)]


@torch.no_grad()
def suppress_sorted(
    boxes: Tensor, labels: Tensor, valid: Tensor, iou_threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """NMS within a class for a whole batch whose rows already come by falling score.

    Takes (B, N, 4) boxes, (B, N) integer labels and (B, N) flags for the rows that take part.
    Returns the (B, limit) positions of each image's first survivors, then zeros, and their (B,)
    count. Off the CPU it never waits for the device.
    """
    if kernels.usable(boxes):
        from boxwright_components.boxes.kernels.nms import suppress

        return suppress(boxes, labels, valid, iou_threshold, limit)

    batch, length = valid.shape
    coordinates = planes(boxes)
    kept = labels.new_zeros((batch, limit + 1), dtype=torch.int64)  # the last column takes the rest
    count = kept.new_zeros(batch)
    for start in range(0, length, BLOCK):
        # Looking at values to save work is free on the CPU, and a stall anywhere else.
        if boxes.is_cpu and not (valid[:, start:].any(dim=1) & (count < limit)).any():
            break
        earlier = kept[:, : int(count.max()) if boxes.is_cpu else min(start, limit)]
        block = torch.arange(start, min(start + BLOCK, length), device=boxes.device)
        # The unused places of `earlier` name box 0, which is valid and kept if any box is.
        rivals = torch.cat([earlier, block.expand(batch, -1)], dim=1)
        clashes = _clashes(coordinates, labels, rivals, start, iou_threshold)
        alive = valid[:, start : start + BLOCK] & (clashes[:, : -len(block)].sum(dim=1) == 0)
        alive = _settle(alive, clashes[:, -len(block) :])
        places = torch.where(alive, count[:, None] + alive.cumsum(dim=1) - 1, limit)
        kept.scatter_(1, places.clamp_max_(limit), block.expand(batch, -1))
        count = (count + alive.sum(dim=1)).clamp_max_(limit)
    return kept[:, :limit], count


def _clashes(
    coordinates: Tensor, labels: Tensor, rivals: Tensor, start: int, iou_threshold: float
) -> Tensor:
    """(B, rivals, block): 1.0 where a rival would suppress a box of the block at `start`."""
    block = slice(start, start + BLOCK)
    rival_boxes = coordinates.gather(2, rivals.expand(4, -1, -1))
    over = planar_iou(rival_boxes[..., None], coordinates[:, :, None, block]).gt_(iou_threshold)
    same_class = torch.empty_like(over)
    torch.eq(labels.gather(1, rivals)[..., None], labels[:, None, block], out=same_class)
    return over.mul_(same_class)


def _settle(alive: Tensor, clashes: Tensor) -> Tensor:
    """The greedy choice within a block, as the fixed point of "no earlier survivor clashes".

    Round n makes the first n boxes final, and a few rounds usually settle them all.
    """
    clashes = clashes.triu(1)
    survivors = alive
    for _ in range(alive.shape[1] - 1):
        previous = survivors
        survivors = alive & ((previous[:, None].to(clashes.dtype) @ clashes)[:, 0] == 0)
        if alive.is_cpu and torch.equal(survivors, previous):
            break
    return survivors
