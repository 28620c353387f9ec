"""Proves on real images that an ONNX graph answers as its checkpoint does."""

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from boxwright.errors import BoxwrightError
from boxwright.images import ImageSource, Pixels, fit_image, load_image
from boxwright.metadata import INPUT_NAME
from boxwright_components.boxes.iou import box_iou
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.training.answering import Selection, TorchModel

BATCH_SIZES = (1, 2, 33)
BOX_TOLERANCE = 0.5  # pixels of the input
SCORE_TOLERANCE = 0.001
IOU_TOLERANCE = 0.01
TORCH_BATCH = 8

Floats = NDArray[np.float32]


def prove(
    checkpoint: TorchModel, network: onnx.ModelProto, model: onnx.ModelProto, dataset: Dataset
) -> str:
    """Compare in float32 on the CPU, before NMS and after. Returns a sentence on what was found."""
    info = checkpoint.info
    pixels = _images(dataset, info.width, info.height)
    parts = [
        checkpoint.before_nms(pixels[first : first + TORCH_BATCH])
        for first in range(0, len(pixels), TORCH_BATCH)
    ]
    expected = [torch.cat(outputs).numpy() for outputs in zip(*parts, strict=True)]
    scale = np.array([info.width, info.height] * 2, np.float32)

    *boxes, scores = _run(network, pixels)
    score_gap = float(np.abs(scores - expected[-1]).max())
    box_gap = float(np.abs((boxes[0] - expected[0]) * scale).max()) if boxes else 0.0
    found = f"scores within {score_gap:.1e}" + (
        f", boxes within {box_gap:.1e} pixel" if boxes else ""
    )
    _require(score_gap <= SCORE_TOLERANCE and box_gap <= BOX_TOLERANCE, f"it has only {found}")

    if checkpoint.selection:
        for image, (boxes_, scores_, labels, count) in enumerate(
            zip(*_run(model, pixels), strict=True)
        ):
            check_detections(
                (boxes_[:count] * scale, scores_[:count], labels[:count]),
                expected[0][image] * scale,
                expected[1][image],
                checkpoint.selection,
            )
    return f"The ONNX file answers as the checkpoint does on {len(pixels)} images: {found}."


def check_detections(
    detections: tuple[Floats, Floats, NDArray[np.int64]],
    anchor_boxes: Floats,
    anchor_scores: Floats,
    selection: Selection,
) -> None:
    """Require that one image's (boxes, scores, labels) are a right NMS of the checkpoint's anchors.

    Two right answers can differ wholesale after one near tie, so they are not compared with each
    other. The three rules here are what greedy NMS means, each with a little slack.
    """
    boxes, scores, labels = detections
    for box, score, label in zip(boxes, scores, labels, strict=True):
        alike = anchor_boxes[np.abs(anchor_scores[:, label] - score) <= SCORE_TOLERANCE]
        near = np.abs(alike - box).max(1) <= BOX_TOLERANCE
        _require(near.any(), "it reports a detection that the checkpoint does not have")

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


def _run(model: onnx.ModelProto, pixels: Pixels) -> list[np.ndarray]:
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    batches = np.split(pixels, np.cumsum(BATCH_SIZES)[:-1])
    parts = [session.run(None, {INPUT_NAME: batch}) for batch in batches]
    return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]


def _iou(first: Floats, second: Floats) -> Floats:
    return box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy()


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise BoxwrightError(
            f"No ONNX file was written, as it does not answer as the checkpoint does: {fault}.\n"
            "If you chose model.backbone, it may not export faithfully: try another."
        )
