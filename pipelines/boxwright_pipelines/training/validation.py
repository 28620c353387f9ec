"""Scores a model on the packed validation images."""

import numpy as np

from boxwright.inference import Model, Prediction, read_outputs
from boxwright_pipelines.augmentation.shards import PackedSplit
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.evaluation.scoring import score

BATCH_SIZE = 8


def validate(model: Model, packed: PackedSplit) -> Metrics:
    predictions: list[Prediction] = []
    for first in range(0, len(packed), BATCH_SIZE):
        samples = packed.samples[first : first + BATCH_SIZE]
        pixels = np.stack([np.asarray(packed[first + i].image) for i in range(len(samples))])
        sizes = [(sample.width, sample.height) for sample in samples]
        predictions += read_outputs(model.info.task, model.run(pixels), sizes)
    return score(model.info.task, model.info.classes, packed.samples, predictions)
