import pytest
import torch
import torchvision
from torch.testing import assert_close

from boxwright_components import box_iou, generalized_box_iou, paired_giou
from tests.components.boxes import obvious
from tests.components.boxes.obvious import grid_boxes, random_boxes, scattered, seeded

both = pytest.mark.parametrize("measure", [box_iou, generalized_box_iou])


@both
@pytest.mark.parametrize(("n", "m"), [(1, 1), (0, 5), (5, 0), (131, 17), (17, 131)])
def test_every_bit_agrees_with_torchvision(run, measure, n, m):
    a, b = random_boxes(seeded(1), n), random_boxes(seeded(2), m)
    expected = getattr(torchvision.ops, measure.__name__)(a, b)
    assert_close(run(measure, scattered(a), scattered(b)), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("measure", "slow"), [(box_iou, obvious.iou), (generalized_box_iou, obvious.giou)]
)
def test_boxes_without_area_give_numbers(run, measure, slow):
    boxes = grid_boxes(seeded(3), 60)
    expected = [[slow(a, b) for b in boxes.tolist()] for a in boxes.tolist()]
    assert_close(run(measure, boxes, boxes), torch.tensor(expected))


@pytest.mark.parametrize(
    ("first", "second"), [((3,), (3,)), ((), (3,)), ((3,), ()), ((1,), (3,)), ((0,), (1,))]
)
def test_a_batch_equals_its_images_one_by_one(run, first, second):
    a, b = random_boxes(seeded(4), *first, 20), random_boxes(seeded(5), *second, 130)
    (batch,) = torch.broadcast_shapes(first, second)
    result = run(box_iou, a, b)
    assert result.shape == (batch, 20, 130)
    for image, x, y in zip(result, a.expand(batch, -1, 4), b.expand(batch, -1, 4), strict=True):
        assert torch.equal(image, torchvision.ops.box_iou(x, y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.float64])
def test_areas_do_not_overflow_a_narrow_type(run, dtype):
    boxes = torch.tensor([[0, 0, 1024, 1024], [0, 0, 1024, 256]], dtype=dtype)
    result = run(box_iou, boxes, boxes)
    assert result.tolist() == [[1, 0.25], [0.25, 1]]
    assert result.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)


def test_another_format_is_converted():
    a, b = random_boxes(seeded(6), 2, 9)
    assert_close(box_iou(a, b, "cxcywh"), torchvision.ops.box_iou(a, b, "cxcywh"))


@both
def test_gradients_agree_with_torchvision(run, measure):
    boxes = random_boxes(seeded(7), 2, 9).requires_grad_()
    (ours,) = torch.autograd.grad(run(measure, *boxes).sum(), boxes)
    (theirs,) = torch.autograd.grad(getattr(torchvision.ops, measure.__name__)(*boxes).sum(), boxes)
    assert_close(ours, theirs)


def test_paired_giou_is_the_diagonal_and_has_true_gradients():
    a, b = random_boxes(seeded(8), 2, 9).double().requires_grad_()
    assert_close(paired_giou(a, b), torchvision.ops.generalized_box_iou(a, b).diagonal())
    assert torch.autograd.gradcheck(paired_giou, (a, b))


def test_paired_giou_has_modest_gradients_without_area():
    boxes = grid_boxes(seeded(9), 2, 2000, span=2).requires_grad_()
    paired_giou(*boxes).sum().backward()
    assert boxes.grad.abs().max() <= 5
