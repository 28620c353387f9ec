"""Checkpoints: one safetensors file, so that loading one runs no code."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from boxwright.atomic import write_atomically
from boxwright_pipelines.training import lineage
from boxwright_pipelines.training.blueprint import METADATA_KEY, Blueprint, read_blueprint
from boxwright_pipelines.training.learners import Learner, build_learner


def save_checkpoint(
    path: Path, blueprint: Blueprint, weights: dict[str, Tensor], trained_on: Iterable[str]
) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
    tensors[lineage.TENSOR_NAME] = torch.from_numpy(lineage.pack_digests(trained_on))
    write_atomically(path, save(tensors, {METADATA_KEY: blueprint.model_dump_json()}))


def load_checkpoint(path: Path) -> Learner:
    """The checkpoint's model, on the CPU and ready to answer."""
    learner = build_learner(read_blueprint(path))
    weights = load_file(path)
    del weights[lineage.TENSOR_NAME]
    learner.load_state_dict(weights)
    return learner.eval()
