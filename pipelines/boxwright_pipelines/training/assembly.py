"""Puts a model, its images and its schedule together as a loop that is ready to run."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.policy import Policy
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.loader import Loader
from boxwright_pipelines.training.loop import Loop
from boxwright_pipelines.training.resume import ResumeFile
from boxwright_pipelines.training.schedule import choose_schedule
from boxwright_pipelines.training.torch_model import TorchModel
from boxwright_pipelines.training.trainer import Trainer


@dataclass(frozen=True)
class Training:
    """What a model is to learn from, how, and where."""

    images: ResizedImages
    policy: Policy
    params: TrainParams
    seed: int
    state: DistributedState
    folder: Path  # each loop has a folder of its own in it, for resuming

    def augmenter(self, model: TrainableModel) -> Augmenter:
        return Augmenter(self.images, self.policy, model.config.input.window, self.seed)

    def assemble(self, model: TrainableModel, name: str, origin: str = "") -> Loop:
        """`origin` is whatever else the run depends on, such as the files that it starts from."""
        images, params, state = self.images, self.params, self.state
        dataset, config, device = images.dataset, model.config, state.device
        val = dataset.split("val")
        class_ids = np.concatenate([sample.objects.class_ids for sample in images.samples])
        class_counts = torch.from_numpy(np.bincount(class_ids, minlength=len(dataset.classes)))
        on_gpu = device.type == "cuda"
        gpu_bytes = torch.cuda.get_device_properties(device).total_memory if on_gpu else 0
        schedule = choose_schedule(config, params, len(images), len(val), gpu_bytes)
        source = model.to(device).batch_source(self.augmenter(model), schedule.effort)
        workers = int(min(unless_auto(params.workers, state.loader_workers), source.max_workers))

        def validate(ema: TrainableModel) -> Metrics:
            predictions = predict_samples(TorchModel(ema, DetectParams()), dataset, val)
            return score(dataset.task, dataset.classes, val, predictions)

        unrelated = {"workers", "device", "cache_gb", "prune"}
        inputs = (config, self.policy, params.model_dump(exclude=unrelated), self.seed, origin)
        return Loop(
            Trainer(model, params, class_counts, state),
            Loader(source, schedule, self.seed, state, workers),
            schedule,
            validate,
            ResumeFile(self.folder / name, hashlib.sha256(repr(inputs).encode()).hexdigest()),
            state,
            self.seed,
        )
