"""MultiBox matching: which labelled box, if any, each anchor should learn."""

import torch
from torch import Tensor

from boxwright_components.boxes import kernels
from boxwright_components.boxes.inputs import check_fraction, check_shape, widen
from boxwright_components.boxes.iou import planar_iou, planes

MIN_IOU = 1e-6  # as in MXNet, a box claims no anchor that it overlaps by less than this
MAX_KERNEL_BOXES = 4096  # the kernel keeps an image's boxes in one program's registers
# IoUs that the torch version holds at a time: what fits a CPU's cache, or keeps a GPU busy.
CPU_TILE, GPU_TILE = 2**18, 2**24


@torch.no_grad()
def match_anchors(
    anchors: Tensor, boxes: Tensor, valid: Tensor | None = None, iou_threshold: float = 0.5
) -> Tensor:
    """For (A, 4) anchors and (B, N, 4) boxes, the (B, A) int64 index of each anchor's box, or -1.

    The best remaining (anchor, box) pair is taken until each box has an anchor. Every other anchor
    then gets its best box if their IoU is strictly over the threshold. Ties go to the lower
    anchor, then the lower box. `valid`, (B, N), is false for padding. A box that overlaps no free
    anchor, such as one without area, gets none. On CUDA nothing waits for the device.
    """
    check_shape("anchors", anchors, "A", 4)
    check_shape("boxes", boxes, "B", "N", 4)
    check_fraction("iou_threshold", iou_threshold)
    anchors, boxes = widen(anchors), widen(boxes)
    # A box without area overlaps nothing, so that is what padding and broken rows become.
    real = boxes.isfinite().all(dim=2)
    if valid is not None:
        check_shape("valid", valid, *boxes.shape[:2])
        real &= valid.bool()
    boxes = torch.where(real[..., None], boxes, 0)
    if boxes.numel() == 0 or len(anchors) == 0:
        return boxes.new_full((len(boxes), len(anchors)), -1, dtype=torch.int64)

    if kernels.usable(anchors, boxes) and boxes.shape[1] <= MAX_KERNEL_BOXES:
        from boxwright_components.boxes.kernels.matching import match

        return match(anchors, boxes, iou_threshold, MIN_IOU)
    anchors, boxes = planes(anchors), planes(boxes)
    matches, best_iou, best_anchor = _maxima(anchors, boxes, iou_threshold)
    _claim_anchors(anchors, boxes, matches, best_iou, best_anchor)
    return matches


def _maxima(anchors: Tensor, boxes: Tensor, iou_threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each anchor's best box over the threshold or -1; each box's best IoU, and with what anchor.

    Goes through the label rows, a few of every image at a time, and keeps only the maxima.
    """
    _, batch, rows = boxes.shape
    numbers = torch.arange(1, rows + 1, device=boxes.device)
    # With the fullest images first, the CPU can leave out those that have only padding left.
    used, order = ((boxes[2] > boxes[0]) * numbers).amax(dim=1).sort(descending=True)
    ends = used.tolist() if boxes.is_cpu else [rows] * batch
    boxes = boxes[:, order]
    anchor_iou = torch.full_like(anchors[0] + boxes[0, :, :1], iou_threshold)
    anchor_box = torch.zeros_like(anchor_iou)  # counted from 1
    box_iou, box_anchor = anchor_iou.new_zeros(batch, rows), order.new_zeros(batch, rows)
    countdown = (rows - numbers + 1).to(anchor_iou.dtype)[:, None]
    tile = CPU_TILE if boxes.is_cpu else GPU_TILE
    start = 0
    while busy := sum(end > start for end in ends):
        part = slice(start, min(ends[0], start + max(1, tile // anchor_iou[:busy].numel())))
        iou = planar_iou(boxes[:, :busy, part, None], anchors)
        box_iou[:busy, part], box_anchor[:busy, part] = _row_maxima(iou)
        # An argmax over the boxes in floats alone: on the CPU, `max`, `where` and boolean results
        # are all several times slower.
        best = iou.amax(dim=1)
        number = rows + 1 - iou.eq_(best[:, None]).mul_(countdown[part]).amax(dim=1)
        anchor_box[:busy].clamp_min_(number.mul_(best.clone().gt_(anchor_iou[:busy])))
        anchor_iou[:busy].clamp_min_(best)
        start = part.stop
    back = order.argsort()
    return anchor_box[back].long().sub_(1), box_iou[back], box_anchor[back]


def _claim_anchors(
    anchors: Tensor, boxes: Tensor, matches: Tensor, best_iou: Tensor, best_anchor: Tensor
) -> None:
    """Write into `matches` the anchor that each box claims.

    A box and an anchor that are each other's best remaining choice would be paired whatever the
    others do, so a round takes all such pairs at once. That is at least one pair an image.
    """
    batch, rows = best_iou.shape
    spare = anchors.shape[1]  # a column for the writes of boxes that claim nothing this round
    owners = matches.new_full((batch, spare + 1), -1)
    numbers = torch.arange(rows, device=boxes.device).expand(batch, rows)
    tile = CPU_TILE if boxes.is_cpu else GPU_TILE
    every_box = torch.arange(batch * rows, device=boxes.device)
    waiting = best_iou > MIN_IOU
    for _ in range(rows):
        suitors = planar_iou(anchors[:, best_anchor, None], (boxes * waiting)[:, :, None])
        won = waiting & (_row_maxima(suitors)[1] == numbers)
        owners.scatter_(1, torch.where(won, best_anchor, spare), numbers)
        waiting &= ~won
        if boxes.is_cpu and not waiting.any():
            break
        outbid = waiting & (owners.gather(1, best_anchor) >= 0)
        stale = every_box[outbid.flatten()] if boxes.is_cpu else every_box
        for part in stale.split(max(1, tile // spare)) if len(stale) else ():
            iou = planar_iou(boxes.flatten(1)[:, part, None], anchors)
            iou.masked_fill_(owners[part // rows, :spare] >= 0, 0)
            best_iou.view(-1)[part], best_anchor.view(-1)[part] = _row_maxima(iou)
        waiting &= best_iou > MIN_IOU
    matches.copy_(torch.where(owners[:, :spare] >= 0, owners[:, :spare], matches))


def _row_maxima(iou: Tensor) -> tuple[Tensor, Tensor]:
    """The maxima along the last dimension, and where each first occurs."""
    if iou.is_cpu:  # NumPy's argmax is vectorised and torch's is not
        return iou.amax(dim=-1), torch.from_numpy(iou.numpy().argmax(axis=-1))
    return iou.max(dim=-1)
