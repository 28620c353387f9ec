"""The `train` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from boxwright_pipelines.config.section import Auto, Section


class TrainParams(Section):
    epochs: Auto | PositiveInt = "auto"
    """Passes over the training images."""
    batch_size: Auto | Annotated[int, Field(ge=2)] = "auto"
    """Pictures a step, on each device."""
    learning_rate: Auto | PositiveFloat = "auto"
    """The highest rate of the new layers."""
    backbone_rate: Auto | NonNegativeFloat = "auto"
    """The backbone's rate as a share of that. 0 freezes the backbone."""
    frozen_stride: Auto | NonNegativeInt = "auto"
    """A pretrained backbone's layers up to this stride do not learn. 0 lets all of them learn."""
    average_weights: bool = True
    """Validate and keep a running average of the weights, which is steadier than the last step."""
    patience: NonNegativeInt = 50
    """Stop after this many epochs without a better validation score. 0 never stops early."""
    max_minutes: PositiveFloat | None = None
    """Shorten training to end within this time. The model then depends on the machine's speed."""
    start_from: PositiveInt | str | None = None
    """Fine-tune from a checkpoint file or a release's number. Classes carry over by name."""
    tutorial_recipe: bool = False
    """For tiny_ssd: train as the tutorial does, with plain SGD and every negative anchor."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes CUDA, with mixed precision, when there is a GPU."""
    devices: PositiveInt = 1
    """GPUs (or CPU processes) on this machine. More than one trains under torchrun."""
    workers: Auto | NonNegativeInt = "auto"
    """Processes that draw pictures for each device. The model does not depend on it."""
