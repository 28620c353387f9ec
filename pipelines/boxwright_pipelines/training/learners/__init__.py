"""Everything that differs between the models, behind one interface."""

import torch

from boxwright_pipelines.config.model import ModelName
from boxwright_pipelines.training.blueprint import Blueprint
from boxwright_pipelines.training.learners.base import Learner
from boxwright_pipelines.training.learners.classifier import ClassifierLearner
from boxwright_pipelines.training.learners.ssd import SSDLearner
from boxwright_pipelines.training.learners.tiny_ssd import TinySSDLearner

__all__ = ["Learner", "build_learner"]

_LEARNERS: dict[ModelName, type[Learner]] = {
    "ssd": SSDLearner,
    "tiny_ssd": TinySSDLearner,
    "classifier": ClassifierLearner,
    "resnet18_scratch": ClassifierLearner,
}


def build_learner(blueprint: Blueprint, weights: str = "none") -> Learner:
    """`weights` is the backbone's start, as in `model.weights`."""
    learner = _LEARNERS[blueprint.model](blueprint, weights)
    return learner.to(memory_format=torch.channels_last)
