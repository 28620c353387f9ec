"""Builds the file that users get: the traced network, a detector's tail, and the metadata."""

import copy
from collections.abc import Sequence

import onnx
import torch
from onnx import helper

from boxwright.metadata import INPUT_NAME, METADATA_KEY, ModelInfo
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.models.onnx_tail import BEFORE_NMS, append_tail
from boxwright_pipelines.models.postprocess import PostProcessor
from boxwright_pipelines.models.tracing import IR_VERSION, OPSET, trace


def trace_network(model: TrainableModel) -> onnx.ModelProto:
    """The graph of `model.forward`."""
    config = model.config.input
    any_size = config.resize != "stretch"
    width, height = (96, 64) if any_size else config.usual_size
    example = torch.zeros(2, height, width, 3, dtype=torch.uint8)
    return trace(model, {INPUT_NAME: example}, BEFORE_NMS[model.config.task], any_size)


def finish_model(
    network: onnx.ModelProto, processor: PostProcessor | None, info: ModelInfo
) -> onnx.ModelProto:
    graph = append_tail(network.graph, processor) if processor else network.graph
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="boxwright"
    )
    helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    onnx.checker.check_model(model)
    return model


def with_outputs(model: onnx.ModelProto, inner: Sequence[str]) -> bytes:
    """The file of a model that also gives the `inner` values of its graph."""
    opened = copy.deepcopy(model)
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    return opened.SerializeToString()
