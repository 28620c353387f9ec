"""Starts training from an earlier model."""

from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.models import build_model
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.models.config import ModelConfig
from boxwright_pipelines.training.checkpoint import load_checkpoint


def inherit(config: ModelConfig, checkpoint: Path, asked_backbone: str) -> TrainableModel:
    """A model for today's data, with the structure and the weights of the checkpoint's."""
    earlier = load_checkpoint(checkpoint)
    before = earlier.config
    if before.model != config.model or asked_backbone not in ("auto", before.backbone):
        raise BoxwrightError(
            f"params.yaml: train.start_from holds model {before.model} with backbone "
            f"{before.backbone}. Set model.name and model.backbone to match, or start afresh."
        )
    model = build_model(config.with_structure_of(before))
    model.inherit(earlier)
    new = [name for name in config.classes if name not in before.classes]
    say(
        f"Fine-tuning: {len(config.classes) - len(new)} classes carried over by name"
        + (f"; new: {', '.join(new)}" if new else "")
    )
    return model
