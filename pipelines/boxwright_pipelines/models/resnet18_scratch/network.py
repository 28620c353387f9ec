"""`classifier` on a backbone of its own."""

from torch import nn

from boxwright_components.models.classifier import Classifier, resnet18
from boxwright_pipelines.models.classifier import network


class Model(network.Model):
    def build(self, weights: str) -> nn.Module:
        backbone = resnet18(max(self.config.input.window))
        return Classifier(backbone, len(self.config.classes), self.example())
