"""A model that finds its data easy is pruned and trained on, and kept so if it is as accurate."""

import hashlib
import math
from dataclasses import replace

from safetensors.torch import save

from boxwright.progress import say
from boxwright_pipelines.evaluation.metrics import NEGLIGIBLE_LOSS
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.models.batch import ImageBatches
from boxwright_pipelines.training.assembly import Training
from boxwright_pipelines.training.loop import DivergedError, Loop
from boxwright_pipelines.training.resume import Run

# Where objects are still being missed, the network needs all its channels.
EASY_MAP50 = 0.85
MIN_VALIDATION_IMAGES = 30  # fewer could not tell what pruning has cost
EPOCH_SHARE = 0.7  # of the first run's; a pruned network's epochs take about half the time
CALIBRATION_IMAGES = 32


def prune_if_harmless(training: Training, loop: Loop, run: Run) -> TrainableModel:
    """The model to keep, given the loop that has trained `run`."""
    model, params, state = loop.trainer.ema, training.params, training.state
    if not model.config.prunable or not state.broadcast(state.is_main and _wanted(training, run)):
        return model
    pruned = state.broadcast(_pruned(model, training) if state.is_main else None)
    assert pruned
    epochs = math.ceil(EPOCH_SHARE * len(run.history))
    if state.is_main:
        say(f"Pruning the network, and training it for {epochs} more; train.prune: false skips it")
    # Frozen layers are not in a resume file, so it must be for these very ones.
    weights = save({name: each.contiguous() for name, each in pruned.state_dict().items()})
    shorter = replace(training, params=params.model_copy(update={"epochs": epochs}))
    second = shorter.assemble(pruned, "pruned", hashlib.sha256(weights).hexdigest())
    try:
        after = second.fit()
    except DivergedError:
        say("Dropped the pruned network, whose training diverged")
        return model
    if not state.is_main:
        return model
    harmless = run.kept["val_score"] - after.kept["val_score"] <= NEGLIGIBLE_LOSS
    scores = f"{after.kept['val_score']:.3f}, against {run.kept['val_score']:.3f} unpruned"
    outcome = "Kept the pruned network" if harmless else "Dropped the pruned network"
    say(f"{outcome}, whose validation score is {scores}")
    return second.trainer.ema if harmless else model


def _wanted(training: Training, run: Run) -> bool:
    params = training.params
    if params.prune != "auto":
        return params.prune
    return (
        params.effort == "quick"
        and params.epochs == "auto"
        and not params.max_minutes
        and len(training.images.dataset.split("val")) >= MIN_VALIDATION_IMAGES
        and run.kept["val_map50"] >= EASY_MAP50
    )


def _pruned(model: TrainableModel, training: Training) -> TrainableModel:
    augmenter = training.augmenter(model)
    step = math.ceil(len(augmenter.images) / CALIBRATION_IMAGES)
    indices = range(0, step * CALIBRATION_IMAGES, step)
    return model.pruned(ImageBatches(augmenter)(0, indices, close_mosaic=False).inputs[0])
