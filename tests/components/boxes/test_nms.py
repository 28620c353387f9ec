from importlib import import_module

import pytest
import torch
import torchvision

from boxwright_components import batched_nms, nms
from tests.components.boxes import obvious
from tests.components.boxes.obvious import grid_boxes, random_boxes, scattered, seeded


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 200])
def test_nms_agrees_with_torchvision(run, count):
    generator = seeded(count)
    boxes, scores = random_boxes(generator, count), torch.randn(count, generator=generator)
    labels = torch.randint(3, (count,), generator=generator)
    kept = run(nms, scattered(boxes), scattered(scores), 0.3)
    assert kept.dtype == torch.int64
    assert torch.equal(kept, torchvision.ops.nms(boxes, scores, 0.3))
    kept = run(batched_nms, scattered(boxes), scores, scattered(labels), 0.3)
    assert torch.equal(kept, torchvision.ops.batched_nms(boxes, scores, labels, 0.3))


@pytest.mark.parametrize(("seed", "threshold"), list(enumerate([0, 0.2, 0.25, 0.5, 0.6, 1])))
def test_ties_and_flat_boxes_follow_the_obvious_rule(run, seed, threshold):
    generator = seeded(seed)
    boxes = grid_boxes(generator, 150)
    scores, labels = torch.randint(-1, 2, (2, 150), generator=generator)
    expected = obvious.nms(boxes.tolist(), scores.tolist(), labels.tolist(), threshold)
    assert run(batched_nms, boxes, scores / 2, labels, threshold).tolist() == expected


@pytest.mark.parametrize("width", [3, 5, 6, 7])
def test_an_iou_on_the_threshold_is_kept_and_one_just_over_is_not(run, width):
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, width, 1]]), torch.ones(2)
    assert run(nms, boxes, scores, width / 10).tolist() == [0, 1]
    assert run(nms, boxes, scores, width / 10 - 1e-6).tolist() == [0]


def test_a_suppressed_box_suppresses_nothing_along_a_chain(run):
    left = torch.arange(130.0)
    boxes = torch.stack([left, left * 0, left + 4, left * 0 + 1], dim=1)
    labels = torch.zeros(130, dtype=torch.int64)
    assert run(batched_nms, boxes, -left, labels, 0.5).tolist() == list(range(0, 130, 2))


def test_large_class_numbers_do_not_blur_the_boxes(run):
    boxes, scores = random_boxes(seeded(1), 60), torch.rand(60, generator=seeded(2))
    labels = torch.arange(60) % 2
    expected = torchvision.ops.batched_nms(boxes, scores, labels, 0.3)
    assert torch.equal(run(batched_nms, boxes, scores, labels + 2**40, 0.3), expected)


@pytest.mark.parametrize("box_type", [torch.float16, torch.bfloat16, torch.int64, torch.float64])
@pytest.mark.parametrize("score_type", [torch.float16, torch.float64])
def test_other_types_give_the_same_result(run, box_type, score_type):
    boxes, scores = grid_boxes(seeded(3), 40) * 256, torch.randperm(40, generator=seeded(4)) / 64
    expected = torchvision.ops.nms(boxes, scores, 0.5)
    assert torch.equal(run(nms, boxes.to(box_type), scores.to(score_type), 0.5), expected)


@pytest.mark.parametrize("seed", range(20))
def test_few_boxes_give_exactly_what_a_class_at_a_time_gives(monkeypatch, seed):
    generator = seeded(seed)
    # Tenths put many IoUs within a rounding error of the threshold.
    boxes = (grid_boxes(generator, 120) / 10 + seed).to([torch.float32, torch.float64][seed % 2])
    scores = torch.randint(20, (120,), generator=generator).to(boxes.dtype)
    labels = torch.randint(-1, seed % 5, (120,), generator=generator)
    boxes[0, 0], boxes[1, 2], boxes[2], scores[3:6] = (
        torch.nan,
        torch.inf,
        boxes[2].flip(0),
        torch.nan,
    )
    arguments = boxes.requires_grad_(), scores, labels, [0.2, 0.25, 0.5][seed % 3]
    kept = batched_nms(*arguments)
    monkeypatch.setattr(import_module(batched_nms.__module__), "FEW", 0)
    assert torch.equal(kept, batched_nms(*arguments))
