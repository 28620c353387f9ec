"""MultiBox matching in two launches, with no anchors x boxes matrix.

A box's bid for an anchor is one int64: the IoU's bits above the anchor's index, inverted. IoUs are
not negative, so the greatest bid is the best IoU with the lowest anchor, and an atomic maximum
finds it whatever the order in which programs run. Zero is no bid.
"""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from boxwright_components.boxes.kernels.iou import iou_of, load_boxes
from boxwright_components.boxes.kernels.launch import launch

INDEX_BITS = tl.constexpr(0x7FFFFFFF)


def match(anchors: Tensor, boxes: Tensor, iou_threshold: float, min_iou: float) -> Tensor:
    """`match_anchors` for float32 input whose padding rows have no area."""
    anchors, boxes = anchors.contiguous(), boxes.contiguous()
    batch, box_count, _ = boxes.shape
    anchor_count = len(anchors)
    matches = boxes.new_empty((batch, anchor_count), dtype=torch.int64)
    claimed = boxes.new_zeros((batch, anchor_count), dtype=torch.int8)
    bids = matches.new_zeros((batch, box_count))
    shared = (anchors, boxes, matches, bids, anchor_count, box_count, min_iou)

    block = 256  # and one warp, so that the reduction for each box needs no barrier
    grid = (batch * triton.cdiv(anchor_count, block),)
    launch(maxima_kernel, grid, *shared, float(iou_threshold), BLOCK=block, num_warps=1)
    rows = max(256, triton.next_power_of_2(box_count))  # each size is compiled anew
    launch(claim_kernel, (batch,), *shared, claimed, ROWS=rows, BLOCK=2048, num_warps=8)
    return matches


@triton.jit
def _bids(iou, anchor, min_iou):
    bid = (iou.to(tl.int32, bitcast=True).to(tl.int64) << 32) | (anchor ^ INDEX_BITS).to(tl.int64)
    return tl.where(iou > min_iou, bid, 0)


@triton.jit(do_not_specialize=["anchor_count", "box_count"])
def maxima_kernel(
    anchors, boxes, matches, bids, anchor_count, box_count, min_iou, iou_threshold,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """For a block of one image's anchors: each one's best box, and each box's best bid."""
    blocks = tl.cdiv(anchor_count, BLOCK)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    anchor = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    anchor_boxes = load_boxes(anchors, anchor, anchor < anchor_count)
    best_iou = tl.zeros([BLOCK], tl.float32) + iou_threshold
    best_row = tl.full([BLOCK], -1, tl.int32)
    row = tl.zeros([], tl.int32)
    while row < box_count:
        box = load_boxes(boxes, image * box_count + row, row < box_count)
        if box[2] > box[0]:
            iou = iou_of(box, anchor_boxes)
            best_row = tl.where(iou > best_iou, row, best_row)
            best_iou = tl.maximum(iou, best_iou)
            bid = tl.max(_bids(iou, anchor, min_iou), axis=0)
            tl.atomic_max(bids + image * box_count + row, bid, mask=bid > 0, sem="relaxed")
        row += 1
    place = matches + image * anchor_count + anchor
    tl.store(place, best_row.to(tl.int64), mask=anchor < anchor_count)


@triton.jit(do_not_specialize=["anchor_count", "box_count"])
def claim_kernel(
    anchors, boxes, matches, bids, anchor_count, box_count, min_iou, claimed,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Grant one image's bids from the best down. A box whose anchor has gone bids again."""
    image = tl.program_id(0).to(tl.int64)
    matches += image * anchor_count
    claimed += image * anchor_count
    rows = tl.arange(0, ROWS)
    waiting = tl.load(bids + image * box_count + rows, mask=rows < box_count, other=0)
    granted = tl.full([ROWS], -1, tl.int32)
    top = tl.max(waiting, axis=0)
    while top > 0:
        row = tl.min(tl.where(waiting == top, rows, ROWS), axis=0)
        anchor = (top & INDEX_BITS).to(tl.int32) ^ INDEX_BITS
        bid = tl.zeros([], tl.int64)
        # Asked of registers, not of `claimed`: a warp that ran ahead could have written there.
        if tl.max((granted == anchor).to(tl.int32), axis=0) > 0:
            box = load_boxes(boxes, image * box_count + row, row < box_count)
            tl.debug_barrier()  # makes the writes to `claimed` visible to every warp
            bid = _best_free_bid(box, anchors, claimed, anchor_count, min_iou, BLOCK)
        else:
            granted = tl.where(rows == row, anchor, granted)
            tl.store(matches + anchor, row.to(tl.int64))
            tl.store(claimed + anchor, 1)
        waiting = tl.where(rows == row, bid, waiting)
        top = tl.max(waiting, axis=0)


@triton.jit
def _best_free_bid(box, anchors, claimed, anchor_count, min_iou, BLOCK: tl.constexpr):
    best = tl.zeros([BLOCK], tl.int64)
    start = tl.zeros([], tl.int32)
    while start < anchor_count:
        anchor = start + tl.arange(0, BLOCK)
        free = tl.load(claimed + anchor, mask=anchor < anchor_count, other=1) == 0
        iou = iou_of(box, load_boxes(anchors, anchor, free))
        best = tl.maximum(best, _bids(iou, anchor, min_iou))
        start += BLOCK
    return tl.max(best, axis=0)
