"""The default detector: a backbone, a light feature pyramid, and one anchor a cell."""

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
    sides: Tensor  # (B, 4, steps, A): logits of the distances left, up, right and down, in strides
    points: Tensor  # (A, 2): the anchors' centres in pixels
    strides: Tensor  # (A,)

    def boxes(self) -> Tensor:
        """(B, A, 4) corners in pixels: each side lies at the mean of its distribution."""
        return sides_to_boxes(self.sides.softmax(2), self.points, self.strides)


def sides_to_boxes(shares: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """Corners (B, A, 4) from distributions (B, 4, steps, A) about points (..., A, 2)."""
    steps = torch.arange(shares.shape[2], device=shares.device, dtype=shares.dtype)
    distances = (shares * steps[:, None]).sum(2).transpose(1, 2) * strides[..., None]
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)


def boxes_to_distances(boxes: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """The means (..., 4) at which `sides_to_boxes` gives these corners."""
    distances = torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1)
    return distances / strides[..., None]


class SSD(nn.Module):
    """Takes (B, 3, H, W) RGB values from 0 to 255; H and W are multiples of the last stride.

    A side reaches `steps - 1` strides from its anchor.
    """

    def __init__(
        self,
        backbone: FeatureMaps,
        num_classes: int,
        strides: Sequence[int],
        steps: int,
        channels: int,
    ) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.steps = steps
        self.backbone = backbone
        self.laterals = nn.ModuleList(_conv(c, channels, 1) for c in backbone.channels)
        self.towers = nn.ModuleList(
            nn.Sequential(_conv(channels, channels, 3), _conv(channels, channels, 3))
            for _ in strides
        )
        self.box_outputs = nn.ModuleList(nn.Conv2d(channels, 4 * steps, 1) for _ in strides)
        self.class_outputs = nn.ModuleList(_class_output(channels, num_classes) for _ in strides)

    def forward(self, images: Tensor) -> SSDOutput:
        maps = self.backbone(images)
        logits: list[Tensor] = []
        sides: list[Tensor] = []
        above = None
        for level in reversed(range(len(maps))):
            merged = self.laterals[level](maps[level])
            if above is not None:
                merged = merged + F.interpolate(above, scale_factor=2.0)
            above = features = self.towers[level](merged)
            logits.insert(0, self.class_outputs[level](features).flatten(2))
            sides.insert(0, self.box_outputs[level](features).flatten(2))
        points, strides = self._anchors(int(images.shape[2]), int(images.shape[3]), images.device)
        return SSDOutput(
            torch.cat(logits, 2).float().transpose(1, 2),
            torch.cat(sides, 2).float().reshape(-1, 4, self.steps, len(points)),
            points,
            strides,
        )

    def _anchors(self, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
        points, strides = [], []
        for stride in self.strides:
            rows, columns = (
                torch.arange(stride / 2, side, stride, device=device) for side in (height, width)
            )
            x, y = torch.meshgrid(columns, rows, indexing="xy")
            points.append(torch.stack([x.flatten(), y.flatten()], dim=1))
            strides.append(torch.full_like(x.flatten(), stride))
        return torch.cat(points), torch.cat(strides)


def _conv(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _class_output(channels: int, num_classes: int) -> nn.Conv2d:
    conv = nn.Conv2d(channels, num_classes, 1)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, math.log(PRIOR / (1 - PRIOR)))
    return conv
