import numpy as np
import pytest
import torch
from torch import nn

from boxwright.devices import cpu_session
from boxwright.metadata import INPUT_NAME
from boxwright_pipelines.export import variants
from boxwright_pipelines.models.tracing import trace


class Layers(nn.Sequential):
    def forward(self, pixels):
        return (super().forward(pixels.permute(0, 3, 1, 2).float() / 255),)


@pytest.mark.parametrize("groups", [1, 4, 32])
def test_quantized_layers_keep_their_mean_outputs(groups, monkeypatch):
    torch.manual_seed(groups)
    first, second, rounded, last = (
        nn.Conv2d(3, 32, 1),
        nn.Conv2d(32, 32, 1),
        nn.Conv2d(32, 32, 3, groups=groups),
        nn.Conv2d(32, 32, 1),
    )
    with torch.no_grad():
        second.bias += 3  # inputs far from zero, so that rounding errors add up
        rounded.bias -= 3 * rounded.weight.sum((1, 2, 3))
    images = list(np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8))
    batch = np.stack(images)
    network = trace(
        Layers(first, second, rounded, last), {INPUT_NAME: torch.tensor(batch)}, ["maps"], False
    )

    def means(model):
        (maps,) = cpu_session(model.SerializeToString()).run(None, {INPUT_NAME: batch})
        return maps.mean((0, 2, 3))

    corrected = means(variants._quantize(network, images))
    monkeypatch.setattr(variants, "correct_biases", lambda network, *_: network)
    plain = means(variants._quantize(network, images))

    assert np.abs(corrected - means(network)).mean() < np.abs(plain - means(network)).mean() / 5


def test_a_convolution_in_one_dimension_is_quantized():
    torch.manual_seed(0)
    layers = Layers(nn.Conv2d(3, 8, 1), nn.Flatten(2), *(nn.Conv1d(8, 8, 3) for _ in range(3)))
    batch = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
    network = trace(layers, {INPUT_NAME: torch.tensor(batch)}, ["maps"], False)

    quantized = variants._quantize(network, list(batch))

    (maps,) = cpu_session(quantized.SerializeToString()).run(None, {INPUT_NAME: batch})
    assert maps == pytest.approx(layers(torch.tensor(batch))[0].detach().numpy(), abs=0.01)
