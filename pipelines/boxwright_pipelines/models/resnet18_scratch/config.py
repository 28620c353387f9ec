"""`resnet18_scratch` takes small images at their own size."""

from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, SquareSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.config.train import Effort
from boxwright_pipelines.models.config import ModelConfig


class Config(ModelConfig, frozen=True):
    task = "classify"
    batch_size = 16
    full_cost = 3.0

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        return SquareSizing(side=224, min_side=32).choose(shape, asked)

    def epochs(self, effort: Effort) -> float:
        return 120 * (self.full_cost if effort == "full" else 1)
