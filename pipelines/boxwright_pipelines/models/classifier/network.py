"""How `classifier` is built and how it learns."""

from typing import Any, Self

from torch import Tensor, nn

from boxwright_components.models.classifier import Classifier, balanced_cross_entropy
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.models.backbones import create_backbone
from boxwright_pipelines.models.base import Criterion, TrainableModel, to_images
from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.models.classifier.config import Config

TRANSFORMER_BACKBONE_RATE = 0.005


class Model(TrainableModel[Config]):
    learning_rate = 3e-3
    backbone_rate = 0.05

    def build(self, weights: str) -> nn.Module:
        config = self.config
        # DINOv2's patches of 14 pixels would leave a rim of most inputs unseen.
        options = {"patch_size": 16} if config.learning_blocks else {}
        network: Any = create_backbone(
            str(config.backbone), weights, config.input.window, num_classes=0, **options
        )
        classifier = Classifier(network, len(config.classes), self.example())
        if config.learning_blocks:
            self.backbone_rate = TRANSFORMER_BACKBONE_RATE
            network.requires_grad_(False)
            network.blocks[-config.learning_blocks :].requires_grad_(True)
        self.freeze(classifier.backbone)
        return classifier

    def train(self, mode: bool = True) -> Self:
        """A pretrained backbone keeps its batch norm statistics: a few small batches give worse."""
        super().train(mode)
        if self.config.frozen is not None:
            self.network.get_submodule("backbone").eval()
        return self

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(to_images(pixels)).softmax(1),)

    def criterion(self, params: TrainParams, class_counts: Tensor) -> Criterion:
        def loss(batch: Batch) -> dict[str, Tensor]:
            logits = self.network(to_images(batch.inputs[0]))
            return {"loss": balanced_cross_entropy(logits, batch.labels[:, 0], class_counts)}

        return loss

    def class_views(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        return {name: weights[name] for name in ("output.weight", "output.bias")}
