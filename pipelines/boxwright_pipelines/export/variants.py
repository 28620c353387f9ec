"""INT8 and FP16 copies of the model, each written only if it is nearly as accurate."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import onnx

from boxwright import load
from boxwright.atomic import write_atomically
from boxwright.images import Pixels
from boxwright.metadata import INPUT_NAME, ModelInfo
from boxwright.tiling import STRIDE
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.evaluation.metrics import NEGLIGIBLE_LOSS, TITLES, Metrics
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from boxwright_pipelines.export.bias_correction import correct_biases
from boxwright_pipelines.export.graph import finish_model
from boxwright_pipelines.training.torch_model import TorchModel

CALIBRATION_IMAGES = 64
# The first layers' channels differ so in range that one scale costs most of INT8's whole loss,
# and with so few channels they are no faster in it.
FLOAT_FIRST_LAYERS = 2


@dataclass
class Variants:
    path: Path  # of the float model
    network: onnx.ModelProto
    checkpoint: TorchModel
    info: ModelInfo
    dataset: Dataset

    def write_int8(self) -> str:
        """Calibrate on training images. Returns a sentence on the outcome."""
        samples = self.dataset.split("train")
        chosen = samples[:: -(-len(samples) // CALIBRATION_IMAGES)]
        resized = ResizedImages(self.dataset, chosen, self.checkpoint.model.config.input)
        images = [self._first_tile(image.pixels) for image in resized]
        return self._write_if_accurate(_quantize(self.network, images), "int8", "int8")

    def _first_tile(self, pixels: Pixels) -> Pixels:
        tile = pixels[: self.info.height, : self.info.width]
        return np.pad(tile, [*((0, -side % STRIDE) for side in tile.shape[:2]), (0, 0)], "edge")

    def write_fp16(self) -> str:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        body = _body(self.network.graph)
        others = [node.name for node in self.network.graph.node if node.name not in body]
        halved = convert_float_to_float16(
            copy.deepcopy(self.network), keep_io_types=True, node_block_list=others
        )
        _tidy_nodes(halved)
        return self._write_if_accurate(halved, "float16", "fp16")

    def _write_if_accurate(
        self, network: onnx.ModelProto, precision: Literal["int8", "float16"], suffix: str
    ) -> str:
        info = replace(self.info, precision=precision)
        content = finish_model(network, self.checkpoint.processor, info).SerializeToString()
        path = self.path.with_suffix(f".{suffix}.onnx")
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder, path.name)
            trial.write_bytes(content)
            metrics = self._score(trial)
        scores = (
            f"validation {TITLES[metrics.primary_name]} is {metrics.primary:.3f}, "
            f"against {self._float_score:.3f} in float32"
        )
        if self._float_score - metrics.primary > NEGLIGIBLE_LOSS:
            loses = f"it loses more than {NEGLIGIBLE_LOSS}"
            return f"{path.name} was not written, as {loses}: its {scores}."
        write_atomically(path, content)
        return f"{path.name} was written: its {scores}."

    @cached_property
    def _float_score(self) -> float:
        return self._score(self.path).primary

    def _score(self, path: Path) -> Metrics:
        samples = self.dataset.split("val")
        predictions = predict_samples(load(path, device="cpu"), self.dataset, samples)
        return score(self.dataset.task, self.dataset.classes, samples, predictions)


def _quantize(network: onnx.ModelProto, images: list[np.ndarray]) -> onnx.ModelProto:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    feeds = ({INPUT_NAME: image[None]} for image in images)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    nodes = network.graph.node
    names = _layers(network.graph)
    layers = [place for place, node in enumerate(nodes) if node.name in names]
    body = _body(network.graph) - {node.name for node in nodes[: layers[FLOAT_FIRST_LAYERS]]}
    with tempfile.TemporaryDirectory() as folder, _no_advice():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(correct_biases(network, body, images), source)
        # Unsigned activations with 7-bit signed weights are what AVX2 multiplies without overflow.
        quantize_static(
            source,
            target,
            Reader(),
            nodes_to_quantize=sorted(body),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
        return onnx.load(target)


@contextmanager
def _no_advice() -> Iterator[None]:
    """The quantizer logs advice through the root logger, which would give that a handler."""
    root = logging.getLogger()
    handlers, root.handlers = root.handlers, [logging.NullHandler()]
    try:
        yield
    finally:
        root.handlers = handlers


def _layers(graph: onnx.GraphProto) -> set[str]:
    """The nodes with weights, up to the exponentials with which the decoding of boxes starts."""
    decoded: set[str] = set()
    layers = set()
    for node in graph.node:
        if node.op_type == "Exp" or decoded & set(node.input):
            decoded.update(node.output)
        elif node.op_type in ("Conv", "Gemm", "MatMul"):
            layers.add(node.name)
    return layers


def _body(graph: onnx.GraphProto) -> set[str]:
    """The nodes from the first layer up to, but without, the output layers.

    Those and the decoding stay in float32: rounding there moves boxes and ties scores.
    """
    layers = _layers(graph)
    made_by_layers: set[str] = set()
    for node in graph.node:
        if node.name in layers or (node.op_type != "Shape" and made_by_layers & set(node.input)):
            made_by_layers.update(node.output)
    body: set[str] = set()
    feeding_layers: set[str] = set()
    for node in reversed(graph.node):
        if feeding_layers & made_by_layers & set(node.output):
            body.add(node.name)
        if node.name in body or node.name in layers:
            feeding_layers.update(node.input)
    return body


def _tidy_nodes(model: onnx.ModelProto) -> None:
    """The converter appends its casts at the end, in ONNX Runtime 1.30 some of them twice."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    nodes = {tuple(node.output): copy.deepcopy(node) for node in model.graph.node}
    del model.graph.node[:]
    model.graph.node.extend(nodes.values())
    OnnxModel(model).topological_sort(is_deterministic=True)
