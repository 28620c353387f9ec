"""Proves on real images that an ONNX graph answers as its checkpoint does."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from boxwright.errors import BoxwrightError
from boxwright.images import ImageSource, Pixels, fit_image, load_image
from boxwright.metadata import INPUT_NAME, OUTPUT_NAMES
from boxwright_components.boxes.detection import Detections
from boxwright_components.boxes.iou import box_iou
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.export.graph import AFTER_NMS, BEFORE_NMS
from boxwright_pipelines.training.answering import Selection, TorchModel

BATCH_SIZES = (1, 2, 33)
BOX_TOLERANCE = 0.5  # pixels of the input
SCORE_TOLERANCE = 0.001
IOU_TOLERANCE = 0.01
TORCH_BATCH = 8

Floats = NDArray[np.float32]
Rows = tuple[Floats, Floats, NDArray[np.int64]]  # one image's boxes in pixels, scores and labels


def prove(checkpoint: TorchModel, model: onnx.ModelProto, dataset: Dataset) -> str:
    """Compare in float32 on the CPU, step by step. Returns a sentence on what was found."""
    info, selection = checkpoint.info, checkpoint.selection
    pixels = _images(dataset, info.width, info.height)
    parts = [
        checkpoint.before_nms(pixels[first : first + TORCH_BATCH])
        for first in range(0, len(pixels), TORCH_BATCH)
    ]
    expected = [torch.cat(outputs).numpy() for outputs in zip(*parts, strict=True)]
    scale = np.array([info.width, info.height] * 2, np.float32)

    inner = (*BEFORE_NMS[info.task], *AFTER_NMS[:3]) if selection else ()
    outputs = _run(model, pixels, inner)
    *boxes, scores = (outputs[name] for name in BEFORE_NMS[info.task])
    score_gap = float(np.abs(scores - expected[-1]).max())
    box_gap = float(np.abs((boxes[0] - expected[0]) * scale).max()) if boxes else 0.0
    found = f"scores within {score_gap:.1e}" + (
        f", boxes within {box_gap:.1e} pixel" if boxes else ""
    )
    _require(score_gap <= SCORE_TOLERANCE and box_gap <= BOX_TOLERANCE, f"it has only {found}")

    if selection:
        kept = [outputs[name] for name in AFTER_NMS[:3]]
        kept.append(np.count_nonzero(kept[1], axis=1))  # the vote needs no count, so none is made
        for image, rows in enumerate(_rows(kept, scale)):
            check_detections(rows, expected[0][image] * scale, expected[1][image], selection)
        # From the file's own survivors and anchors: after a near tie the checkpoint has other
        # survivors, and the IoU of slivers is mostly rounding.
        survivors = Detections(*map(torch.from_numpy, kept))
        refined = selection.refine(survivors, *map(torch.from_numpy, (*boxes, scores)))
        final = _rows([outputs[name] for name in OUTPUT_NAMES[info.task]], scale)
        for rows, due in zip(final, _rows([each.numpy() for each in refined], scale), strict=True):
            check_alike(rows, due, selection.score_threshold)
    return f"The ONNX file answers as the checkpoint does on {len(pixels)} images: {found}."


def check_alike(first: Rows, second: Rows, floor: float) -> None:
    """Require the same detections in any order, apart from those that only just pass `floor`."""
    for rows, others in ((first, second), (second, first)):
        faint = rows[1] <= floor + SCORE_TOLERANCE
        _require((_occur_in(others, rows) | faint).all(), "its vote gives other detections")


def check_detections(
    detections: Rows, anchor_boxes: Floats, anchor_scores: Floats, selection: Selection
) -> None:
    """Require that one image's detections are a right NMS of the checkpoint's anchors.

    Two right answers can differ wholesale after one near tie, so they are not compared with each
    other. The three rules here are what greedy NMS means, each with a little slack.
    """
    boxes, scores, labels = detections
    anchor, label = np.nonzero(anchor_scores >= scores.min(initial=1) - SCORE_TOLERANCE)
    known = _occur_in((anchor_boxes[anchor], anchor_scores[anchor, label], label), detections)
    _require(known.all(), "it reports a detection that the checkpoint does not have")

    solid = (boxes[:, 2:] - boxes[:, :2]).min(1) > 1  # the IoU of slivers is mostly rounding
    rivals = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool) & solid
    overlapping = _iou(boxes, boxes) > selection.iou_threshold + IOU_TOLERANCE
    _require(not (rivals & overlapping).any(), "it keeps a box that NMS should have dropped")

    ranked = np.sort(anchor_scores, axis=None)[::-1]
    cut_off = max(
        selection.score_threshold,
        ranked[selection.max_candidates] if len(ranked) > selection.max_candidates else 0,
        scores[-1] if len(scores) == selection.max_detections else 0,
    )
    anchor, label = np.nonzero(anchor_scores > cut_off + SCORE_TOLERANCE)
    due = anchor_boxes[anchor]
    covers = _iou(due, boxes) > selection.iou_threshold - IOU_TOLERANCE
    covers &= (label[:, None] == labels) & (
        scores >= anchor_scores[anchor, label, None] - SCORE_TOLERANCE
    )
    sliver = (due[:, 2:] - due[:, :2]).min(1) <= 1
    _require((covers.any(1) | sliver).all(), "it loses a detection that the checkpoint has")


def _occur_in(others: Rows, rows: Rows) -> NDArray[np.bool_]:
    """Whether each row is one of `others`, within the tolerances."""
    # Only boxes with nearly the same sum can be alike, and sorting finds those.
    sums, other_sums = rows[0].sum(1), others[0].sum(1)
    order = other_sums.argsort()
    spans = np.searchsorted(other_sums[order], sums[:, None] + np.array([-4, 4]) * BOX_TOLERANCE)
    row = np.repeat(np.arange(len(sums)), spans[:, 1] - spans[:, 0])
    other = np.concatenate([order[:0], *(order[start:end] for start, end in spans)])
    alike = (
        (np.abs(rows[0][row] - others[0][other]) <= BOX_TOLERANCE).all(1)
        & (np.abs(rows[1][row] - others[1][other]) <= SCORE_TOLERANCE)
        & (rows[2][row] == others[2][other])
    )
    return np.isin(np.arange(len(sums)), row[alike])


def _images(dataset: Dataset, width: int, height: int) -> Pixels:
    """A wide crop, a tall crop, a blank image, and whole images from across the dataset."""
    places = np.linspace(0, len(dataset.samples) - 1, sum(BATCH_SIZES) - 3).astype(int)
    whole = [dataset.read(dataset.samples[place]) for place in places]
    first = load_image(whole[0])
    wide = first.crop((0, 0, first.width, -(-first.height // 3)))
    tall = first.crop((0, 0, -(-first.width // 3), first.height))
    blank = np.zeros((height, width, 3), np.uint8)
    sources: list[ImageSource] = [wide, tall, blank, *whole]
    return np.stack([fit_image(source, width, height).pixels for source in sources])


def _run(model: onnx.ModelProto, pixels: Pixels, inner: Sequence[str]) -> dict[str, np.ndarray]:
    """The model's outputs by name, and with them the `inner` values of its graph."""
    opened = copy.deepcopy(model)
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    session = onnxruntime.InferenceSession(
        opened.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    batches = np.split(pixels, np.cumsum(BATCH_SIZES)[:-1])
    parts = zip(*(session.run(None, {INPUT_NAME: batch}) for batch in batches), strict=True)
    outputs = zip(opened.graph.output, parts, strict=True)
    return {output.name: np.concatenate(values) for output, values in outputs}


def _rows(detections: Sequence[np.ndarray], scale: Floats) -> list[Rows]:
    return [
        (boxes[:count] * scale, scores[:count], labels[:count])
        for boxes, scores, labels, count in zip(*detections, strict=True)
    ]


def _iou(first: Floats, second: Floats) -> Floats:
    return box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy()


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise BoxwrightError(
            f"No ONNX file was written, as it does not answer as the checkpoint does: {fault}.\n"
            "If you chose model.backbone, it may not export faithfully: try another."
        )
