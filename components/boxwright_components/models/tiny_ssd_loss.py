"""The tutorial's loss for TinySSD, and the two figures that it prints while training."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from boxwright_components.boxes.inputs import check_shape, widen
from boxwright_components.boxes.multibox import IGNORED, multibox_target


class TinySSDLoss(NamedTuple):
    """Scalars. The two figures are means over all anchors, as in the tutorial.

    Nearly all anchors are background, so both look good long before the model finds anything.
    """

    total: Tensor
    class_loss: Tensor  # before its weight
    box_loss: Tensor
    class_accuracy: Tensor
    box_mae: Tensor


def tiny_ssd_loss(
    anchors: Tensor,
    class_logits: Tensor,
    offsets: Tensor,
    labels: Tensor,
    *,
    negative_ratio: float | None = None,
    ignore: Tensor | None = None,
    class_weight: float = 0.1,
) -> TinySSDLoss:
    """`class_weight` x cross-entropy + smooth L1 on the offsets of matched anchors.

    The first three arguments are TinySSD's outputs. `labels`, `negative_ratio` and `ignore` are
    those of `multibox_target`. Both terms are means over the anchors that are not ignored, so
    mining makes them, and their gradients, much larger.
    """
    check_shape("anchors", anchors, 1, "A", 4)
    check_shape("class_logits", class_logits, len(labels), anchors.shape[1], "C + 1")
    check_shape("offsets", offsets, len(labels), 4 * anchors.shape[1])
    logits = widen(class_logits).transpose(1, 2)
    targets = multibox_target(anchors, labels, logits, negative_ratio=negative_ratio, ignore=ignore)
    classes = targets.classes.long()
    counted = (classes != IGNORED).sum().clamp_min(1)
    offsets = widen(offsets) * targets.mask

    class_loss = cross_entropy(logits, classes, ignore_index=IGNORED, reduction="sum") / counted
    box_loss = smooth_l1_loss(offsets, targets.offsets, reduction="sum") / (4 * counted)
    # Anchors that mining left out are still background, so the accuracy compares across recipes.
    correct = class_logits.argmax(dim=2) == classes.clamp_min(0)
    return TinySSDLoss(
        total=class_weight * class_loss + box_loss,
        class_loss=class_loss,
        box_loss=box_loss,
        class_accuracy=correct.float().mean(),
        box_mae=(offsets.detach() - targets.offsets).abs().mean(),
    )
