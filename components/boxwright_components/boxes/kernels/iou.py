"""Pairwise IoU in one pass over the output, and the box arithmetic that all kernels share."""

# Triton reads annotations as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl
from torch import Tensor

from boxwright_components.boxes.kernels.launch import launch

TILE = 2048  # pairs a program


def pairwise_iou(boxes1: Tensor, boxes2: Tensor, generalized: bool) -> Tensor:
    """`box_iou` or `generalized_box_iou` of checked float32 boxes."""
    boxes1, boxes2 = boxes1.contiguous(), boxes2.contiguous()
    batches = [len(boxes) for boxes in (boxes1, boxes2) if boxes.ndim == 3]
    batch = next((size for size in batches if size != 1), 1)
    stride1, stride2 = (
        boxes.stride(0) if boxes.ndim == 3 and len(boxes) > 1 else 0 for boxes in (boxes1, boxes2)
    )
    height, width = boxes1.shape[-2], boxes2.shape[-2]
    out = boxes1.new_empty((batch, height, width) if batches else (height, width))
    columns = 128 if width > 64 else 16  # many anchors against a few boxes would waste a wide tile
    rows = TILE // columns
    tiles = batch * triton.cdiv(height, rows) * triton.cdiv(width, columns)
    launch(
        iou_kernel, (tiles,), boxes1, boxes2, out, height, width, stride1, stride2,
        GENERALIZED=generalized, ROWS=rows, COLUMNS=columns,
    )  # fmt: skip
    return out


@triton.jit
def load_boxes(boxes, index, present):
    """The four coordinates of each indexed box; one that is not present has no area."""
    first = boxes + index.to(tl.int64) * 4
    return (
        tl.load(first, mask=present, other=0.0),
        tl.load(first + 1, mask=present, other=0.0),
        tl.load(first + 2, mask=present, other=0.0),
        tl.load(first + 3, mask=present, other=0.0),
    )


@triton.jit
def _share(part, whole):
    return tl.math.div_rn(part, tl.where(whole <= 0.0, 1.0, whole))


@triton.jit
def _intersection_and_union(a, b):
    width = tl.maximum(tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0]), 0.0)
    height = tl.maximum(tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1]), 0.0)
    shared = width * height
    return shared, (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared


@triton.jit
def iou_of(a, b):
    shared, union = _intersection_and_union(a, b)
    return _share(shared, union)


@triton.jit(do_not_specialize=["height", "width", "stride1", "stride2"])
def iou_kernel(
    boxes1, boxes2, out, height, width, stride1, stride2,
    GENERALIZED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # Only a grid's first axis may exceed 65,535, so it carries all three coordinates.
    tile = tl.program_id(0)
    across, down = tl.cdiv(width, COLUMNS), tl.cdiv(height, ROWS)
    image = (tile // across // down).to(tl.int64)
    row = (tile // across % down) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tile % across) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    a = load_boxes(boxes1 + image * stride1, row, row < height)
    b = load_boxes(boxes2 + image * stride2, column, column < width)

    shared, union = _intersection_and_union(a, b)
    result = _share(shared, union)
    if GENERALIZED:
        hull_width = tl.maximum(tl.maximum(a[2], b[2]) - tl.minimum(a[0], b[0]), 0.0)
        hull_height = tl.maximum(tl.maximum(a[3], b[3]) - tl.minimum(a[1], b[1]), 0.0)
        hull = hull_width * hull_height
        result -= _share(hull - union, hull)
    inside = (row < height) & (column < width)
    tl.store(out + (image * height + row) * width + column, result, mask=inside)
