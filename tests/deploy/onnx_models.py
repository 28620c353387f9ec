"""Tiny real ONNX files in Boxwright's format, whose predictions follow from the pixels.

Both know the classes red, green and blue. The detector reports, for each colour, the box around
all pixels of that colour, scored by the brightest of them. The classifier names the colour that
dominates. `picture` paints their input.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

from boxwright.metadata import INPUT_NAME, METADATA_KEY, SCORE_FLOOR, ModelInfo

CLASSES = ("red", "green", "blue")
CATEGORY_IDS = (7, 3, 12)


def picture(size=(64, 48), strength=255, **boxes):
    """A black image with a block for each keyword: `picture(red=(x1, y1, x2, y2))`."""
    image = Image.new("RGB", size)
    for name, (x1, y1, x2, y2) in boxes.items():
        colour = tuple(strength * (name == other) for other in CLASSES)
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), colour)
    return image


def write_detector(path, **changes):
    """Write a detector to `path` and return it. `changes` replace fields of its ModelInfo."""
    info = ModelInfo("detect", "ssd", CLASSES, CATEGORY_IDS, 64, 48, (0.5, 0.5, 0.5), 4)
    info = replace(info, **changes)
    graph = _Graph()
    values = graph.fractions()
    peak = graph.add("ReduceMax", values, [1, 2], keepdims=1)
    lit = graph.floats(graph.add("Greater", values, graph.add("Mul", peak, 0.5)))
    (x1, x2), (y1, y2) = _extent(graph, lit, 1), _extent(graph, lit, 2)
    boxes = graph.add("Transpose", graph.add("Concat", x1, y1, x2, y2, axis=1), perm=[0, 2, 1])
    peak = graph.add("Squeeze", peak, [1, 2])
    # JPEG noise in the other channels must not count as an object.
    peak = graph.add("Mul", peak, graph.floats(graph.add("Greater", peak, 0.25)))
    spare = max(info.max_detections - len(CLASSES), 0)
    peak = graph.add("Pad", peak, [0, 0, 0, spare])
    boxes = graph.add("Pad", boxes, [0, 0, 0, 0, spare, 0])
    scores, order = graph.add("TopK", peak, [info.max_detections], outputs=2)
    found = graph.add("Greater", scores, SCORE_FLOOR)
    counted = graph.add("Cast", found, to=TensorProto.INT64)
    boxes = graph.add("GatherND", boxes, graph.add("Unsqueeze", order, [2]), batch_dims=1)
    boxes = graph.add("Mul", boxes, graph.add("Unsqueeze", graph.floats(found), [2]))
    rows = info.max_detections
    graph.output("boxes", boxes, TensorProto.FLOAT, rows, 4)
    graph.output("scores", scores, TensorProto.FLOAT, rows)
    graph.output("labels", graph.add("Mul", order, counted), TensorProto.INT64, rows)
    graph.output("count", graph.add("ReduceSum", counted, [1], keepdims=0), TensorProto.INT64)
    return graph.save(path, info)


def write_classifier(path, **changes):
    """Write a classifier to `path` and return it. `changes` replace fields of its ModelInfo."""
    info = replace(ModelInfo("classify", "classifier", CLASSES, CATEGORY_IDS, 32, 32), **changes)
    graph = _Graph()
    means = graph.add("ReduceMean", graph.fractions(), [1, 2], keepdims=0)
    probabilities = graph.add("Softmax", graph.add("Mul", means, 8.0))
    graph.output("probabilities", probabilities, TensorProto.FLOAT, len(CLASSES))
    return graph.save(path, info)


def _extent(graph, lit, other_axis):
    """Where the lit pixels start and end along one axis, as fractions, each (batch, 1, 3)."""
    profile = graph.add("ReduceMax", lit, [other_axis], keepdims=0)
    first = graph.floats(graph.add("ArgMax", profile, axis=1))
    last = graph.floats(graph.add("ArgMax", profile, axis=1, select_last_index=1))
    end = graph.add("Add", last, 1.0)
    length = graph.floats(graph.add("Shape", profile, start=1, end=2))
    return graph.add("Div", first, length), graph.add("Div", end, length)


class _Graph:
    def __init__(self):
        self.nodes, self.constants, self.outputs = [], [], []

    def add(self, operator, *inputs, outputs=1, **attributes):
        """Append a node. An input is a name, a float, or a list of integers."""
        names = [f"node{len(self.nodes)}_{index}" for index in range(outputs)]
        inputs = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def floats(self, value):
        return self.add("Cast", value, to=TensorProto.FLOAT)

    def fractions(self):
        return self.add("Div", self.floats(INPUT_NAME), 255.0)

    def output(self, name, value, kind, *shape):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))

    def save(self, path, info):
        size = (info.height, info.width) if info.resize == "stretch" else ("height", "width")
        shape = ["batch", *size, 3]
        images = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, shape)
        graph = helper.make_graph(self.nodes, "colours", [images], self.outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        helper.set_model_props(model, {METADATA_KEY: info.to_json()})
        onnx.save(model, path)
        return path

    def _constant(self, value):
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name
