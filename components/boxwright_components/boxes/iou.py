"""Intersection over union, and its generalised form.

Results are float32, or float64 for float64 boxes. Two boxes without area have an IoU of 0, where
torchvision gives NaN. Every function here is differentiable.
"""

import torch
from torch import Tensor

from boxwright_components.boxes import kernels
from boxwright_components.boxes.formats import box_convert
from boxwright_components.boxes.inputs import check_boxes, check_shape, widen


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU of every pair: (N, 4) and (M, 4) give (N, M).

    (B, N, 4) and (B, M, 4) give (B, N, M); either side may be one set for the whole batch.
    """
    if fmt != "xyxy":
        boxes1, boxes2 = (box_convert(widen(each), fmt, "xyxy") for each in (boxes1, boxes2))
    return _pairwise(boxes1, boxes2, generalized=False)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The GIoU of every pair, from -1 to 1. Shapes are those of `box_iou`."""
    return _pairwise(boxes1, boxes2, generalized=True)


def paired_giou(a: Tensor, b: Tensor) -> Tensor:
    """The GIoU of each (..., 4) box with the box in the same place; shapes broadcast.

    Values and gradients stay finite for boxes without area, so `1 - paired_giou` is a loss.
    """
    check_boxes(a=a, b=b)
    return planar_giou(planes(a), planes(b))


def planes(boxes: Tensor) -> Tensor:
    """(..., 4) boxes as (4, ...) coordinates, the layout in which the CPU vectorises."""
    return widen(boxes).movedim(boxes.ndim - 1, 0).contiguous()  # -1 does not trace to ONNX


def planar_area(boxes: Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind()
    return (x2 - x1) * (y2 - y1)


def planar_intersection(a: Tensor, b: Tensor) -> Tensor:
    """The area shared by two sets of `planes` that broadcast against each other."""
    ax1, ay1, ax2, ay2 = a.unbind()
    bx1, by1, bx2, by2 = b.unbind()
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_min_(0)
    height = torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_min_(0)
    return width.mul_(height)


def planar_iou(a: Tensor, b: Tensor) -> Tensor:
    shared = planar_intersection(a, b)
    return shared.div_(_divisor((planar_area(a) + planar_area(b)).sub_(shared)))


def planar_giou(a: Tensor, b: Tensor) -> Tensor:
    shared = planar_intersection(a, b)
    union = planar_area(a) + planar_area(b) - shared
    width = torch.maximum(a[2], b[2]).sub_(torch.minimum(a[0], b[0])).clamp_min_(0)
    height = torch.maximum(a[3], b[3]).sub_(torch.minimum(a[1], b[1])).clamp_min_(0)
    hull = width.mul_(height)
    empty = hull - union
    return shared / _divisor(union) - empty / _divisor(hull)


def _divisor(area: Tensor) -> Tensor:
    """Put 1 in place of no area. Unlike an epsilon, this leaves every other quotient exact."""
    return torch.threshold_(area, 0.0, 1.0)


def _pairwise(boxes1: Tensor, boxes2: Tensor, *, generalized: bool) -> Tensor:
    for name, boxes, count in (("boxes1", boxes1, "N"), ("boxes2", boxes2, "M")):
        check_shape(name, boxes, *(("B", count, 4) if boxes.ndim > 2 else (count, 4)))
    if boxes1.ndim == boxes2.ndim == 3 and len(boxes1) != 1 and len(boxes2) != 1:
        check_shape("boxes2", boxes2, len(boxes1), "M", 4)

    boxes1, boxes2 = widen(boxes1), widen(boxes2)
    needs_gradient = torch.is_grad_enabled() and (boxes1.requires_grad or boxes2.requires_grad)
    if not needs_gradient and kernels.usable(boxes1, boxes2):
        from boxwright_components.boxes.kernels.iou import pairwise_iou

        return pairwise_iou(boxes1, boxes2, generalized)
    measure = planar_giou if generalized else planar_iou
    return measure(planes(boxes1).unsqueeze(-1), planes(boxes2).unsqueeze(-2))
