"""What the training loop, evaluation and export need from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from boxwright_components.boxes.voting import Grid
from boxwright_components.models.freezing import freeze_all_layers, freeze_early_layers
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.training.batches import Batch
from boxwright_pipelines.training.blueprint import Blueprint
from boxwright_pipelines.training.muon import Muon, suits_muon

# A batch's "loss", and any other figures worth logging, by name.
Objective = Callable[[Batch], dict[str, Tensor]]


class Learner(nn.Module, ABC):
    """A network, with how it learns and how it answers."""

    learning_rate: ClassVar[float]
    backbone_rate: float
    weight_decay: ClassVar[float]
    averaged_share: ClassVar[float] = 0.1  # of the steps so far, which the weights' average spans

    def __init__(self, blueprint: Blueprint, weights: str) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.network = self.build(weights)

    @abstractmethod
    def build(self, weights: str) -> nn.Module:
        """The network. Its pretrained part, if it has one, is its attribute `backbone`."""

    @abstractmethod
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Answer (B, H, W, 3) uint8 pixels, before NMS.

        A detector gives (B, A, 4) corners as fractions, clipped to the image, and (B, A, classes)
        scores. A classifier gives (B, classes) probabilities.
        """

    @abstractmethod
    def objective(self, params: TrainParams, class_counts: Tensor) -> Objective:
        """The loss, given how many training objects each class has."""

    @abstractmethod
    def class_views(self) -> dict[str, Tensor]:
        """By name, each weight that has a part for every class, viewed with classes first."""

    @property
    def class_rows(self) -> tuple[str | None, ...]:
        """The class of each row of those views."""
        return self.blueprint.classes

    @property
    def voters(self) -> tuple[Grid, ...]:
        """The grids of a detector whose anchors, one a cell, can `vote`."""
        return ()

    def inherit(self, earlier: "Learner") -> None:
        """Take over an earlier model's weights. Classes match by name; new ones start fresh."""
        own_views, earlier_views = self.class_views(), earlier.class_views()
        shared = {k: v for k, v in earlier.network.state_dict().items() if k not in own_views}
        self.network.load_state_dict(shared, strict=False)
        for row, name in enumerate(self.class_rows):
            if name in earlier.class_rows:
                for key, view in own_views.items():
                    view[row] = earlier_views[key][earlier.class_rows.index(name)]

    def optimizers(self, params: TrainParams) -> list[torch.optim.Optimizer]:
        """Muon for the dense convolutions inside the network, and AdamW for the rest."""
        rate = unless_auto(params.learning_rate, self.learning_rate)
        pretrained = self.blueprint.frozen is not None
        share = unless_auto(params.backbone_rate, self.backbone_rate if pretrained else 1.0)
        outputs = ("class_", "box_")
        dense = {
            f"{name}.weight"
            for name, module in self.network.named_modules()
            if suits_muon(module) and not name.startswith(outputs)
        }

        def groups(wanted: Callable[[str], bool]) -> list[dict[str, object]]:
            weights = [(n, w) for n, w in self.network.named_parameters() if w.requires_grad]
            return [
                {
                    "params": [w for n, w in weights if wanted(n) and _in_backbone(n) == inside],
                    "lr": rate * share if inside else rate,
                }
                for inside in (True, False)
            ]

        return [
            Muon(groups(lambda name: name in dense), rate, self.weight_decay),
            torch.optim.AdamW(groups(lambda name: name not in dense), weight_decay=0, fused=True),
        ]

    def example(self) -> Tensor:
        """One input for the network, for finding out its shapes."""
        width, height = self.blueprint.size
        return torch.zeros(1, 3, height, width)

    def freeze(self, backbone: nn.Module) -> None:
        if self.blueprint.frozen == "all":
            freeze_all_layers(backbone, self.example())
        elif self.blueprint.frozen:
            freeze_early_layers(backbone, self.example(), self.blueprint.frozen)


def to_images(pixels: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 as (B, 3, H, W) floats, which leaves them channels-last in memory."""
    return pixels.permute(0, 3, 1, 2).float()


def _in_backbone(name: str) -> bool:
    return name.startswith("backbone.")
