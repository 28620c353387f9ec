"""Turns a torch module into an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper, shape_inference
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
    return model if any_size else _with_constant_sides(model)


def _with_constant_sides(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each side that is read from a shape by its value, so that what follows is folded.

    The runtime would not, since the batch's size leaves every shape partly unknown.
    """
    graph = shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {value.name: shape_of(value) for value in (*graph.input, *graph.value_info)}
    makers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        shape, index = (makers.get(name) for name in [*node.input, "", ""][:2])
        kinds = [each and each.op_type for each in (node, shape, index)]
        if kinds == ["Gather", "Shape", "Constant"] and shape and index:
            axis = numpy_helper.to_array(index.attribute[0].t)
            sides = shapes.get(shape.input[0])
            if sides and not axis.ndim and isinstance(side := sides[axis], int) and side:
                value = numpy_helper.from_array(np.array(side, np.int64))
                node.CopyFrom(helper.make_node("Constant", [], node.output, node.name, value=value))
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(copy.copy(node))
    del model.graph.node[:]
    model.graph.node.extend(reversed(nodes))
    return model


def shape_of(value: onnx.ValueInfoProto) -> list[int | str]:
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
