"""The single shot detector of *Dive into Deep Learning*, layer for layer."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from boxwright_components.boxes.anchors import multiscale_anchors
from boxwright_components.boxes.inputs import check_shape

SIZES = ((0.2, 0.272), (0.37, 0.447), (0.54, 0.618), (0.7, 0.8), (0.88, 0.9))
RATIOS = (1.0, 2.0, 0.5)
ANCHORS_PER_CELL = len(SIZES[0]) + len(RATIOS) - 1
MIN_SIDE = 64  # six halvings must leave a cell


class TinySSD(nn.Module):
    """Five ever coarser feature maps, each with a class and a box predictor.

    `num_classes` leaves out the background, which is class 0 of the output.
    """

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        if num_classes < 1:
            raise ValueError(f"num_classes must be at least 1, not {num_classes}")
        self.num_classes = num_classes
        self.stages = nn.ModuleList(
            [
                nn.Sequential(*(_halving_block(*pair) for pair in pairwise((3, 16, 32, 64)))),
                _halving_block(64, 128),
                _halving_block(128, 128),
                _halving_block(128, 128),
                _GlobalMaxPool(),
            ]
        )
        self.class_predictors = _predictors(num_classes + 1)
        self.box_predictors = _predictors(4)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)  # the tutorial's initialisation
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 3, H, W) images to (1, A, 4) anchors, (B, A, C + 1) logits and (B, 4A) offsets."""
        check_shape("images", images, "B", 3, "H", "W")
        if min(images.shape[2:]) < MIN_SIDE:
            height, width = images.shape[2:]
            raise ValueError(f"images must be {MIN_SIDE} pixels or more, not {height} x {width}")
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        maps = maps[1:]
        anchors = multiscale_anchors([m.shape[2:] for m in maps], SIZES, RATIOS, images.device)
        logits = _predict(self.class_predictors, maps).unflatten(1, (-1, self.num_classes + 1))
        return anchors[None], logits, _predict(self.box_predictors, maps)


class _GlobalMaxPool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.amax(dim=(2, 3), keepdim=True)


def _halving_block(in_channels: int, out_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (in_channels, out_channels):
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.MaxPool2d(2))


def _predictors(values_per_anchor: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Conv2d(channels, ANCHORS_PER_CELL * values_per_anchor, 3, padding=1)
        for channels in (64, 128, 128, 128, 128)
    )


def _predict(predictors: nn.ModuleList, maps: list[Tensor]) -> Tensor:
    """All scales' predictions, one row an image, in the order of the anchors."""
    outputs = [predictor(features) for predictor, features in zip(predictors, maps, strict=True)]
    return torch.cat([output.permute(0, 2, 3, 1).flatten(1) for output in outputs], dim=1)
