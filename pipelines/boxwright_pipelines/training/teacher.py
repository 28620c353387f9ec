"""Pseudo-labels: a larger model learns from the labelled images, and labels the others."""

from dataclasses import replace

import numpy as np
import torch

from boxwright.detections import Detections
from boxwright.inference import Prediction, Probabilities
from boxwright.progress import counted, say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.augmentation.policy import Policy
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.scoring import SCORERS, predict_samples
from boxwright_pipelines.models import build_model, config_class
from boxwright_pipelines.models.config import ModelConfig, Setup
from boxwright_pipelines.training.assembly import Training
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.prepare import choose_input
from boxwright_pipelines.training.torch_model import TorchModel

UNLABELLED_A_LABELLED = {"quick": 3, "full": 10}
DOUBTFUL_SHARE = 0.5  # of its class's threshold, from which on a detection is no sure background
MIN_PROBABILITY = 0.5


def choose_unlabelled(
    dataset: Dataset, student: ModelConfig, model: ModelParams, params: TrainParams
) -> list[Sample]:
    """The same ones from night to night, so that their features are in the cache."""
    usual = UNLABELLED_A_LABELLED[params.effort] * len(dataset.split("train"))
    most = unless_auto(params.unlabelled, usual if model.weights == "pretrained" else 0)
    if not student.teacher:
        return []
    return sorted(dataset.unlabelled, key=lambda sample: sample.pixel_digest)[:most]


def pseudo_label(
    samples: list[Sample],
    dataset: Dataset,
    student: ModelConfig,
    policy: Policy,
    params: TrainParams,
    seed: int,
    device: torch.device,
    artifacts: Artifacts,
) -> list[Sample]:
    """`samples` with the teacher's labels, less those of whose class it is unsure."""
    assert student.teacher
    name, effort = student.teacher
    say(f"Training {name} to label {counted(len(samples), 'image')}; train.unlabelled: 0 skips it")
    shared = params.model_dump(include={"workers", "cache_gb", "max_minutes"})
    own = TrainParams(effort=effort, **shared)
    setup = Setup(dataset, choose_input(name, dataset, "auto"), ModelParams(), own, effort)
    torch.manual_seed(seed)
    model = build_model(config_class(name).choose(name, setup, student.code_hash), "pretrained")
    model.use_cache(artifacts.features, own.cache_gb)
    images = ResizedImages(dataset, dataset.split("train"), model.config.input)
    training = Training(images, policy, own, seed, DistributedState(device), artifacts.state)
    loop = training.assemble(model, "teacher")
    loop.fit()

    teacher, val = TorchModel(loop.trainer.ema, DetectParams()), dataset.split("val")
    on_val = predict_samples(teacher, dataset, val)
    thresholds = np.array(SCORERS[dataset.task].thresholds(dataset.classes, val, on_val))
    labelled = (
        _with_labels(sample, prediction, thresholds)
        for sample, prediction in zip(
            samples, predict_samples(teacher, dataset, samples), strict=True
        )
    )
    return [sample for sample in labelled if sample]


def _with_labels(sample: Sample, prediction: Prediction, thresholds: np.ndarray) -> Sample | None:
    if isinstance(prediction, Probabilities):
        whole = Detections([0, 0, sample.width, sample.height], None, [prediction.values.argmax()])
        return replace(sample, objects=whole) if prediction.values.max() > MIN_PROBABILITY else None
    sureness = prediction.scores / thresholds[prediction.class_ids]
    objects = replace(prediction, ignored=sureness < 1)[sureness >= DOUBTFUL_SHARE]
    return replace(sample, objects=objects)
