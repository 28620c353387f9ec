"""Takes the mean error of rounded weights out of each convolution's bias (Nagel et al., 2019)."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from boxwright.devices import cpu_session
from boxwright.images import Pixels
from boxwright.metadata import INPUT_NAME
from boxwright_pipelines.export.graph import with_outputs

WEIGHT_STEPS = 64  # to either side of zero, in ONNX Runtime's reduced range


def correct_biases(
    network: onnx.ModelProto, names: set[str], images: Sequence[Pixels]
) -> onnx.ModelProto:
    """A copy in which the named convolutions keep their mean outputs once they are quantized."""
    network = copy.deepcopy(network)
    stored = {tensor.name: tensor for tensor in network.graph.initializer}
    layers = [
        node
        for node in network.graph.node
        if node.name in names and node.op_type == "Conv" and len(stored.keys() & node.input) == 2
    ]
    means = _channel_means(network, sorted({layer.input[0] for layer in layers}), images)
    for layer in layers:
        weights, bias = (numpy_helper.to_array(stored[name]) for name in layer.input[1:])
        weights = _flat(weights)
        steps = np.abs(weights).max((1, 2), keepdims=True).clip(min=1e-30) / WEIGHT_STEPS
        errors = (np.round(weights / steps) * steps - weights).sum(2)
        by_group = means[layer.input[0]].reshape(-1, weights.shape[1])
        shift = (errors * by_group.repeat(len(weights) // len(by_group), 0)).sum(1)
        # Under a new name, since layers whose biases are equal share one tensor.
        layer.input[2] = f"{layer.name}.corrected_bias"
        network.graph.initializer.append(numpy_helper.from_array(bias - shift, layer.input[2]))
    read = {name for node in network.graph.node for name in node.input}
    for name in stored.keys() - read:
        network.graph.initializer.remove(stored[name])
    return network


def _channel_means(
    network: onnx.ModelProto, values: list[str], images: Sequence[Pixels]
) -> dict[str, np.ndarray]:
    session = cpu_session(with_outputs(network, values))
    by_image = [
        [_flat(maps).mean((0, 2)) for maps in session.run(values, {INPUT_NAME: image[None]})]
        for image in (images if values else ())
    ]
    return {name: np.mean([each[i] for each in by_image], 0) for i, name in enumerate(values)}


def _flat(values: np.ndarray) -> np.ndarray:
    """With one spatial axis, since a user's backbone may also convolve in one dimension."""
    return values.reshape(*values.shape[:2], -1)
