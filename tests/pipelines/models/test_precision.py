import torch
from torch import nn

from boxwright_pipelines.models.precision import autocast


def test_only_depthwise_convolutions_that_learn_stay_in_float32():
    images = torch.ones(1, 4, 3, 3, dtype=torch.bfloat16)

    def gain(groups, learns):
        """bfloat16 rounds the weight to 1, so that nothing is left once the bias has taken 1."""
        conv = nn.Conv2d(4, 4, 1, groups=groups).requires_grad_(learns)
        nn.init.constant_(conv.weight, (1 + 2**-10) * groups / 4)
        nn.init.constant_(conv.bias, -1)
        with autocast(torch.device("cpu"), torch.bfloat16):
            output = conv(images)
        assert output.dtype == torch.bfloat16
        return output.max().item()

    assert [gain(4, True), gain(4, False), gain(1, True)] == [2**-10, 0, 0]
