"""Builds the ONNX graph: the traced network, then top-k, NMS and the vote for a detector."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from onnx import compose, helper, parser
from torch import Tensor, nn

from boxwright.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, ModelInfo
from boxwright_components.boxes.detection import Detections
from boxwright_pipelines.training.answering import Selection
from boxwright_pipelines.training.learners import Learner

OPSET = 17
IR_VERSION = 8

# `select_detections`, as ONNX. On CUDA, NonMaxSuppression is a host loop over images and classes,
# so it gets one class of few candidates, with each real class's boxes moved out of the others' way.
_SELECTION = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
select (float[batch, {anchors}, 4] anchor_boxes, float[batch, {anchors}, {classes}] anchor_scores)
    => (float[batch, {cap}, 4] nms_boxes, float[batch, {cap}] nms_scores,
        int64[batch, {cap}] nms_labels, int64[batch] nms_count)
<
    int64[1] best_anchors = {{{best_anchors}}}, int64[1] candidates = {{{candidates}}},
    int64[1] cap = {{{cap}}}, int64 classes = {{{classes}}}, int64[2] flat = {{0, -1}},
    int64[1] axis1 = {{1}}, int64[1] axis2 = {{2}}, int64[4] spare = {{0, 0, 0, {spare}}},
    int64[2] image_and_box = {{0, 2}}, float zero = {{0}}, float apart = {{2}},
    float[1] iou = {{{iou}}}, float[1] floor = {{{floor}}}, int64[1] last = {{{last}}}
>
{{
    # The best (anchor, class) pairs all belong to the best anchors, which are far fewer.
    anchor_best = ReduceMax <axes = [2], keepdims = 0> (anchor_scores)
    anchor_top, anchor = TopK (anchor_best, best_anchors)
    anchor_index = Unsqueeze (anchor, axis2)
    top_boxes = GatherND <batch_dims = 1> (anchor_boxes, anchor_index)
    top_scores = GatherND <batch_dims = 1> (anchor_scores, anchor_index)
    pair_scores = Reshape (top_scores, flat)
    candidate_scores, pair = TopK (pair_scores, candidates)
    candidate_labels = Mod (pair, classes)
    pair_anchor = Div (pair, classes)
    pair_index = Unsqueeze (pair_anchor, axis2)
    candidate_boxes = GatherND <batch_dims = 1> (top_boxes, pair_index)

    label_values = Cast <to = 1> (candidate_labels)
    label_shifts = Mul (label_values, apart)
    shifts = Unsqueeze (label_shifts, axis2)
    shifted = Add (candidate_boxes, shifts)
    one_class = Unsqueeze (candidate_scores, axis1)
    selected = NonMaxSuppression (shifted, one_class, cap, iou, floor)

    # Back to a fixed shape: survivors keep their scores, and the rest score zero.
    survivor = Gather <axis = 1> (selected, image_and_box)
    survivor_scores = GatherND (candidate_scores, survivor)
    nothing = Mul (candidate_scores, zero)
    kept_scores = ScatterND (nothing, survivor, survivor_scores)
    enough_scores = Pad (kept_scores, spare)
    nms_scores, place = TopK (enough_scores, cap)
    real_place = Min (place, last)
    place_index = Unsqueeze (real_place, axis2)
    placed_boxes = GatherND <batch_dims = 1> (candidate_boxes, place_index)
    placed_labels = GatherElements <axis = 1> (candidate_labels, real_place)
    present = Greater (nms_scores, zero)
    ones = Cast <to = 7> (present)
    nms_count = ReduceSum <keepdims = 0> (ones, axis1)
    nms_labels = Mul (placed_labels, ones)
    weights = Cast <to = 1> (present)
    box_weights = Unsqueeze (weights, axis2)
    nms_boxes = Mul (placed_boxes, box_weights)
}}
"""
BEFORE_NMS = {"detect": ("anchor_boxes", "anchor_scores"), "classify": OUTPUT_NAMES["classify"]}
AFTER_NMS = tuple(f"nms_{name}" for name in OUTPUT_NAMES["detect"])


def trace_network(learner: Learner) -> onnx.ModelProto:
    """The graph of `learner.forward`, for a batch of any size."""
    width, height = learner.blueprint.size
    example = torch.zeros(2, height, width, 3, dtype=torch.uint8)
    return _trace(learner, {INPUT_NAME: example}, BEFORE_NMS[learner.blueprint.task])


def finish_model(
    network: onnx.ModelProto, selection: Selection | None, info: ModelInfo
) -> onnx.ModelProto:
    """The file that users get: the network, a detector's selection, and the metadata."""
    graph = network.graph
    if selection:
        _, anchors, classes = (d.dim_value for d in graph.output[1].type.tensor_type.shape.dim)
        nms = _nms_graph(selection, anchors, classes)
        graph = _append(graph, nms, "select/", [*BEFORE_NMS["detect"], *AFTER_NMS])
        refining = _refining_graph(selection, anchors, classes)
        graph = _append(graph, refining, "vote/", [*OUTPUT_NAMES["detect"]])
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="boxwright"
    )
    helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    onnx.checker.check_model(model)
    return model


def _append(
    graph: onnx.GraphProto, tail: onnx.GraphProto, prefix: str, outputs: list[str]
) -> onnx.GraphProto:
    """Feed `tail` those of the graph's outputs that it names. The result has `outputs`."""
    links = [(each.name, prefix + each.name) for each in tail.input]
    tail = compose.add_prefix_graph(tail, prefix, rename_outputs=False)
    return compose.merge_graphs(graph, tail, links, None, outputs, name="boxwright", doc_string="")


def _nms_graph(selection: Selection, anchors: int, classes: int) -> onnx.GraphProto:
    candidates = min(selection.max_candidates, anchors * classes)
    text = _SELECTION.format(
        ir_version=IR_VERSION,
        opset=OPSET,
        anchors=anchors,
        classes=classes,
        best_anchors=min(candidates, anchors),
        candidates=candidates,
        last=candidates - 1,
        cap=selection.max_detections,
        spare=max(0, selection.max_detections - candidates),
        iou=selection.iou_threshold,
        floor=selection.score_threshold,
    )
    return parser.parse_model(text).graph


class _Refining(nn.Module):
    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection = selection

    def forward(self, boxes: Tensor, scores: Tensor, *found: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._selection.refine(Detections(*found), boxes, scores))


def _refining_graph(selection: Selection, anchors: int, classes: int) -> onnx.GraphProto:
    example = torch.zeros(2, anchors, 4), torch.zeros(2, anchors, classes)
    names = *BEFORE_NMS["detect"], *AFTER_NMS
    inputs = dict(zip(names, (*example, *selection.suppress(*example)), strict=True))
    return _trace(_Refining(selection), inputs, OUTPUT_NAMES["detect"]).graph


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter needs no onnxscript. What it warns of, values frozen into the
        # graph, `prove` would catch.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
        )
        examples = module(*inputs.values())
    model = onnx.load_from_string(file.getvalue())
    for output, example in zip(model.graph.output, examples, strict=True):
        kind, shape = output.type.tensor_type.elem_type, ["batch", *example.shape[1:]]
        output.CopyFrom(helper.make_tensor_value_info(output.name, kind, shape))
    return model
