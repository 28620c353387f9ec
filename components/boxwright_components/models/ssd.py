"""The default detector: a backbone, an FPN neck, and an anchor-free GFL head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.models.backbone import FeatureMaps

PRIOR = 0.01  # every class's score before training, so that background does not swamp the loss


class SSDOutput(NamedTuple):
    logits: Tensor  # (B, A, classes)
    sides: Tensor  # (B, 4, bins, A): logits of the distances left, up, right and down, in strides
    points: Tensor  # (A, 2): the anchors' centres in pixels
    strides: Tensor  # (A,)

    def boxes(self) -> Tensor:
        """(B, A, 4) corners in pixels: each side lies at the mean of its distribution."""
        return sides_to_boxes(self.sides.softmax(2), self.points, self.strides)


def sides_to_boxes(shares: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """Corners (B, A, 4) from distributions (B, 4, bins, A) about points (..., A, 2)."""
    bins = torch.arange(shares.shape[2], device=shares.device, dtype=shares.dtype)
    distances = (shares * bins[:, None]).sum(2).transpose(1, 2) * strides[..., None]
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)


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
        torch.cat([layer(x).flatten(2) for layer, x in zip(layers, levels, strict=True)], 2).float()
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
    sides = sides.reshape(sides.shape[0], 4, int(sides.shape[1]) // 4, -1)
    return SSDOutput(logits.transpose(1, 2), sides, torch.cat(points), torch.cat(spacings))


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
