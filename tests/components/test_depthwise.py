import itertools

import pytest
import torch
from torch import nn

from boxwright_components.depthwise import FastDepthwise


def output_and_gradients(conv, maps):
    output = conv(maps)
    weights = torch.linspace(-1, 1, output.numel()).view(output.shape)
    return output, *torch.autograd.grad((output * weights).sum(), [maps, *conv.parameters()])


@pytest.mark.parametrize("size", [1, 3, 4, 5, 7, (3, 9)])
def test_outputs_and_gradients_are_torchs_own(size):
    torch.manual_seed(0)
    for stride, padding, bias in itertools.product([1, 2, (1, 3)], [0, 1, 3], [False, True]):
        conv = nn.Conv2d(6, 6, size, stride, padding, groups=6, bias=bias).double()
        maps = torch.randn(2, 6, 9, 12, dtype=torch.double, requires_grad=True)
        with FastDepthwise():
            ours = output_and_gradients(conv, maps)
        assert "Convolution" not in ours[0].grad_fn.name()
        torch.testing.assert_close(ours, output_and_gradients(conv, maps))


@pytest.mark.parametrize("stride", [1, 2])
def test_autocast_gives_bfloat16_outputs_and_float32_gradients(stride):
    torch.manual_seed(0)
    conv = nn.Conv2d(16, 16, 5, stride, 2, groups=16)
    maps = torch.randn(2, 16, 8, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), FastDepthwise():
        output, *gradients = output_and_gradients(conv, maps)
    assert output.dtype == torch.bfloat16
    exact = output_and_gradients(conv, maps)[1:]
    torch.testing.assert_close(gradients, list(exact), atol=0.1, rtol=0.02)


@pytest.mark.parametrize(
    "options", [{"groups": 1}, {"groups": 2}, {"dilation": 2}, {"padding": "same"}]
)
def test_other_convolutions_are_left_to_torch(options):
    with FastDepthwise():
        output = nn.Conv2d(4, 4, 3, **{"groups": 4} | options)(torch.ones(1, 4, 8, 8))
    assert "Convolution" in output.grad_fn.name()
