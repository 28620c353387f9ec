"""Proves on real images that an ONNX graph predicts as its checkpoint does."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.images import Pixels, fit_image, load_image
from boxwright.metadata import INPUT_NAME, OUTPUT_NAMES
from boxwright_components.boxes import detection
from boxwright_components.boxes.iou import box_iou
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.export.graph import with_outputs
from boxwright_pipelines.models.onnx_tail import AFTER_NMS, BEFORE_NMS
from boxwright_pipelines.models.postprocess import PostProcessor
from boxwright_pipelines.training.torch_model import TorchModel

MAX_BATCH, MIN_BATCH = 33, 3  # of the last batch, after one of 1 image and one of 2
# What that batch may cost, in input pixels times the weights or the classes that each meets.
MAX_PIXEL_WEIGHTS, MAX_PIXEL_CLASSES = 2e13, 1e9
MAX_DETECTION_PAIRS = 2e8  # in that batch, which the check of NMS compares
BOX_TOLERANCE = 0.5  # pixels of the input
SCORE_TOLERANCE = 0.001
IOU_TOLERANCE = 0.01
PAIRS_AT_ONCE = 1 << 22

Floats = NDArray[np.float32]


def prove(checkpoint: TorchModel, model: onnx.ModelProto, dataset: Dataset) -> str:
    """Compare in float32 on the CPU, step by step. Returns a sentence on what was found."""
    task, processor = checkpoint.info.task, checkpoint.processor
    session = _open(model, (*BEFORE_NMS[task], *AFTER_NMS[:3]) if processor else ())
    names = [output.name for output in session.get_outputs()]
    gaps = []
    for batch in _batches(checkpoint, dataset):
        values = session.run(None, {INPUT_NAME: batch})
        for index in range(len(batch)):
            own = slice(index, index + 1)
            outputs = {name: value[own] for name, value in zip(names, values, strict=True)}
            gaps.append(_compare(checkpoint, batch[own], outputs))
    found = _describe(*np.max(gaps, axis=0))
    return f"The ONNX file predicts as the checkpoint does on {len(gaps)} images: {found}."


def _compare(checkpoint: TorchModel, pixels: Pixels, outputs: dict[str, np.ndarray]) -> list[float]:
    """Check the file's outputs for a batch of one. Returns its largest gaps before NMS."""
    processor = checkpoint.processor
    size = pixels.shape[2], pixels.shape[1]
    scale = np.array(size * 2, np.float32)
    *boxes, scores = (outputs[name] for name in BEFORE_NMS[checkpoint.info.task])
    *due_boxes, due_scores = (output.numpy() for output in checkpoint.before_nms(pixels))
    _require(scores.shape == due_scores.shape, f"it has other anchors at {size[0]} x {size[1]}")
    gaps = [float(np.abs(scores - due_scores).max())]
    gaps += [float(np.abs((boxes[0] - due_boxes[0]) * scale).max())] if boxes else []
    close = all(np.array(gaps) <= [SCORE_TOLERANCE, BOX_TOLERANCE][: len(gaps)])
    _require(close, f"it has only {_describe(*gaps)}")
    if processor:
        kept = [outputs[name] for name in AFTER_NMS[:3]]
        kept.append(np.count_nonzero(kept[1], axis=1))  # the vote needs no count, so none is made
        check_nms(_rows(kept, size), due_boxes[0][0] * scale, due_scores[0], processor)
        # From the file's own survivors and anchors: after a near tie the checkpoint has other
        # survivors, and the IoU of slivers is mostly rounding.
        survivors = detection.Detections(*map(torch.from_numpy, kept))
        voted = processor.vote(survivors, *map(torch.tensor, (boxes[0], scores, pixels)))
        final = _rows([outputs[name] for name in OUTPUT_NAMES["detect"]], size)
        due = _rows([each.numpy() for each in voted], size)
        for rows, others in ((final, due), (due, final)):
            faint = rows.scores <= processor.score_threshold + SCORE_TOLERANCE
            _require((_occur_in(others, rows) | faint).all(), "its vote gives other detections")
    return gaps


def check_nms(
    found: Detections, anchor_boxes: Floats, anchor_scores: Floats, processor: PostProcessor
) -> None:
    """Require that one image's detections are a right NMS of the checkpoint's anchors.

    Two right results can differ wholesale after one near tie, so they are not compared with each
    other. The three rules here are what greedy NMS means, each with a little slack.
    """

    def pairs_over(least: float) -> Detections:
        anchor, class_id = np.nonzero(anchor_scores > least)
        return Detections(anchor_boxes[anchor], anchor_scores[anchor, class_id], class_id)

    possible = pairs_over(found.scores.min(initial=1) - SCORE_TOLERANCE)
    known = _occur_in(possible, found).all()
    _require(known, "it reports a detection that the checkpoint does not have")

    solid = _without_slivers(found)
    rivals = _count_overlapping(solid, solid, processor.iou_threshold + IOU_TOLERANCE)
    _require((rivals <= 1).all(), "it keeps a box that NMS should have dropped")

    candidates, cut_off = processor.max_candidates, processor.score_threshold
    if anchor_scores.size > candidates:
        cut_off = max(cut_off, np.partition(anchor_scores, -candidates - 1, None)[-candidates - 1])
    if len(found) == processor.max_detections:
        cut_off = max(cut_off, found.scores[-1])
    due = _without_slivers(pairs_over(cut_off + SCORE_TOLERANCE))
    covers = _count_overlapping(due, found, processor.iou_threshold - IOU_TOLERANCE)
    _require(covers.all(), "it loses a detection that the checkpoint has")


