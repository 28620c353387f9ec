"""What `classifier` derives from the data and the effort."""

from typing import Any

from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, SquareSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.config.train import Effort
from boxwright_pipelines.models.config import ModelConfig, Setup

BACKBONE = "efficientnet_b0.ra_in1k"
FULL_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


class Config(ModelConfig, frozen=True):
    task = "classify"
    batch_size = 16
    teacher = ("classifier", "full")
    quick_epochs = 14
    full_cost = 1.5

    # Set for a vision transformer of which only this many last blocks learn.
    learning_blocks: int | None = None

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        return SquareSizing(side=224, min_side=128).choose(shape, asked)

    @classmethod
    def derive(cls, setup: Setup) -> dict[str, Any]:
        # A local file holds the usual backbone's weights.
        left_to_us = setup.model.backbone == "auto" and setup.model.weights == "pretrained"
        if setup.effort == "full" and left_to_us:
            return setup.backbone_fields(FULL_BACKBONE, 16) | {"learning_blocks": 4}
        return setup.backbone_fields(BACKBONE, 16)

    def epochs(self, effort: Effort) -> float:
        if self.learning_blocks:
            return 12  # its features are nearly right from the start
        return self.quick_epochs * (3 if effort == "full" else 1)
