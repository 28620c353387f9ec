"""`tiny_ssd` is the same network whatever the data."""

from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, SquareSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.models.config import ModelConfig


class Config(ModelConfig, frozen=True):
    task = "detect"
    batch_size = 8
    quick_epochs = 15
    full_cost = 4.0

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        return SquareSizing(side=256, min_side=256).choose(shape, asked)
