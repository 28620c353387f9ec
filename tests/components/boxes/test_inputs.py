import re

import pytest
from torch import zeros

import boxwright_components as ops

ANCHORS = zeros(1, 5, 4)
MISTAKES = {
    "boxes1 must have shape (N, 4), not (4,)": lambda: ops.box_iou(zeros(4), zeros(1, 4)),
    "boxes2 must have shape (2, M, 4)": lambda: ops.box_iou(zeros(2, 1, 4), zeros(3, 1, 4)),
    "b must have shape (..., 4)": lambda: ops.paired_giou(zeros(2, 4), zeros(2, 5)),
    "a and b must have shapes that broadcast": lambda: ops.paired_giou(zeros(2, 4), zeros(3, 4)),
    "one of xyxy, xywh, cxcywh": lambda: ops.box_convert(zeros(4), "xyxy", "yolo"),
    "scores must have shape (3,), not (3, 1)": lambda: ops.nms(zeros(3, 4), zeros(3, 1), 0.5),
    "iou_threshold must be between 0 and 1": lambda: ops.nms(zeros(3, 4), zeros(3), 50),
    "idxs must have shape (3,)": lambda: ops.batched_nms(zeros(3, 4), zeros(3), zeros(2), 0.5),
    "feature_map must have shape (B, C, H, W)": lambda: ops.multibox_prior(zeros(8)),
    "ratios must be one or more positive": lambda: ops.grid_anchors(2, 2, [1], [0]),
    "2 grids need 2 lists of sizes": lambda: ops.multiscale_anchors([(2, 2), (1, 1)], [[1]], [1]),
    "anchors must have shape (1, A, 4)": lambda: ops.multibox_target(ANCHORS[0], zeros(1, 1, 5)),
    "labels must have shape (B, N, 5)": lambda: ops.multibox_target(ANCHORS, zeros(1, 1, 4)),
    "needs class_logits": lambda: ops.multibox_target(ANCHORS, zeros(1, 1, 5), negative_ratio=3),
    "class_probs must have shape (B, C + 1, 5)": lambda: ops.multibox_detection(
        zeros(1, 5, 2), zeros(1, 20), ANCHORS
    ),
    "offsets must have shape (1, 20)": lambda: ops.multibox_detection(
        zeros(1, 2, 5), zeros(1, 5, 4), ANCHORS
    ),
    "images must be 64 pixels or more": lambda: ops.TinySSD(1)(zeros(1, 3, 32, 64)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_told_what_was_expected(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        MISTAKES[message]()
