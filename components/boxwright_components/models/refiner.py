"""A second stage that looks along each side of a box and moves it to the object's edge.

It follows side-aware boundary localisation (Wang et al., "SABL", 2020). It learns from true boxes
that were moved at random, so unlike the dense head it never sees the same task twice, and a few
hundred images go a long way.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.boxes.iou import paired_giou
from boxwright_components.models.ssd import conv_bn_relu
from boxwright_components.models.ssd_loss import distribution_focal_loss

REACH = 0.25  # a side moves by up to this share of its box's size, plus half a cell
JITTER = 0.08  # the standard deviation of a training box's sides, as a share of its size and a cell
BOXES_AN_IMAGE = 16  # in training
# Weights 2.5 times these cost the dense head, which shares the neck, 0.02 of mAP50 on Aquarium.
GIOU_WEIGHT, DFL_WEIGHT = 2.0, 0.6
# An anchor is refined in full once its score is this share above the best one that is left out.
# A hard cut would let rounding decide whether a box moves.
FADE = 0.25
LEAST_SCORE = 1e-3  # fainter ones are mostly rounding, and so are their ratios


class RefinerSize(NamedTuple):
    channels: int
    across: int  # places at which a side may lie
    along: int  # points on the side that are looked at for each


class BoxRefiner(nn.Module):
    """Works on the neck's finest (B, C, H, W) level, and on corners as fractions of the image."""

    mixtures: Tensor

    def __init__(self, in_channels: int, size: RefinerSize) -> None:
        super().__init__()
        self.size = size
        channels, across, along = size
        self.edges = nn.Sequential(
            conv_bn_relu(in_channels, channels, 3), nn.Conv2d(channels, channels, 1)
        )
        self.query = nn.Conv2d(channels, channels, 1)  # from the box's centre: whose edge it is
        self.places = nn.Parameter(0.1 * torch.randn(channels, 1, 4 * across))
        self.register_buffer("mixtures", _mixtures(across, along), persistent=False)
        self.mix = nn.Conv2d(channels, channels, 1)
        self.output = nn.Sequential(
            nn.Linear(across * channels, 4 * channels), nn.ReLU(), nn.Linear(4 * channels, across)
        )

    def forward(self, level: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For (B, K, 4) boxes: the refined ones, their (B, K, 4, across) logits, and reach."""
        channels, across, along = self.size
        batch, count = boxes.shape[0], int(boxes.shape[1])
        edges = self.edges(level).float()
        sizes = boxes[..., 2:] - boxes[..., :2]
        reach = REACH * sizes + _cell(level) / 2
        reach = torch.cat([-reach, reach], 2)

        centres = (boxes[..., :2] + boxes[..., 2:] - 1)[:, :, None]
        query = self.query(F.grid_sample(edges, centres, align_corners=False))
        offsets = (query + self.places.to(query.dtype)).reshape(batch, channels, 1, -1)
        # Every point is a fixed mixture of its box's corners and reach.
        with torch.autocast(boxes.device.type, enabled=False):
            grid = torch.cat([2 * boxes - 1, 2 * reach], 2)[:, None] @ self.mixtures
        seen = F.grid_sample(edges, grid.reshape(batch, along, -1, 2), align_corners=False)
        profiles = self.mix((seen.to(offsets.dtype) + offsets).relu()).amax(2)
        profiles = profiles.reshape(batch, channels, count, 4, across).permute(0, 2, 3, 1, 4)
        logits = self.output(profiles.flatten(3)).float()
        moves = (logits.softmax(3) * torch.linspace(-1, 1, across, device=boxes.device)).sum(3)
        return boxes + reach * moves, logits, reach

    def refine_best(self, level: Tensor, boxes: Tensor, scores: Tensor, count: int) -> Tensor:
        """The anchors' (B, A, 4) boxes, refined for the `count` with the best (B, A, C) scores."""
        best, anchors = F.pad(scores.amax(2), (0, count + 1)).topk(count + 1)
        shares = ((best[:, :-1] / best[:, -1:].clamp(min=LEAST_SCORE) - 1) / FADE).clamp(0, 1)
        places = (anchors[:, :-1] * (shares > 0))[..., None].expand(-1, -1, 4)
        chosen = boxes.gather(1, places)
        return boxes.scatter_add(1, places, (self(level, chosen)[0] - chosen) * shares[..., None])

    def loss(self, level: Tensor, boxes: Tensor, present: Tensor) -> Tensor:
        """For (B, M, 4) true boxes, of which those that are not `present` are padding."""
        picked = torch.multinomial(present + 1e-9, BOXES_AN_IMAGE, replacement=True)
        truth = boxes.gather(1, picked[..., None].expand(-1, -1, 4))
        weights = present.gather(1, picked) * present.sum(1, keepdim=True).sqrt()
        spread = JITTER * (truth[..., 2:] - truth[..., :2] + _cell(level)).repeat(1, 1, 2)
        moved = truth + spread * torch.randn_like(truth)
        refined, logits, reach = self(level, moved)
        bins = ((truth - moved) / reach + 1) * (self.size.across - 1) / 2
        losses = GIOU_WEIGHT * (1 - paired_giou(refined, truth))
        losses = losses + DFL_WEIGHT * distribution_focal_loss(logits.flatten(2), bins)
        return (losses * weights).sum() / weights.sum().clamp(min=1)


def _mixtures(across: int, along: int) -> Tensor:
    """(along, 8, 4 x across x 2): from corners and reach to each side's points' x and y."""
    mixtures = torch.zeros(along, 8, 4, across, 2)
    shares = (torch.arange(along)[:, None] + 0.5) / along
    for side in range(4):
        axis, other = side % 2, 1 - side % 2
        mixtures[:, side, side, :, axis] = 1
        mixtures[:, 4 + side, side, :, axis] = torch.linspace(-1, 1, across)
        mixtures[:, other, side, :, other] = 1 - shares
        mixtures[:, other + 2, side, :, other] = shares
    return mixtures.flatten(2)


def _cell(level: Tensor) -> Tensor:
    """A cell's width and height, as fractions of the image."""
    return 1 / as_xy(level.shape[3], level.shape[2], level.device)


def as_xy(x: int, y: int, device: torch.device) -> Tensor:
    """Two entries of a shape as a tensor, made so that a traced graph follows its input's size."""
    axis = torch.arange(2.0, device=device)
    return (1 - axis) * x + axis * y
