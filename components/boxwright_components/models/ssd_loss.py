"""The default detector's loss: a class score trained towards IoU, GIoU, and DFL."""

import torch
from torch import Tensor
from torch.nn import functional as F

from boxwright_components.boxes.containment import points_in_any_box
from boxwright_components.boxes.iou import paired_giou
from boxwright_components.boxes.task_aligned import match_task_aligned
from boxwright_components.models.ssd import SSDOutput, boxes_to_distances, sides_to_boxes

CLASS_WEIGHT = 0.5
GIOU_WEIGHT = 7.5
DFL_WEIGHT = 1.5
ANCHORS_PER_BOX = 10


def ssd_loss(
    output: SSDOutput, boxes: Tensor, labels: Tensor, ignored: Tensor, finest_stride: int
) -> dict[str, Tensor]:
    """The weighted terms of the loss, by name. Nothing here waits for the device.

    Args:
        boxes: (B, M, 4) corners in pixels; M is at least 1.
        labels: (B, M) classes; -1 marks padding.
        ignored: (B, R, 4) regions whose unmatched anchors are neither object nor background;
            a row without area is padding.
    """
    with torch.no_grad():
        box, target = match_task_aligned(
            output.points,
            output.logits.sigmoid(),
            output.boxes(),
            boxes,
            labels,
            finest_stride=finest_stride,
            per_box=ANCHORS_PER_BOX,
        )
        label = labels.gather(1, box).clamp(min=0)
        wanted = torch.zeros_like(output.logits).scatter_(2, label[..., None], target[..., None])
        counted = (target > 0) | ~points_in_any_box(output.points, ignored)
        total = target.sum().clamp(min=1)
        # A fixed number of anchors that surely includes the matched ones; the rest weigh nothing.
        weight, anchor = target.topk(min(ANCHORS_PER_BOX * boxes.shape[1], target.shape[1]))
        truth = boxes.gather(1, box.gather(1, anchor)[..., None].expand(-1, -1, 4))

    classes = F.binary_cross_entropy_with_logits(
        output.logits, wanted, counted[..., None].float(), reduction="sum"
    )
    sides = output.sides.gather(1, anchor[..., None].expand(-1, -1, output.sides.shape[2])).float()
    points, strides = output.points[anchor], output.strides[anchor]
    giou = paired_giou(sides_to_boxes(sides, points, strides), truth)
    dfl = distribution_focal_loss(sides, boxes_to_distances(truth, points, strides))
    return {
        "class_loss": CLASS_WEIGHT * classes / total,
        "giou_loss": GIOU_WEIGHT * ((1 - giou) * weight).sum() / total,
        "dfl_loss": DFL_WEIGHT * (dfl * weight).sum() / total,
    }


def distribution_focal_loss(sides: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy (B, K) against each distance shared between the two bins around it."""
    log_shares = sides.unflatten(2, (4, -1)).log_softmax(3)
    bins = torch.arange(log_shares.shape[3], device=sides.device)
    wanted = (1 - (bins - distances.clamp(0, len(bins) - 1)[..., None]).abs()).clamp(min=0)
    return -(wanted * log_shares).sum(3).mean(2)
