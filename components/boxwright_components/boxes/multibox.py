"""MXNet's three MultiBox operators, with its shapes and return values.

Coordinates are fractions of the image's width and height.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boxwright_components.boxes.anchors import grid_anchors
from boxwright_components.boxes.coding import decode_offsets, encode_offsets
from boxwright_components.boxes.inputs import check_fraction, check_shape, widen
from boxwright_components.boxes.iou import planar_area, planar_intersection, planes
from boxwright_components.boxes.matching import match_anchors
from boxwright_components.boxes.nms import suppress_sorted
from boxwright_components.boxes.ranking import stable_top

IGNORED = -1  # the class of an anchor that is neither object nor background


class Targets(NamedTuple):
    """What each of A anchors should predict. All three are floats, as in MXNet."""

    offsets: Tensor  # (B, 4A), zero for an anchor without a box
    mask: Tensor  # (B, 4A), one for an anchor with a box
    classes: Tensor  # (B, A): 0 for background, the label's class plus 1, or IGNORED


def multibox_prior(
    feature_map: Tensor, sizes: Sequence[float] = (1.0,), ratios: Sequence[float] = (1.0,)
) -> Tensor:
    """The (1, A, 4) anchors of a (B, C, H, W) feature map, in the order of `grid_anchors`."""
    check_shape("feature_map", feature_map, "B", "C", "H", "W")
    height, width = feature_map.shape[2:]
    return grid_anchors(height, width, sizes, ratios, feature_map.device)[None]


@torch.no_grad()
def multibox_target(
    anchors: Tensor,
    labels: Tensor,
    class_logits: Tensor | None = None,
    *,
    iou_threshold: float = 0.5,
    negative_ratio: float | None = None,
    ignore: Tensor | None = None,
) -> Targets:
    """Label (1, A, 4) anchors by the rules of `match_anchors`.

    `labels` is (B, N, 5), with rows of (class, x1, y1, x2, y2); class -1 marks padding.

    `negative_ratio` turns on hard-negative mining, which needs the (B, C + 1, A) `class_logits`.
    Only that many background anchors for each matched one stay background, those that the model
    is most wrong about; the others become IGNORED. An image without boxes counts as having one.

    `ignore` is (B, M, 4) regions, such as crowds, padded with rows that have no area. An unmatched
    anchor with over half of its area inside one of them becomes IGNORED.
    """
    check_shape("anchors", anchors, 1, "A", 4)
    check_shape("labels", labels, "B", "N", 5)
    anchors, labels = widen(anchors[0]), widen(labels)
    if labels.shape[1] == 0:
        labels = labels.new_full((len(labels), 1, 5), -1)

    matches = match_anchors(anchors, labels[..., 1:], labels[..., 0] >= 0, iou_threshold)
    targets = _encode_matches(anchors, labels, matches)
    if ignore is not None:
        check_shape("ignore", ignore, len(labels), "M", 4)
        targets.classes.masked_fill_((matches < 0) & _mostly_inside(anchors, ignore), IGNORED)
    if negative_ratio is not None:
        if class_logits is None:
            raise ValueError("negative_ratio needs class_logits, to tell which anchors are hard")
        check_shape("class_logits", class_logits, len(labels), "C + 1", len(anchors))
        easy = _easy_negatives(targets.classes, widen(class_logits), negative_ratio)
        targets.classes.masked_fill_(easy, IGNORED)
    return targets


def multibox_detection(
    class_probs: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    nms_threshold: float = 0.5,
    score_threshold: float = 0.01,
    *,
    max_candidates: int | None = None,
) -> Tensor:
    """(B, A, 6) rows of (class, score, x1, y1, x2, y2), by falling score.

    Takes (B, C + 1, A) probabilities with background first, (B, 4A) offsets and (1, A, 4) anchors.
    Each anchor offers its best class other than background, and its box clipped to the image.
    A row that NMS suppresses within its class has class -1. A row that scores under
    `score_threshold`, or is not among the `max_candidates` best, is -1 throughout.
    """
    check_shape("anchors", anchors, 1, "A", 4)
    anchor_count = anchors.shape[1]
    check_shape("class_probs", class_probs, "B", "C + 1", anchor_count)
    check_shape("offsets", offsets, len(class_probs), 4 * anchor_count)
    check_fraction("nms_threshold", nms_threshold)
    if class_probs.shape[1] < 2:
        raise ValueError("class_probs must have shape (B, C + 1, A): background, then the classes")
    if max_candidates is not None and max_candidates < 1:
        raise ValueError(f"max_candidates must be at least 1, not {max_candidates}")

    scores, labels = widen(class_probs[:, 1:]).max(dim=1)
    scores = scores.nan_to_num(-math.inf)
    order = stable_top(scores, max_candidates or anchor_count)
    scores, labels = scores.gather(1, order), labels.gather(1, order)
    offsets = offsets.reshape(len(offsets), anchor_count, 4).take_along_dim(order[..., None], 1)
    boxes = decode_offsets(offsets, anchors[0, order]).clamp(0, 1)

    valid = scores >= score_threshold
    kept, _ = suppress_sorted(boxes, labels, valid.sum(dim=1), nms_threshold, order.shape[1])
    # The zeros that pad `kept` name the best row, which survives if it is valid.
    survives = torch.zeros_like(valid).scatter_(1, kept, True)
    rows = torch.cat([torch.where(survives, labels, -1)[..., None], scores[..., None], boxes], 2)
    rows = rows.masked_fill(~valid[..., None], -1)
    return torch.nn.functional.pad(rows, (0, 0, 0, anchor_count - order.shape[1]), value=-1)


def _encode_matches(anchors: Tensor, labels: Tensor, matches: Tensor) -> Targets:
    matched = matches >= 0
    if not matches.is_cpu:  # picking out the few matched anchors would wait for the device
        rows = labels.take_along_dim(matches.clamp_min(0)[..., None], dim=1)
        offsets = torch.where(matched[..., None], encode_offsets(rows[..., 1:], anchors), 0)
        mask = matched[..., None].expand_as(offsets).to(offsets.dtype)
        return Targets(offsets.flatten(1), mask.flatten(1), (rows[..., 0] + 1).where(matched, 0))

    image, anchor = matched.nonzero(as_tuple=True)
    rows = labels[image, matches[image, anchor]]
    offsets, mask = labels.new_zeros(*matches.shape, 4), labels.new_zeros(*matches.shape, 4)
    classes = labels.new_zeros(matches.shape)
    offsets[image, anchor] = encode_offsets(rows[:, 1:], anchors[anchor]).to(labels.dtype)
    mask[image, anchor] = 1
    classes[image, anchor] = rows[:, 0] + 1
    return Targets(offsets.flatten(1), mask.flatten(1), classes)


def _mostly_inside(anchors: Tensor, regions: Tensor) -> Tensor:
    """(B, A): whether one of an image's regions holds over half of the anchor."""
    anchors = planes(anchors)
    covered = anchors.new_zeros(len(regions), anchors.shape[1])
    for region in planes(regions).unbind(2):
        covered = covered.maximum(planar_intersection(region[..., None], anchors))
    return covered > planar_area(anchors) / 2


def _easy_negatives(classes: Tensor, class_logits: Tensor, ratio: float) -> Tensor:
    """(B, A): the background anchors beyond the hardest `ratio` for each matched anchor."""
    if not ratio > 0:
        raise ValueError(f"negative_ratio must be positive or None, not {ratio}")
    background = classes == 0
    confidence = class_logits.log_softmax(dim=1)[:, 0].masked_fill(~background, math.inf)
    quota = ((classes > 0).sum(dim=1, keepdim=True).clamp_min(1) * ratio).floor().clamp_min(1)
    beyond = torch.arange(classes.shape[1], device=classes.device) >= quota
    hardest_first = confidence.argsort(dim=1, stable=True)
    return background & torch.empty_like(beyond).scatter_(1, hardest_first, beyond)
