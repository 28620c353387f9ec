import math

import pytest
import torch

from boxwright_components import select_detections
from tests.components.boxes import obvious
from tests.components.boxes.obvious import grid_boxes, random_boxes, scattered, seeded

LIMITS = {"score_threshold": 0.0, "iou_threshold": 0.5, "max_candidates": 10, "max_detections": 5}


def obvious_rows(boxes, scores, score_threshold, iou_threshold, max_candidates, max_detections):
    rows = [
        [*box, score, label]
        for box, class_scores in zip(boxes.tolist(), scores.tolist(), strict=True)
        for label, score in enumerate(class_scores)
        if score > score_threshold
    ]
    rows = sorted(rows, key=lambda row: -row[4])[:max_candidates]
    kept = obvious.nms(rows, [row[4] for row in rows], [row[5] for row in rows], iou_threshold)
    return [rows[index] for index in kept[:max_detections]]


@pytest.mark.parametrize(
    ("anchors", "classes", "candidates", "cap", "threshold"),
    [
        (0, 2, 10, 5, 0.0),
        (5, 0, 10, 5, 0.0),
        (1, 1, 10, 5, -9.0),
        (90, 2, 500, 300, 0.25),
        (90, 2, 150, 70, -9.0),
        (200, 5, 70, 70, 0.0),
        (200, 1, 130, 1, 0.0),
        (150, 9, 700, 700, 0.0),
    ],
)
def test_a_batch_follows_the_obvious_rule(run, anchors, classes, candidates, cap, threshold):
    generator = seeded(anchors + cap)
    boxes = grid_boxes(generator, 3, anchors)
    scores = torch.randint(-8, 9, (3, anchors, classes), generator=generator) / 8
    scores[1] -= 1  # an image with nothing over a threshold of zero
    limits = dict(zip(LIMITS, (threshold, 0.25, candidates, cap), strict=True))
    found = run(select_detections, scattered(boxes), scattered(scores), **limits)
    rows = torch.cat([found.boxes, found.scores[..., None], found.labels[..., None]], dim=2)
    assert found.labels.dtype == found.count.dtype == torch.int64
    for image in range(3):
        expected = obvious_rows(boxes[image], scores[image], **limits)
        assert found.count[image] == len(expected)
        assert rows[image].tolist() == expected + [[0] * 6] * (cap - len(expected))


def test_an_empty_batch_is_ordinary(run):
    found = run(select_detections, torch.zeros(0, 7, 4), torch.zeros(0, 7, 2), **LIMITS)
    assert found.boxes.shape == (0, 5, 4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nan_scores_take_no_candidates_place(run, dtype):
    scores = torch.full((1, 30, 2), math.nan, dtype=dtype)
    scores[0, 29, 1] = 0.5
    found = run(select_detections, random_boxes(seeded(1), 1, 30).to(dtype), scores, **LIMITS)
    assert found.scores.tolist() == [[0.5, 0, 0, 0, 0]]
    assert found.labels.tolist() == [[1, 0, 0, 0, 0]]


def test_gradients_reach_only_what_was_chosen(run):
    boxes = torch.tensor([[[0.0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]], requires_grad=True)
    scores = torch.tensor([[[0.9], [0.8], [0.7]]], requires_grad=True)
    found = run(select_detections, boxes, scores, **LIMITS)
    (found.boxes.sum() + found.scores.sum()).backward()
    assert scores.grad.flatten().tolist() == boxes.grad[0, :, 0].tolist() == [1, 0, 1]
