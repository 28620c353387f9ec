"""Classifiers: a fine-tuned timm backbone, or a ResNet-18 trained from nothing."""

from typing import Self

from torch import Tensor, nn

from boxwright_components.models.classifier import Classifier, balanced_cross_entropy, resnet18
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.training.backbones import create_backbone
from boxwright_pipelines.training.batches import Batch
from boxwright_pipelines.training.learners.base import Learner, Objective, to_images


class ClassifierLearner(Learner):
    learning_rate = 3e-3
    backbone_rate = 0.05
    weight_decay = 0.05

    def build(self, weights: str) -> nn.Module:
        blueprint = self.blueprint
        if blueprint.backbone:
            network = create_backbone(blueprint.backbone, weights, blueprint.size, num_classes=0)
        else:
            network = resnet18(max(blueprint.size))
        classifier = Classifier(network, len(blueprint.classes), self.example())
        self.freeze(classifier.backbone)
        return classifier

    def train(self, mode: bool = True) -> Self:
        """A pretrained backbone keeps its batch norm statistics: a few small batches give worse."""
        super().train(mode)
        if self.blueprint.frozen is not None:
            self.network.get_submodule("backbone").eval()
        return self

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(to_images(pixels)).softmax(1),)

    def objective(self, params: TrainParams, class_counts: Tensor) -> Objective:
        def loss(batch: Batch) -> dict[str, Tensor]:
            logits = self.network(to_images(batch.pixels))
            return {"loss": balanced_cross_entropy(logits, batch.labels[:, 0], class_counts)}

        return loss

    def class_views(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        return {name: weights[name] for name in ("output.weight", "output.bias")}
