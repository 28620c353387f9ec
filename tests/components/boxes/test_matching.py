import math

import pytest
import torch

from boxwright_components import match_anchors
from boxwright_components.boxes import matching
from tests.components.boxes import obvious
from tests.components.boxes.obvious import grid_boxes, random_boxes, scattered, seeded


@pytest.mark.parametrize("make", [random_boxes, grid_boxes])
@pytest.mark.parametrize(
    ("anchor_count", "box_count", "threshold"),
    [(0, 3, 0.5), (9, 0, 0.5), (1, 1, 0.5), (4, 9, 0.5), (20, 12, 0.2), (30, 5, 0), (300, 5, 0.5)],
)
def test_matching_follows_the_obvious_rule(
    run, monkeypatch, make, anchor_count, box_count, threshold
):
    for tile in ("CPU_TILE", "GPU_TILE"):
        monkeypatch.setattr(matching, tile, 200)  # so that small inputs span several
    generator = seeded(anchor_count + box_count)
    anchors, boxes = make(generator, anchor_count), make(generator, 3, box_count)
    valid = torch.rand(3, box_count, generator=generator) < torch.tensor([[0.6], [0], [1]])
    expected = [
        obvious.match(anchors.tolist(), image.tolist(), flags.tolist(), threshold)
        for image, flags in zip(boxes, valid, strict=True)
    ]
    matches = run(match_anchors, scattered(anchors), scattered(boxes), scattered(valid), threshold)
    assert matches.tolist() == expected


def test_identical_boxes_each_get_an_anchor(run):
    anchors = torch.tensor([[0.0, 0, 1, height] for height in (9, 5, 7, 3, 8)])
    boxes = torch.tensor([0.0, 0, 1, 1]).expand(1, 4, 4)
    assert run(match_anchors, anchors, boxes).tolist() == [[-1, 1, 2, 0, 3]]


def test_an_outbid_box_finds_its_next_anchor_far_away(run):
    anchors = torch.tensor([50.0, 50, 51, 51]).repeat(4500, 1)
    anchors[[7, 2300, 4499]] = torch.tensor([[0.0, 0, 1, 4], [0, 0, 1, 3], [0, 0, 1, 4]])
    matches = run(match_anchors, anchors, torch.tensor([0.0, 0, 1, 1]).expand(1, 3, 4))[0]
    assert matches[[7, 2300, 4499]].tolist() == [1, 0, 2]
    assert (matches >= 0).sum() == 3


def test_an_iou_on_the_threshold_is_background(run):
    anchors = torch.tensor([[0.0, 0, 5, 1], [0, 0, 3, 1], [0, 0, 3.001, 1]])
    assert run(match_anchors, anchors, anchors[None, :1], None, 0.6).tolist() == [[0, -1, 0]]


def test_broken_boxes_match_nothing_and_harm_no_other(run):
    anchors = torch.tensor([[0.0, 0, 1, 1], [0, 0, 4, 4]])
    boxes = torch.tensor([[[math.nan] * 4, [0, 0, math.inf, 1], [1, 1, 0, 0], [0, 0, 1, 1]]])
    assert run(match_anchors, anchors, boxes).tolist() == [[3, -1]]


def test_crowded_images_follow_the_obvious_rule_over_many_seeds():
    for seed in range(100):
        generator = seeded(seed)
        anchors, boxes = grid_boxes(generator, 15, span=3), grid_boxes(generator, 3, 10, span=3)
        expected = [obvious.match(anchors.tolist(), b.tolist(), [True] * 10, 0.5) for b in boxes]
        assert match_anchors(anchors, boxes).tolist() == expected, f"seed {seed}"
