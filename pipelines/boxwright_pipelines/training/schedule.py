"""How long training lasts, and what the rate is along the way."""

import math
from dataclasses import dataclass

import torch

from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import Effort, TrainParams
from boxwright_pipelines.models.config import REFERENCE_IMAGES, ModelConfig, size_class

WARM_UP_STEPS = 20
DECAY_SHARE = 0.6  # the rate falls in a line to zero over this last share of the run
CLOSE_MOSAIC_SHARE = 0.25  # a detector's run ends on images framed as `predict` will frame them
VALIDATION_SHARE = 0.04  # of the run's time
VALIDATION_COST = 0.5  # of an image, as a share of training on one of its size
MIN_EPOCHS = 8
# An epoch takes one window of an image up to this many windows large, and several of a larger one.
WINDOWS_AN_IMAGE = 3.0
# Between late epochs a validation score moves by about this over the root of the split's images.
SCORE_NOISE = 0.1
# A GPU's step costs about the same for a small batch, so it takes larger ones if steps are ample.
GPU_MIN_STEPS = 1500
GPU_BYTES_AN_INPUT_PIXEL = 4000  # ample for the default models; a named backbone may need more


@dataclass(frozen=True)
class Schedule:
    effort: Effort
    epochs: int
    epoch_size: int  # augmented images
    batch_size: int
    close_mosaic_at: float  # the progress from which on
    validate_every: int  # epochs
    tie: float  # validation scores this close do not tell epochs apart
    patience: int
    max_seconds: float

    def progress(self, epochs_done: float, seconds: float) -> float:
        """From 0 to 1, by whichever of the epochs and the time limit runs out first."""
        return min(1.0, max(epochs_done / self.epochs, seconds / self.max_seconds))


def rate_share(step: int, progress: float) -> float:
    """The share of the highest rate to use at this step, counted from 0."""
    return min((step + 1) / WARM_UP_STEPS, 1.0, (1 - progress) / DECAY_SHARE)


def choose_effort(params: TrainParams, device: torch.device) -> Effort:
    return unless_auto(params.effort, "full" if device.type == "cuda" else "quick")


def choose_schedule(
    config: ModelConfig, params: TrainParams, train: int, val: int, gpu_bytes: int = 0
) -> Schedule:
    """A schedule for so many training and validation images. `params.effort` is not auto."""
    effort: Effort = "full" if params.effort == "full" else "quick"
    window_pixels = math.prod(config.input.window)
    windows = max(1.0, math.prod(config.input.usual_size) / window_pixels)
    repeats = max(1, int(windows / WINDOWS_AN_IMAGE))
    size = train * repeats
    # Work grows as the square root of the data. A window shows part of an image, so it takes more.
    wanted = config.epochs(effort) * math.sqrt(REFERENCE_IMAGES / size) * windows / repeats
    epochs = unless_auto(params.epochs, round(max(MIN_EPOCHS, wanted)))

    batch_size = config.batch_size << size_class(train)
    room = min(gpu_bytes / GPU_BYTES_AN_INPUT_PIXEL / window_pixels, epochs * size / GPU_MIN_STEPS)
    while 2 * batch_size <= min(room, 128):
        batch_size *= 2
    return Schedule(
        effort=effort,
        epochs=epochs,
        epoch_size=size,
        batch_size=unless_auto(params.batch_size, batch_size),
        close_mosaic_at=1 - CLOSE_MOSAIC_SHARE if config.task == "detect" else math.inf,
        validate_every=math.ceil(val * windows * VALIDATION_COST / (size * VALIDATION_SHARE)),
        tie=SCORE_NOISE / math.sqrt(max(val, 1)),
        patience=params.patience,
        max_seconds=60 * (params.max_minutes or math.inf),
    )
