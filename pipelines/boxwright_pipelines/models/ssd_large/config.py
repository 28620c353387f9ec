"""What `ssd_large` derives from the data."""

from typing import Any

from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, ObjectSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.models.config import ModelConfig, Setup
from boxwright_pipelines.models.ssd.config import choose_reg_max

SIZING = ObjectSizing(
    small_pixels=24, min_side=320, usual_sides=(384, 665), window=416, max_tile=1024
)
MIN_REG_MAX = 15
CONTEXT_BLOCKS = 3


class Config(ModelConfig, frozen=True):
    task = "detect"
    batch_size = 8
    quick_epochs = 21
    full_cost = 3.0
    label_search = 50

    reg_max: int  # a box's side lies up to this many strides from its anchor
    context_blocks: int = 0

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        return SIZING.choose(shape, asked)

    @classmethod
    def derive(cls, setup: Setup) -> dict[str, Any]:
        return {
            "reg_max": choose_reg_max(setup, MIN_REG_MAX),
            "context_blocks": CONTEXT_BLOCKS,
            "frozen": "all",
        }
