"""The `train` section of params.yaml."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from boxwright_pipelines.config.section import Auto, Section

Effort = Literal["quick", "full"]


class TrainParams(Section):
    effort: Auto | Effort = "auto"
    """quick takes minutes on a CPU; full takes several times as long and is more accurate. auto
    is quick on a CPU and full on a GPU."""

    epochs: Auto | PositiveInt = "auto"
    """Passes over the training images."""
    batch_size: Auto | Annotated[int, Field(ge=2)] = "auto"
    """Images a step, on each device."""
    learning_rate: Auto | PositiveFloat = "auto"
    """The highest rate of the new layers."""
    backbone_rate: Auto | NonNegativeFloat = "auto"
    """The backbone's rate as a share of that. 0 freezes the backbone."""
    frozen_stride: Auto | NonNegativeInt = "auto"
    """A pretrained backbone's layers up to this stride do not learn. 0 lets all of them learn."""
    average_weights: bool = True
    """Validate and keep an EMA of the weights, which is steadier than the last step."""
    patience: NonNegativeInt = 50
    """Stop after this many epochs without a better validation score. 0 never stops early."""
    max_minutes: PositiveFloat | None = None
    """Shorten training to end within this time. The model then depends on the machine's speed."""
    prune: Auto | bool = "auto"
    """For ssd's usual backbone: after training, try a network with a third of the inner channels,
    and keep it if it is as accurate. auto tries if the data proves easy, with quick effort and
    neither epochs nor max_minutes set."""
    start_from: PositiveInt | str | None = None
    """Fine-tune from a checkpoint file or a release's number. Classes carry over by name."""
    unlabelled: Auto | NonNegativeInt = "auto"
    """The most images without labels to learn from, through a larger model's predictions. auto is
    three for each labelled image, or ten with full effort, if model.weights is pretrained."""

    cache_gb: PositiveFloat = 20.0
    """The most disk for the frozen features that ssd_large keeps on a CPU, in .boxwright/."""

    tutorial_recipe: bool = False
    """For tiny_ssd: train as the tutorial does, with plain SGD and every negative anchor."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes CUDA, with mixed precision, when there is a GPU."""
    devices: PositiveInt = 1
    """GPUs (or CPU processes) on this machine. More than one trains under torchrun."""
    workers: Auto | NonNegativeInt = "auto"
    """Processes that augment images for each device. The model does not depend on it."""

    def checkpoint_path(self, base: Path) -> Path | None:
        named = self.start_from and isinstance(self.start_from, str)
        return base / Path(str(self.start_from)).expanduser() if named else None
