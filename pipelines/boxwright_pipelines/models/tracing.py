"""Turns a torch module into an ONNX graph."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from boxwright.metadata import INPUT_NAME

OPSET = 17
IR_VERSION = 8


def trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], any_size: bool
) -> onnx.ModelProto:
    """For a batch of any size, and with `any_size` for images of any height and width too."""
    axes = {name: {0: "batch"} for name in (*inputs, *outputs)}
    if any_size:
        axes[INPUT_NAME] |= {1: "height", 2: "width"}
        axes |= {name: {0: "batch", 1: "anchors"} for name in axes if name.startswith("anchor_")}
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # What the tracer warns of, values frozen into the graph, the proof would catch.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,  # see docs/export.md
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
        )
        examples = module(*inputs.values())
    model = onnx.load_from_string(file.getvalue())
    for output, example in zip(model.graph.output, examples, strict=True):
        shape = [axes[output.name].get(axis, size) for axis, size in enumerate(example.shape)]
        kind = output.type.tensor_type.elem_type
        output.CopyFrom(helper.make_tensor_value_info(output.name, kind, shape))
    return model


def shape_of(value: onnx.ValueInfoProto) -> list[int | str]:
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
