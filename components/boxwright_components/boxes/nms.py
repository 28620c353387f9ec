"""Greedy non-maximum suppression.

A box is dropped when its IoU with a better box that was kept is strictly over the threshold. Of
equal scores, the earlier box is the better. The threshold is taken at the boxes' precision, so an
IoU of 3/5 is not over 0.6 on any device.
"""

from collections.abc import Callable
from ctypes import c_float
from functools import cache

import numpy as np
import torch
from torch import Tensor

from boxwright_components.boxes import kernels
from boxwright_components.boxes.inputs import check_fraction, check_shape, widen
from boxwright_components.boxes.iou import planar_iou, planes
from boxwright_components.boxes.ranges import expand_ranges

BLOCK = 64  # boxes of each image that the torch version settles at a time
# It compares a box with the survivors of every class. So with several classes, more boxes than
# this and no cap to stop at, a class at a time is faster.
MANY = 512
# Up to this many boxes, and pairs of them that share a class, comparing those pairs at once is
# faster than a call of torchvision's kernel for each class.
FEW = 400
FEW_PAIRS = 8000


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The int64 indices of the (N, 4) boxes that survive, by falling score."""
    return _nms(boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each of the (N,) classes `idxs`; survivors of all classes by falling score.

    Classes are compared as they are. Shifting each class's boxes apart, the usual shortcut,
    rounds the coordinates and can change the result.
    """
    return _nms(boxes, scores, idxs, iou_threshold)


def _nms(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    check_shape("boxes", boxes, "N", 4)
    check_shape("scores", scores, boxes.shape[0])
    if labels is not None:
        check_shape("idxs", labels, boxes.shape[0])
    check_fraction("iou_threshold", iou_threshold)
    boxes, scores = widen(boxes), widen(scores)
    if kernels.usable(boxes):
        order = scores.argsort(descending=True, stable=True)
        labels = torch.zeros_like(order) if labels is None else labels[order]
        length = order.new_full((1,), len(order))
        kept, count = suppress_sorted(
            boxes[order][None], labels[None], length, iou_threshold, len(order)
        )
        return order[kept[0, : int(count)]]

    if boxes.dtype == torch.float32:
        # torchvision's CPU kernel compares with a float64 threshold, so 3/5 would be over 0.6.
        iou_threshold = c_float(iou_threshold).value
    if scores.dtype != boxes.dtype:  # it takes one type, and ranks keep their order in either
        scores = scores.unique(return_inverse=True)[1].to(boxes.dtype)
    if labels is None or labels.numel() == 0:
        return _torchvision_nms()(boxes, scores, iou_threshold)
    if boxes.is_cpu and boxes.shape[0] <= FEW:
        survivors = _pair_by_pair(boxes, scores, labels, iou_threshold)
        if survivors is not None:
            return survivors
    return _class_by_class(boxes, scores, labels, iou_threshold)


@cache
def _torchvision_nms() -> Callable[[Tensor, Tensor, float], Tensor]:
    import torchvision  # noqa: F401  (registers the operator, and is slow to import)

    return torch.ops.torchvision.nms.default


def _pair_by_pair(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float
) -> Tensor | None:
    """None for over FEW_PAIRS. In NumPy, whose calls cost a fraction of torch's at this size."""
    last = boxes.shape[0] - 1
    # Turned round twice, not negated, so that NaN comes first as it does in torch.
    order = last - scores.numpy(force=True)[::-1].argsort(kind="stable")[::-1]
    classes = labels.numpy(force=True)
    members = order[classes[order].argsort(kind="stable")]
    classes = classes[members]
    if classes[0] == classes[-1]:
        return _torchvision_nms()(boxes, scores, iou_threshold)
    start, stop = np.arange(1, last + 2), classes.searchsorted(classes, "right")
    if (stop - start).sum() > FEW_PAIRS:
        return None
    better, place = expand_ranges(members, start, stop)
    worse = members[place]
    over = _iou_of_pairs(boxes.numpy(force=True).T.copy(), better, worse) > iou_threshold
    alive = bytearray([True]) * len(order)
    for first, second in zip(better[over].tolist(), worse[over].tolist(), strict=True):
        if alive[first]:
            alive[second] = False
    return torch.from_numpy(order[np.frombuffer(alive, bool)[order]])


@np.errstate(all="ignore")  # 0 / 0 is over no threshold
def _iou_of_pairs(corners: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of (4, N) corners, rounded at each step as in torchvision's kernel."""
    size = corners[2:] - corners[:2]
    area = size[0] * size[1]
    a, b = corners.take(first, 1), corners.take(second, 1)
    low = np.maximum(a[:2], b[:2])
    overlap = np.maximum(np.minimum(a[2:], b[2:]), low) - low
    shared = overlap[0] * overlap[1]
    return shared / (area.take(first) + area.take(second) - shared)


def _class_by_class(boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float) -> Tensor:
    labels, order = labels.sort(stable=True)
    sizes = labels.unique_consecutive(return_counts=True)[1].tolist()
    classes = (each.split_with_sizes(sizes) for each in (order, boxes[order], scores[order]))
    survivors = [
        members.take(_torchvision_nms()(class_boxes, class_scores, iou_threshold))
        for members, class_boxes, class_scores in zip(*classes, strict=True)
    ]
    kept = torch.cat(survivors).sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)]


