import math
from itertools import product

import pytest
import torch

from boxwright_components import select_detections
from boxwright_components.boxes.voting import AMPLE_VOTES, OWN_VOTE, SPREAD, box_voting
from tests.components.boxes import obvious
from tests.components.boxes.obvious import random_boxes, seeded

LIMITS = {"score_threshold": 0.1, "iou_threshold": 0.6, "max_candidates": 60, "max_detections": 20}


def voted(boxes, scores, grids):
    found = select_detections(boxes, scores, **LIMITS)
    return box_voting(found, boxes, scores, *torch.tensor(grids).float().T, 0.1)


def obvious_vote(box, score, label, boxes, scores, grids):
    ballots, first = [(OWN_VOTE * score, box)], 0
    for columns, rows in grids:
        for right, down in product((-1, 0, 1), repeat=2):
            column = min(max(int((box[0] + box[2]) / 2 * columns) + right, 0), columns - 1)
            row = min(max(int((box[1] + box[3]) / 2 * rows) + down, 0), rows - 1)
            anchor = first + row * columns + column
            likeness = math.exp(-((1 - obvious.iou(box, boxes[anchor])) ** 2) / SPREAD)
            ballots.append((scores[anchor][label] * likeness, boxes[anchor]))
        first += columns * rows
    votes = sum(weight for weight, _ in ballots)
    mean = [sum(weight * each[i] for weight, each in ballots) / votes for i in range(4)]
    return [*mean, math.sqrt(score * (1 - math.exp(-votes / AMPLE_VOTES))), label]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("grids", [[(8, 6), (4, 3)], [(4, 4), (2, 2), (1, 1)]])
def test_a_batch_follows_the_obvious_rule(seed, grids):
    generator, anchors = seeded(seed), sum(map(math.prod, grids))
    boxes = 0.7 * random_boxes(generator, 3, 1) + 0.3 * random_boxes(generator, 3, anchors)
    scores = torch.rand(3, anchors, 2, generator=generator)
    scores[1] = 0
    found, after = select_detections(boxes, scores, **LIMITS), voted(boxes, scores, grids)
    rows = torch.cat([after.boxes, after.scores[..., None], after.labels[..., None]], dim=2)
    assert after.count[0] > after.count[1] == 0
    for image in range(3):
        survivors = zip(*(each[image, : found.count[image]].tolist() for each in found[:3]))  # noqa: B905
        anchors_ = boxes[image].tolist(), scores[image].tolist(), grids
        expected = [obvious_vote(*survivor, *anchors_) for survivor in survivors]
        expected = sorted((row for row in expected if row[4] > 0.1), key=lambda row: -row[4])
        assert after.count[image] == len(expected)
        expected += [[0.0] * 6] * (20 - len(expected))
        torch.testing.assert_close(rows[image], torch.tensor(expected), atol=1e-5, rtol=0)


def test_a_box_that_its_neighbours_repeat_overtakes_one_that_stands_alone():
    boxes, scores = torch.zeros(1, 8, 8, 4), torch.zeros(1, 8, 8, 1)
    boxes[0, 1:4, 1:4], scores[0, 1:4, 1:4] = torch.tensor([0.2, 0.2, 0.4, 0.4]), 0.6
    boxes[0, 2, 2, 2], scores[0, 2, 2] = 0.42, 0.7
    boxes[0, 6, 6], scores[0, 6, 6] = torch.tensor([0.7, 0.7, 0.9, 0.9]), 0.8
    after = voted(boxes.flatten(1, 2), scores.flatten(1, 2), [(8, 8)])
    assert after.count == 2
    assert after.boxes[0, :2, 2].tolist() == pytest.approx([0.403, 0.9], abs=1e-3)
