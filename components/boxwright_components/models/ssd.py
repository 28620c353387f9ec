"""The default detector: a backbone, an FPN neck, and an anchor-free GFL head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.models.backbone import FeatureMaps

PRIOR = 0.01  # every class's score before training, so that background does not swamp the loss
MAX_LOGIT = 60.0  # the sum of many such exponentials stays within float32


class SSDOutput(NamedTuple):
    logits: Tensor  # (B, A, classes)
    sides: Tensor  # (B, A, 4 x bins): logits of the distances left, up, right and down, in strides
    points: Tensor  # (A, 2): the anchors' centres in pixels
    strides: Tensor  # (A,)
    finest: Tensor  # (B, C, H, W): the neck's finest level

    def boxes(self) -> Tensor:
        """(B, A, 4) corners in pixels."""
        return sides_to_boxes(self.sides, self.points, self.strides)


def sides_to_boxes(sides: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """Corners (B, A, 4) about points (..., A, 2): each side lies at the mean of its softmax."""
    # Two matrix products are several times as fast as a softmax along so short an axis.
    bins = int(sides.shape[2]) // 4
    index = torch.arange(4 * bins, device=sides.device)[:, None]
    of_side = (index // bins == torch.arange(4, device=sides.device)).float()
    outwards = (index % bins) * (2 * (index >= 2 * bins) - 1)
    weights = sides.float().clamp(-MAX_LOGIT, MAX_LOGIT).exp()
    means = (weights @ (of_side * outwards)) / (weights @ of_side)
    return torch.cat([points, points], -1) + means * strides[..., None]


def boxes_to_distances(boxes: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """The means (..., 4) at which `sides_to_boxes` gives these corners."""
    distances = torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1)
    return distances / strides[..., None]


class SSD(nn.Module):
    """Takes (B, 3, H, W) RGB values from 0 to 255; H and W are multiples of the last stride.

    A side reaches `reg_max` strides from its anchor.
    """

    def __init__(
        self,
        backbone: FeatureMaps,
        num_classes: int,
        strides: Sequence[int],
        reg_max: int,
        channels: int,
    ) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.backbone = backbone
        self.laterals = nn.ModuleList(conv_bn_relu(c, channels, 1) for c in backbone.channels)
        self.towers = nn.ModuleList(
            nn.Sequential(conv_bn_relu(channels, channels, 3), conv_bn_relu(channels, channels, 3))
            for _ in strides
        )
        self.box_outputs = nn.ModuleList(nn.Conv2d(channels, 4 * (reg_max + 1), 1) for _ in strides)
        self.class_outputs = nn.ModuleList(class_output(channels, num_classes) for _ in strides)

    def forward(self, images: Tensor) -> SSDOutput:
        maps = self.backbone(images)
        levels: list[Tensor] = []
        for level in reversed(range(len(maps))):
            merged = self.laterals[level](maps[level])
            if levels:
                merged = merged + F.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, self.towers[level](merged))
        return run_head(levels, self.strides, self.class_outputs, self.box_outputs)


def run_head(
    levels: Sequence[Tensor],
    strides: Sequence[int],
    class_outputs: nn.ModuleList,
    box_outputs: nn.ModuleList,
) -> SSDOutput:
    """Each level's outputs, joined. There is an anchor at the middle of each cell, row by row."""
    logits, sides = (
        torch.cat([_by_anchor(layer(x)) for layer, x in zip(layers, levels, strict=True)], 1)
        for layers in (class_outputs, box_outputs)
    )
    points, spacings = [], []
    for level, stride in zip(levels, strides, strict=True):
        rows, columns = (
            (torch.arange(cells, device=level.device) + 0.5) * stride for cells in level.shape[2:]
        )
        x, y = torch.meshgrid(columns, rows, indexing="xy")
        points.append(torch.stack([x.flatten(), y.flatten()], dim=1))
        spacings.append(torch.full_like(x.flatten(), stride))
    return SSDOutput(logits.float(), sides, torch.cat(points), torch.cat(spacings), levels[0])


def _by_anchor(outputs: Tensor) -> Tensor:
    """(B, C, H, W) as (B, H x W, C), which is how channels-last memory already lies."""
    return outputs.permute(0, 2, 3, 1).reshape(outputs.shape[0], -1, int(outputs.shape[1]))


def conv_bn_relu(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def class_output(channels: int, num_classes: int) -> nn.Conv2d:
    conv = nn.Conv2d(channels, num_classes, 1)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, math.log(PRIOR / (1 - PRIOR)))
    return conv
