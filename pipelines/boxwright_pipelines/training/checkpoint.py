"""Checkpoints: one safetensors file, so that loading one runs no code."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from boxwright.atomic import write_atomically
from boxwright_pipelines.models import build_model
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.training import lineage
from boxwright_pipelines.training.checkpoint_format import config_metadata, read_config


def save_checkpoint(path: Path, model: TrainableModel, trained_on: Iterable[str]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    tensors[lineage.TENSOR_NAME] = torch.from_numpy(lineage.pack_digests(trained_on))
    write_atomically(path, save(tensors, config_metadata(model.config)))


def load_checkpoint(path: Path) -> TrainableModel:
    """The checkpoint's model, on the CPU and ready to predict."""
    with torch.random.fork_rng([]):  # building it draws weights
        model = build_model(read_config(path))
    weights = load_file(path)
    del weights[lineage.TENSOR_NAME]
    model.load_state_dict(weights)
    return model.eval()
