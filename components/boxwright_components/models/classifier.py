"""Image classifiers: a timm backbone under a new output layer."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from boxwright_components.models.backbone import Normalize

LABEL_SMOOTHING = 0.1


class Classifier(nn.Module):
    """Takes (B, 3, H, W) RGB values from 0 to 255 and returns (B, classes) logits.

    `network` is a timm model made with `num_classes=0`, which returns pooled features.
    """

    def __init__(self, network: nn.Module, num_classes: int, example: Tensor) -> None:
        super().__init__()
        self.backbone = nn.Sequential(Normalize(network), network)
        with torch.no_grad():
            features = self.backbone.eval()(example).shape[1]
        self.output = nn.Linear(features, num_classes)
        # A random layer would send noise down into the pretrained ones.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.backbone(images)).float()


def resnet18(side: int) -> nn.Module:
    """An untrained ResNet-18 for `Classifier`, with a stem that suits images of this side.

    The usual stem would shrink 32 pixels to 8 before the first block. Up to 64 pixels, a 3x3
    convolution sees every pixel and only the pooling halves them.
    """
    network = timm.create_model("resnet18", num_classes=0)
    if side <= 64:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        network.maxpool = nn.MaxPool2d(2)
    return network


def balanced_cross_entropy(logits: Tensor, labels: Tensor, class_counts: Tensor) -> Tensor:
    """Cross-entropy under which a rare class counts as much as a common one.

    Adding the log of each class's count during training only (Menon et al., "Long-tail learning
    via logit adjustment", 2021) leaves the model's own logits free of that prior. Labels are
    smoothed towards the same prior: an even spread would be mostly wrong mass for a rare class.
    """
    prior = class_counts.clamp(min=1) / class_counts.clamp(min=1).sum()
    wanted = torch.lerp(
        torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0), prior, LABEL_SMOOTHING
    )
    return F.cross_entropy(logits + prior.log(), wanted)