def _count_overlapping(rows: Detections, others: Detections, iou: float) -> NDArray[np.int64]:
    """For each row, how many `others` of its class score as well and overlap it by over `iou`."""
    counts = np.zeros(len(rows), np.int64)
    step = PAIRS_AT_ONCE // max(1, len(others))
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        over = box_iou(torch.from_numpy(part.boxes), torch.from_numpy(others.boxes)).numpy() > iou
        over &= part.class_ids[:, None] == others.class_ids
        over &= others.scores >= part.scores[:, None] - SCORE_TOLERANCE
        counts[first : first + step] = over.sum(1)
    return counts


def _without_slivers(rows: Detections) -> Detections:
    """The IoU of slivers is mostly rounding."""
    return rows[(rows.boxes[:, 2:] - rows.boxes[:, :2]).min(1) > 1]


def _occur_in(others: Detections, rows: Detections) -> NDArray[np.bool_]:
    """Whether each row is one of `others`, within the tolerances."""
    # Only boxes of one class with nearly the same sum can be alike, and sorting finds those.
    keys, other_keys = (each.boxes.sum(1) + 1e5 * each.class_ids for each in (rows, others))
    order = other_keys.argsort()
    spans = np.searchsorted(other_keys[order], keys[:, None] + np.array([-4, 4]) * BOX_TOLERANCE)
    row = np.repeat(np.arange(len(keys)), spans[:, 1] - spans[:, 0])
    other = np.concatenate([order[:0], *(order[start:end] for start, end in spans)])
    alike = (np.abs(rows.boxes[row] - others.boxes[other]) <= BOX_TOLERANCE).all(1)
    alike &= np.abs(rows.scores[row] - others.scores[other]) <= SCORE_TOLERANCE
    return np.isin(np.arange(len(keys)), row[alike])


def _batches(checkpoint: TorchModel, dataset: Dataset) -> Iterator[Pixels]:
    """A wide crop; a tall crop and a blank image; then whole images from across the dataset.

    A file that takes any size gets each batch in another shape.
    """
    config, levels = checkpoint.model.config.input, dataset.value_range
    width, height = usual = tuple(map(min, config.usual_size, (config.width, config.height)))
    wide, tall = (usual, usual) if config.resize == "stretch" else ((width, 32), (64, height))
    first = load_image(dataset.read(dataset.samples[0]), levels)
    yield fit_image(first.crop((0, 0, first.width, -(-first.height // 3))), *wide).pixels[None]
    strip = fit_image(first.crop((0, 0, -(-first.width // 3), first.height)), *tall).pixels
    yield np.stack([strip, np.zeros_like(strip)])

    weights = sum(weight.numel() for weight in checkpoint.model.parameters())
    room = min(MAX_PIXEL_WEIGHTS / weights, MAX_PIXEL_CLASSES / len(dataset.classes))
    uncrowded = MAX_DETECTION_PAIRS / max(1, checkpoint.info.max_detections) ** 2
    count = int(np.clip(min(room / math.prod(usual), uncrowded), MIN_BATCH, MAX_BATCH))
    places = np.linspace(0, len(dataset.samples) - 1, count).astype(int)
    images = (dataset.read(dataset.samples[place]) for place in places)
    yield np.stack([fit_image(image, width, height, levels).pixels for image in images])


def _open(model: onnx.ModelProto, inner: Sequence[str]) -> onnxruntime.InferenceSession:
    """A session that also gives the `inner` values of the graph."""
    return onnxruntime.InferenceSession(
        with_outputs(model, inner), providers=["CPUExecutionProvider"]
    )


def _rows(outputs: Sequence[np.ndarray], size: tuple[int, int]) -> Detections:
    boxes, scores, class_ids, count = (output[0] for output in outputs)
    return Detections(boxes, scores, class_ids)[:count].scale(*size)


def _describe(score_gap: float, box_gap: float | None = None) -> str:
    boxes = "" if box_gap is None else f", boxes within {box_gap:.1e} pixel"
    return f"scores within {score_gap:.1e}{boxes}"


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise BoxwrightError(
            f"No ONNX file was written, as it does not predict as the checkpoint does: {fault}.\n"
            "If you chose model.backbone, it may not export faithfully: try another."
        )
