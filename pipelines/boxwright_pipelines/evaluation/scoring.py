"""A model's answers on labelled images, and the figures that they earn."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from boxwright.answers import Answer, Model, read_outputs
from boxwright.images import fit_image
from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation import classification, detection
from boxwright_pipelines.evaluation.figures import Figures


class Scorer(Protocol):
    def translate(self, answer: Any, places: NDArray[np.int64], class_count: int) -> Answer: ...

    def figures(
        self, classes: Sequence[str], samples: Sequence[Sample], answers: Sequence[Any]
    ) -> Figures: ...


SCORERS: dict[Task, Scorer] = {"detect": detection, "classify": classification}


def score(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], answers: Sequence[Answer]
) -> Figures:
    """The figures for one answer a sample, both in terms of `classes`."""
    return SCORERS[task].figures(classes, samples, answers)


def answer_samples(model: Model, dataset: Dataset, samples: Sequence[Sample]) -> list[Answer]:
    """Run `model` on `samples`. Its classes become the dataset's classes of the same name."""
    info = model.info
    index = {name: c for c, name in enumerate(dataset.classes)}
    places = np.array([index.get(name, len(index)) for name in info.classes], np.int64)
    answers = []
    for sample in samples:
        fitted = fit_image(dataset.read(sample), info.width, info.height)
        outputs = model.run(fitted.pixels[None].copy())
        answers += read_outputs(info.task, outputs, [(fitted.width, fitted.height)])
    return [SCORERS[dataset.task].translate(answer, places, len(index)) for answer in answers]
