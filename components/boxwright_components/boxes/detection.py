"""From every anchor's scores to a fixed number of detections, for a whole batch at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from boxwright_components.boxes.inputs import check_fraction, check_shape, widen
from boxwright_components.boxes.nms import suppress_sorted
from boxwright_components.boxes.ranking import stable_top


class Detections(NamedTuple):
    """K rows an image, by falling score. Rows past an image's count are zero."""

    boxes: Tensor  # (B, K, 4)
    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K) int64
    count: Tensor  # type: ignore[assignment]  # (B,) int64; hides tuple.count


def select_detections(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_candidates: int,
    max_detections: int,
) -> Detections:
    """Capped NMS for (B, A, 4) boxes with (B, A, C) class scores.

    Of each image's (anchor, class) pairs that score strictly over `score_threshold`, the
    `max_candidates` best go through NMS within a class, and the `max_detections` best survivors
    are returned. Of equal scores the lower anchor wins, then the lower class. On CUDA nothing
    waits for the device. Gradients flow to the chosen boxes and scores.
    """
    check_shape("boxes", boxes, "B", "A", 4)
    check_shape("scores", scores, *boxes.shape[:2], "C")
    check_fraction("iou_threshold", iou_threshold)
    for name, cap in (("max_candidates", max_candidates), ("max_detections", max_detections)):
        if cap < 1:
            raise ValueError(f"{name} must be at least 1, not {cap}")
    boxes, scores = widen(boxes), widen(scores)
    if scores.numel() == 0:  # one pair that cannot pass gives the gathers below a row to read
        boxes = boxes.new_zeros(len(boxes), 1, 4)
        scores = scores.new_full((len(boxes), 1, 1), -math.inf)

    anchors, labels, scores = _best_pairs(scores, max_candidates)
    boxes = _rows(boxes, anchors)
    lengths = (scores > score_threshold).sum(dim=1)
    kept, count = suppress_sorted(boxes, labels, lengths, iou_threshold, max_detections)
    unused = torch.arange(max_detections, device=count.device) >= count[:, None]
    return Detections(
        _rows(boxes, kept).masked_fill(unused[..., None], 0),
        scores.gather(1, kept).masked_fill(unused, 0),
        labels.gather(1, kept).masked_fill(unused, 0),
        count,
    )


def _best_pairs(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The anchor, class and score, each (B, count), of the best pairs. NaN ranks last."""
    scores = scores.nan_to_num(-math.inf, math.inf, -math.inf)
    _, anchor_count, class_count = scores.shape
    shortlist = None
    if class_count > 4 and anchor_count > 2 * count:  # below these, a shortlist saves no time
        # The best pairs all belong to the `count` anchors with the best single scores.
        shortlist = stable_top(scores.amax(dim=2), count).sort(dim=1).values
        scores = _rows(scores, shortlist)
    scores = scores.flatten(1)
    pairs = stable_top(scores, count)
    anchors = pairs // class_count
    if shortlist is not None:
        anchors = shortlist.gather(1, anchors)
    return anchors, pairs % class_count, scores.gather(1, pairs)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return table.gather(1, indices[..., None].expand(-1, -1, table.shape[2]))
