"""A model's predictions on labelled images, and the metrics that they earn."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from boxwright.errors import BoxwrightError
from boxwright.inference import Model, Prediction, predict_images
from boxwright.metadata import ModelInfo, Task
from boxwright.progress import track
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation import classification, detection
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.evaluation.outcomes import Doubt, Error, Outcome, Ranking


class Scorer(Protocol):
    """All that differs between scoring a detector and scoring a classifier.

    There is one prediction a sample, of the task's own type, and both are in terms of `classes`.
    """

    @property
    def METRIC_NAMES(self) -> tuple[str, ...]:
        """Every key that a summary can have, the primary metric first."""

    def translate(self, prediction: Any, places: NDArray[np.int64], class_count: int) -> Prediction:
        """Renumber the model's class `i` as `places[i]`: `class_count` if the data lacks it."""

    def metrics(
        self, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Any]
    ) -> Metrics: ...

    def caveats(self, classes: Sequence[str], samples: Sequence[Sample]) -> list[str]:
        """What a reader of the metrics on these samples has to know, as sentences."""

    def rankings(
        self, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Any]
    ) -> list[Ranking]:
        """One for each class."""

    def thresholds(
        self,
        classes: Sequence[str],
        samples: Sequence[Sample],
        predictions: Sequence[Any],
        targets: Sequence[Target] = (),
    ) -> tuple[float, ...]:
        """The least score worth reporting for each class, if the task has such a thing."""

    def outcomes(
        self,
        classes: Sequence[str],
        samples: Sequence[Sample],
        predictions: Sequence[Any],
        thresholds: Sequence[float | None],
    ) -> list[list[Outcome]]:
        """For each image, what `predict` gets right and wrong."""

    def error_costs(
        self, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Any]
    ) -> dict[Error, float]:
        """What each kind of error costs, if the task has several kinds."""

    def doubts(
        self, sample: Sample, prediction: Any, least: NDArray[np.float64]
    ) -> Iterator[Doubt]:
        """Where the labels are contradicted with at least the suggested class's `least` score."""

    def resampler(
        self, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Any]
    ) -> Callable[[NDArray[np.float32]], NDArray[np.floating]]:
        """A function from (resamples, images) counts of each image to their primary metric."""


SCORERS: dict[Task, Scorer] = {"detect": detection, "classify": classification}


def score(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> Metrics:
    """The metrics for one prediction a sample, both in terms of `classes`."""
    return SCORERS[task].metrics(classes, samples, predictions)


def predict_samples(model: Model, dataset: Dataset, samples: Sequence[Sample]) -> list[Prediction]:
    """Run `model` on `samples`. Its classes become the dataset's classes of the same name."""
    info = model.info
    require_same_task(info, dataset)
    index = {name: c for c, name in enumerate(dataset.classes)}
    places = np.array([index.get(name, len(index)) for name in info.classes], np.int64)
    predictions = track(predict_images(model, map(dataset.read, samples)), "Scoring", len(samples))
    return [
        SCORERS[info.task].translate(prediction, places, len(index)) for prediction in predictions
    ]


def require_same_task(info: ModelInfo, dataset: Dataset) -> None:
    if info.task != dataset.task:
        raise BoxwrightError(
            f"The model's task is {info.task} and the data's is {dataset.task}. "
            "Score the model on data that is labelled for its own task."
        )