@torch.no_grad()
def suppress_sorted(
    boxes: Tensor, labels: Tensor, lengths: Tensor, iou_threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """NMS within a class for a whole batch whose rows already come by falling score.

    Takes (B, N, 4) boxes, (B, N) classes and the (B,) int64 number of leading rows that take part.
    Returns the (B, limit) positions of each image's first survivors, then zeros, and their (B,)
    count. Off the CPU it never waits for the device.
    """
    if kernels.usable(boxes):
        from boxwright_components.boxes.kernels.nms import suppress

        return suppress(boxes, labels, lengths, iou_threshold, limit)
    if boxes.is_cpu and limit >= labels.shape[1] and (lengths > MANY).any() and labels.any():
        return _image_by_image(boxes, labels, lengths, iou_threshold, limit)
    return _block_by_block(boxes, labels, lengths, iou_threshold, limit)


def _image_by_image(
    boxes: Tensor, labels: Tensor, lengths: Tensor, iou_threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    kept, count = lengths.new_zeros(len(boxes), limit), torch.zeros_like(lengths)
    for image, length in enumerate(lengths.tolist()):
        ranks = torch.arange(length, 0, -1, dtype=boxes.dtype)
        found = _nms(boxes[image, :length], ranks, labels[image, :length], iou_threshold)[:limit]
        kept[image, : len(found)], count[image] = found, len(found)
    return kept, count


def _block_by_block(
    boxes: Tensor, labels: Tensor, lengths: Tensor, iou_threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    batch, length = labels.shape
    coordinates = planes(boxes)
    labels = labels.to(coordinates.dtype)  # exact up to 2^24 classes, and compared much faster
    kept = lengths.new_zeros((batch, limit + 1))  # the last column takes the rest
    count = kept.new_zeros(batch)
    for start in range(0, length, BLOCK):
        # Looking at values to save work is free on the CPU, and a stall anywhere else.
        if boxes.is_cpu and not ((lengths > start) & (count < limit)).any():
            break
        earlier = kept[:, : int(count.max()) if boxes.is_cpu else min(start, limit)]
        block = torch.arange(start, min(start + BLOCK, length), device=boxes.device)
        # The unused places of `earlier` name box 0, which is kept if any box is.
        rivals = torch.cat([earlier, block.expand(batch, -1)], dim=1)
        clashes = _clashes(coordinates, labels, rivals, start, iou_threshold)
        alive = (block < lengths[:, None]) & (clashes[:, : -len(block)].sum(dim=1) == 0)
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
