import pytest
import torch
from torch import nn

from boxwright_components.models.pruning import Bottleneck, narrow, prune


def network(seed):
    torch.manual_seed(seed)
    layers = nn.Sequential(
        nn.Conv2d(3, 48, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(48, 48, 3, padding=1, groups=48, bias=False),
        nn.BatchNorm2d(48),
        nn.Conv2d(48, 8, 3, padding=1),
        nn.BatchNorm2d(8),
    )
    return layers.eval(), [Bottleneck(layers[:4], layers[4], layers[5])]


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_channels_that_repeat_others_are_dropped_without_changing_the_output(seed):
    layers, bottlenecks = network(seed)
    copies = torch.randperm(48) % 16
    for weight in (layers[0].weight, layers[0].bias, layers[2].weight):
        weight.copy_(weight[copies])
    unseen = torch.randn(2, 3, 16, 16)
    before = layers(unseen)
    prune(layers, bottlenecks, torch.randn(8, 3, 16, 16))
    assert layers[0].out_channels == layers[2].groups == 16
    assert (layers(unseen) - before).norm() < 0.01 * before.norm()


@torch.no_grad()
def test_the_channels_that_the_reader_needs_are_kept_and_load_into_a_narrowed_network():
    layers, bottlenecks = network(0)
    layers[4].weight[:, :32] = 0
    needed, images = layers[0].weight[32:].clone(), torch.randn(8, 3, 16, 16)
    prune(layers, bottlenecks, images)
    assert torch.equal(layers[0].weight, needed)
    fresh, its_bottlenecks = network(1)
    narrow(its_bottlenecks)
    fresh.load_state_dict(layers.state_dict())
    assert torch.equal(fresh(images), layers(images))
