"""What the training loop, evaluation and export need from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from boxwright_components.models.freezing import freeze_all_layers, freeze_early_layers
from boxwright_components.muon import Muon, suits_muon
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import Effort, TrainParams
from boxwright_pipelines.models.batch import Batch, BatchSource, ImageBatches
from boxwright_pipelines.models.config import ModelConfig

# A batch's "loss", and any other metrics worth logging, by name.
Criterion = Callable[[Batch], dict[str, Tensor]]
C = TypeVar("C", bound=ModelConfig)


class TrainableModel(nn.Module, ABC, Generic[C]):
    """A network, with how it learns and how it predicts."""

    learning_rate: ClassVar[float]
    weight_decay: ClassVar[float] = 0.05
    backbone_rate = 1.0  # a pretrained backbone's share of that
    ema_share: ClassVar[float] = 0.1  # of the steps so far, which the EMA spans

    def __init__(self, config: C, weights: str) -> None:
        super().__init__()
        self.config = config  # `build` may narrow it to what the backbone can take
        self.network = self.build(weights).to(memory_format=torch.channels_last)

    @abstractmethod
    def build(self, weights: str) -> nn.Module:
        """The network. Its pretrained part, if it has one, is its attribute `backbone`."""

    @abstractmethod
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Predict on (B, H, W, 3) uint8 pixels, before NMS.

        A detector gives (B, A, 4) corners as fractions, clipped to the image, and (B, A, classes)
        scores. A classifier gives (B, classes) probabilities.
        """

    @abstractmethod
    def criterion(self, params: TrainParams, class_counts: Tensor) -> Criterion:
        """The loss, given how many training objects each class has."""

    @abstractmethod
    def class_views(self) -> dict[str, Tensor]:
        """By name, each weight that has a part for every class, viewed with classes first."""

    @property
    def class_rows(self) -> tuple[str | None, ...]:
        """The class of each row of those views."""
        return self.config.classes

    @property
    def voting_strides(self) -> tuple[int, ...]:
        """The levels of a detector that has one anchor a cell, which box voting needs."""
        return ()

    def use_cache(self, folder: Path, gigabytes: float) -> None:
        """Let a model that can save work between runs keep files in `folder`."""

    def batch_source(self, augmenter: Augmenter, effort: Effort) -> BatchSource:
        """Called once, on the device that the model will train on."""
        return ImageBatches(augmenter)

    def pruned(self, pixels: Tensor) -> Self:
        """If `config.prunable`: a thinner copy on the CPU, fitted to these training images."""
        raise NotImplementedError

    def inherit(self, earlier: "TrainableModel") -> None:
        """Take over an earlier model's weights. Classes match by name; new ones start fresh."""
        own_views, earlier_views = self.class_views(), earlier.class_views()
        shared = {k: v for k, v in earlier.network.state_dict().items() if k not in own_views}
        self.network.load_state_dict(shared, strict=False)
        for row, name in enumerate(self.class_rows):
            if name in earlier.class_rows:
                for key, view in own_views.items():
                    view[row] = earlier_views[key][earlier.class_rows.index(name)]

    def optimizers(self, params: TrainParams) -> list[torch.optim.Optimizer]:
        """Muon for the dense convolutions inside the network, and AdamW for the rest.

        Biases and norms, which have one dimension, get no weight decay.
        """
        rate = unless_auto(params.learning_rate, self.learning_rate)
        pretrained = self.config.frozen is not None
        share = unless_auto(params.backbone_rate, self.backbone_rate if pretrained else 1.0)
        dense = {
            f"{name}.weight"
            for name, module in self.network.named_modules()
            if suits_muon(module) and not name.startswith(("class_", "box_"))
        }
        groups: dict[tuple[bool, float, float], list[Tensor]] = {}
        for name, weight in self.network.named_parameters():
            if weight.requires_grad:
                own_rate = rate * share if name.startswith("backbone.") else rate
                key = name in dense, own_rate, self.weight_decay * (weight.ndim > 1)
                groups.setdefault(key, []).append(weight)
        muon, adamw = (
            [
                {"params": weights, "lr": own_rate, "weight_decay": decay}
                for (is_dense, own_rate, decay), weights in groups.items()
                if is_dense == wanted
            ]
            for wanted in (True, False)
        )
        return [torch.optim.AdamW(adamw, fused=True), *([Muon(muon)] if muon else [])]

    def example(self) -> Tensor:
        """One input for the network, for finding out its shapes."""
        width, height = self.config.input.window
        return torch.zeros(1, 3, height, width)

    def freeze(self, backbone: nn.Module) -> None:
        if self.config.frozen == "all":
            freeze_all_layers(backbone, self.example())
        elif self.config.frozen:
            freeze_early_layers(backbone, self.example(), self.config.frozen)


def to_images(pixels: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 as (B, 3, H, W) floats, which leaves them channels-last in memory."""
    return pixels.float().permute(0, 3, 1, 2)  # TensorRT can cast uint8, and nothing else
