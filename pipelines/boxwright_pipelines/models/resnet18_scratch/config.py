"""`resnet18_scratch` takes small images at their own size."""

from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, SquareSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.models.config import ModelConfig


class Config(ModelConfig, frozen=True):
    task = "classify"
    batch_size = 16
    quick_epochs = 120
    full_cost = 3.0

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        return SquareSizing(side=224, min_side=32).choose(shape, asked)
