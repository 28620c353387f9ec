"""`PostProcessor` as ONNX: the part of a detector's graph that follows its network."""

import onnx
import torch
from onnx import compose, parser
from torch import Tensor, nn

from boxwright.metadata import INPUT_NAME, OUTPUT_NAMES
from boxwright_components.boxes.detection import Detections
from boxwright_pipelines.models.postprocess import PostProcessor
from boxwright_pipelines.models.tracing import IR_VERSION, OPSET, shape_of, trace

BEFORE_NMS = {"detect": ("anchor_boxes", "anchor_scores"), "classify": OUTPUT_NAMES["classify"]}
AFTER_NMS = tuple(f"nms_{name}" for name in OUTPUT_NAMES["detect"])

# `select_detections`, as ONNX. On CUDA, NonMaxSuppression is a host loop over images and classes,
# so it gets one class of few candidates, with each real class's boxes moved out of the others' way.
_NMS = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
select (float[batch, anchors, 4] anchor_boxes, float[batch, anchors, {classes}] anchor_scores)
    => (float[batch, {cap}, 4] nms_boxes, float[batch, {cap}] nms_scores,
        int64[batch, {cap}] nms_labels, int64[batch] nms_count)
<
    int64[1] one = {{1}}, {constants}
    int64[1] cap = {{{cap}}}, int64 classes = {{{classes}}}, int64[2] flat = {{0, -1}},
    int64[1] axis1 = {{1}}, int64[1] axis2 = {{2}}, int64[4] spare = {{0, 0, 0, {cap}}},
    int64[2] image_and_box = {{0, 2}}, float zero = {{0}}, float apart = {{2}},
    float[1] iou = {{{iou}}}, float[1] floor = {{{floor}}}
>
{{
    {counts}
    last = Sub (candidates, one)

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

# For an input of any size, which may have fewer anchors than NMS would take.
_COUNTS = """
    anchor_count = Shape <start = 1, end = 2> (anchor_scores)
    best_anchors = Min (anchor_count, most)
    pair_count = Mul (anchor_count, classes)
    candidates = Min (pair_count, most)
"""


def append_tail(network: onnx.GraphProto, processor: PostProcessor) -> onnx.GraphProto:
    """`network` has the outputs `BEFORE_NMS`, and the result those of a detector's file."""
    _, anchors, classes = shape_of(network.output[1])
    nms = _nms_graph(processor, anchors, int(classes))
    graph = _append(network, nms, "nms/", [*BEFORE_NMS["detect"], *AFTER_NMS])
    voting = _voting_graph(processor, shape_of(network.input[0]), anchors, int(classes))
    return _append(graph, voting, "vote/", [*OUTPUT_NAMES["detect"]])


def _append(
    graph: onnx.GraphProto, tail: onnx.GraphProto, prefix: str, outputs: list[str]
) -> onnx.GraphProto:
    """Feed `tail` the graph's values that it names. The result has `outputs`."""
    tail = compose.add_prefix_graph(tail, prefix, rename_inputs=False, rename_outputs=False)
    return onnx.helper.make_graph(
        [*graph.node, *tail.node],
        "boxwright",
        graph.input,
        [each for each in (*graph.output, *tail.output) if each.name in outputs],
        [*graph.initializer, *tail.initializer],
    )


def _nms_graph(processor: PostProcessor, anchors: int | str, classes: int) -> onnx.GraphProto:
    most = processor.max_candidates
    constants, counts = f"int64[1] most = {{{most}}},", _COUNTS
    if isinstance(anchors, int):  # TensorRT needs each k as a constant
        constants, counts = f"int64[1] best_anchors = {{{min(most, anchors)}}}, ", ""
        constants += f"int64[1] candidates = {{{min(most, anchors * classes)}}},"
    text = _NMS.format(
        ir_version=IR_VERSION,
        opset=OPSET,
        classes=classes,
        constants=constants,
        counts=counts,
        cap=processor.max_detections,
        iou=processor.iou_threshold,
        floor=processor.score_threshold,
    )
    return parser.parse_model(text).graph


class _Voting(nn.Module):
    def __init__(self, processor: PostProcessor) -> None:
        super().__init__()
        self._processor = processor

    def forward(
        self, pixels: Tensor, boxes: Tensor, scores: Tensor, *found: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(self._processor.vote(Detections(*found), boxes, scores, pixels))


def _voting_graph(
    processor: PostProcessor, image_shape: list[int | str], anchors: int | str, classes: int
) -> onnx.GraphProto:
    height, width = (side if isinstance(side, int) else 64 for side in image_shape[1:3])
    count = anchors if isinstance(anchors, int) else height * width
    example = torch.zeros(2, count, 4), torch.zeros(2, count, classes)
    values = torch.zeros(2, height, width, 3, dtype=torch.uint8), *example, *processor.nms(*example)
    inputs = dict(zip((INPUT_NAME, *BEFORE_NMS["detect"], *AFTER_NMS), values, strict=True))
    return trace(_Voting(processor), inputs, OUTPUT_NAMES["detect"], isinstance(anchors, str)).graph
