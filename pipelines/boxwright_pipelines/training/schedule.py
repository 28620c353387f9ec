"""How long training lasts, and what the rate is along the way."""

import math
from dataclasses import dataclass

from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.catalogue import MODELS, REFERENCE_IMAGES, data_steps
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import TrainParams

WARM_UP_STEPS = 20
COOLING_SHARE = 0.6  # the rate falls in a line to zero over this last share of the run
CALM_SHARE = 0.25  # the last share of the run sees images framed as `predict` will
VALIDATION_SHARE = 0.04  # of the run's time
VALIDATION_COST = 0.5  # of an image, as a share of training on one of its size
LEAST_EPOCHS = 8
# Between late epochs a validation score moves by about this over the root of the split's images.
SCORE_NOISE = 0.1


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    validate_every: int  # epochs
    tie: float  # validation scores this close do not tell epochs apart
    max_seconds: float

    def progress(self, epochs_done: float, seconds: float) -> float:
        """From 0 to 1, by whichever of the epochs and the time limit runs out first."""
        return min(1.0, max(epochs_done / self.epochs, seconds / self.max_seconds))


def rate_share(step: int, progress: float) -> float:
    """The share of the highest rate to use at this step, counted from 0."""
    return min((step + 1) / WARM_UP_STEPS, 1.0, (1 - progress) / COOLING_SHARE)


def choose_schedule(recipe: Recipe, params: TrainParams, train: int, val: int) -> Schedule:
    """A schedule for so many training and validation images."""
    kind = MODELS[recipe.model]
    windows = math.prod(recipe.size) / math.prod(recipe.window)
    # Work grows as the square root of the data. A window shows part of an image, so it takes more.
    epochs = max(LEAST_EPOCHS, kind.epochs * math.sqrt(REFERENCE_IMAGES / train) * windows)
    return Schedule(
        epochs=unless_auto(params.epochs, round(epochs)),
        batch_size=unless_auto(params.batch_size, kind.batch_size << data_steps(train)),
        validate_every=math.ceil(val * windows * VALIDATION_COST / (train * VALIDATION_SHARE)),
        tie=SCORE_NOISE / math.sqrt(max(val, 1)),
        max_seconds=60 * (params.max_minutes or math.inf),
    )
