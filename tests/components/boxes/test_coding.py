from itertools import product

import pytest
import torch
import torchvision
from torch.testing import assert_close
from torchvision.models.detection._utils import BoxCoder

from boxwright_components import box_convert, decode_offsets, encode_offsets
from boxwright_components.boxes import axes
from boxwright_components.boxes.formats import FORMATS
from tests.components.boxes.obvious import random_boxes, seeded


@pytest.mark.parametrize("formats", list(product(FORMATS, repeat=2)))
def test_formats_convert_as_in_torchvision(formats):
    boxes = random_boxes(seeded(1), 2, 20)
    assert_close(box_convert(boxes, *formats), torchvision.ops.box_convert(boxes, *formats))


def test_encoding_is_torchvisions_and_decoding_undoes_it():
    boxes, anchors = random_boxes(seeded(2), 3, 50), random_boxes(seeded(3), 50)
    offsets = encode_offsets(boxes, anchors)
    assert_close(offsets[1], BoxCoder((10, 10, 5, 5)).encode_single(boxes[1], anchors))
    assert_close(decode_offsets(offsets, anchors), boxes)


def test_flat_boxes_and_wild_offsets_stay_finite():
    anchor = torch.tensor([0.0, 0, 1, 1])
    assert encode_offsets(torch.zeros(4), anchor).isfinite().all()
    assert decode_offsets(torch.full((4,), 6e4, dtype=torch.float16), anchor).isfinite().all()


@pytest.mark.parametrize("code", [encode_offsets, decode_offsets])
def test_coding_is_differentiable(code):
    assert torch.autograd.gradcheck(
        code, tuple(random_boxes(seeded(4), 2, 3).double().requires_grad_())
    )


@pytest.mark.parametrize("formats", [*product(FORMATS, repeat=2), None])
def test_many_boxes_get_exactly_the_values_and_gradients_of_few(monkeypatch, formats):
    boxes, anchors = random_boxes(seeded(5), 3, 50), random_boxes(seeded(6), 50).double()
    boxes[0, 0, 2], boxes[0, 1] = torch.inf, 0
    boxes.requires_grad_()

    def results():
        values = box_convert(boxes, *formats) if formats else encode_offsets(boxes, anchors)
        assert values.is_contiguous()
        return values, *torch.autograd.grad(values, boxes, random_boxes(seeded(7), 3, 50))

    few = results()
    monkeypatch.setattr(axes, "MANY", 0)
    assert_close(results(), few, rtol=0, atol=0, equal_nan=True)
