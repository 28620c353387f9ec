"""The large detector: a light neck and `ssd`'s head on frozen foundation models' features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.models.foundation import MAP_CHANNELS, FoundationFeatures
from boxwright_components.models.ssd import SSDOutput, class_output, conv_bn_relu, run_head

STRIDES = (8, 16, 32)
FINE_CHANNELS, CHANNELS = 64, 96  # at stride 8, and at the coarser strides
CHANNEL_DROPOUT = 0.3
CELL_DROPOUT = 0.1  # of each map by itself, so that the head learns to do with the others


class LargeSSD(nn.Module):
    """Takes the maps that its `backbone` gives, so that those can come from a cache.

    An anchor can place only the sides that it sees. Frozen features do not tell it how far an
    object goes on, so `context_blocks` at the coarsest stride widen the view of every level.
    """

    def __init__(
        self, backbone: FoundationFeatures, num_classes: int, reg_max: int, context_blocks: int
    ) -> None:
        super().__init__()
        self.backbone = backbone
        outputs = (FINE_CHANNELS, *[CHANNELS] * (len(MAP_CHANNELS) - 1))
        self.projections: Any = nn.ModuleList(map(Projection, MAP_CHANNELS, outputs))
        self.upsample = nn.Conv2d(CHANNELS, 4 * FINE_CHANNELS, 1, bias=False)
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, (FINE_CHANNELS, CHANNELS)))
        self.context = nn.Sequential(*(ContextBlock(CHANNELS) for _ in range(context_blocks)))
        widths = (FINE_CHANNELS, CHANNELS, CHANNELS)
        self.towers = nn.ModuleList(
            nn.Sequential(conv_bn_relu(width, width, 3), conv_bn_relu(width, width, 3))
            for width in widths
        )
        self.box_outputs = nn.ModuleList(nn.Conv2d(w, 4 * (reg_max + 1), 1) for w in widths)
        self.class_outputs = nn.ModuleList(class_output(w, num_classes) for w in widths)

    def forward(self, maps: Sequence[Tensor], size: Sequence[int] | None = None) -> SSDOutput:
        """With `size`, a (width, height) in pixels, the maps are zoomed to such an image's."""
        fine, middle, coarse, semantic = (
            projection(each) for projection, each in zip(self.projections, maps, strict=True)
        )
        middle = middle + semantic + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        if size:  # after the projections, which leave an eighth of the channels to resample
            fine, middle = (
                F.interpolate(each, (size[1] // stride, size[0] // stride), mode="bilinear")
                for each, stride in ((fine, 8), (middle, 16))
            )
        middle = self.norms[1](middle).relu()
        if self.context:
            p5 = self.towers[2](self.context(F.max_pool2d(middle, 2)))
            p4 = self.towers[1](middle + F.interpolate(p5, scale_factor=2.0))
        else:  # as in checkpoints up to format 3
            p4 = self.towers[1](middle)
            p5 = self.towers[2](F.max_pool2d(p4, 2))
        p3 = self.towers[0](self.norms[0](fine + F.pixel_shuffle(self.upsample(p4), 2)).relu())
        return run_head((p3, p4, p5), STRIDES, self.class_outputs, self.box_outputs)


class ContextBlock(nn.Sequential):
    """A residual block that looks at 5 x 5 cells."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(channels, channels, 5, padding=2, groups=channels, bias=False),
            nn.BatchNorm2d(channels),
            conv_bn_relu(channels, 2 * channels, 1),
            nn.Conv2d(2 * channels, channels, 1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Projection(nn.Module):
    """Standardises a (B, H, W, C) map, drops channels, and projects it to (B, outputs, H, W).

    All three act on the weights, which are far fewer than the map's values. Cells are dropped last.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, outputs, 1, bias=False)  # of a kind that Muon takes
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))

    def calibrate(self, cells: Tensor) -> None:
        """From (N, C) cells of the training images' maps."""
        std = cells.std(0)
        self.mean.copy_(cells.mean(0))
        self.std.copy_(std + 0.01 * std.mean() + 1e-6)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.conv.weight.flatten(1).T / self.std[:, None]
        if self.training:
            weights = weights * F.dropout(
                weights.new_ones(len(features), len(weights), 1), CHANNEL_DROPOUT
            )
        projected = features.flatten(1, 2) @ weights - self.mean[None] @ weights
        if self.training:
            projected = projected * F.dropout(torch.ones_like(projected[..., :1]), CELL_DROPOUT)
        return projected.reshape(*features.shape[:3], -1).permute(0, 3, 1, 2)
