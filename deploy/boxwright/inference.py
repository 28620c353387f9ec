"""What a model says about one image, as numbers, before any threshold or class name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright.images import Fitted, ImageError, ImageSource, Pixels, fit_image
from boxwright.metadata import ModelInfo, Task
from boxwright.parallel import batched, map_in_threads

BATCH_SIZE = 16


@dataclass(frozen=True)
class Probabilities:
    """A classifier's answer."""

    values: NDArray[np.float32]  # (classes,), summing to 1


Prediction = Detections | Probabilities


@dataclass(frozen=True)
class SizedPrediction:
    """An answer, with the size at which a viewer shows its image."""

    prediction: Prediction
    width: int
    height: int


class Model(Protocol):
    """An ONNX file or a checkpoint, ready to run.

    `run` is called from the caller's thread alone, unless the model has a true attribute
    `one_run_a_core`, which says that a run uses one core and that several may go on at once.
    """

    @property
    def info(self) -> ModelInfo: ...

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        """The ONNX file's outputs, in its order, for a (batch, height, width, 3) array."""


def read_outputs(
    task: Task, outputs: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]]
) -> list[Prediction]:
    """Split a batch's outputs into one answer an image, given each image's (width, height)."""
    if task == "classify":
        return [Probabilities(row) for row in outputs[0]]
    return [
        Detections(boxes[:count] * np.array(size * 2, np.float32), scores[:count], labels[:count])
        for boxes, scores, labels, count, size in zip(*outputs, sizes, strict=True)
    ]


def predict_images(
    model: Model, sources: Iterable[ImageSource], batch_size: int = BATCH_SIZE
) -> Iterator[Prediction]:
    """One answer an image, in order. An unusable image raises an ImageError that names it."""
    return (sized.prediction for sized in predict_or_raise(model, sources, batch_size))


def predict_or_raise(
    model: Model, sources: Iterable[ImageSource], batch_size: int = BATCH_SIZE
) -> Iterator[SizedPrediction]:
    """As `answer_images`, with each image's size."""
    for index, (source, outcome) in enumerate(try_images(model, sources, batch_size)):
        if isinstance(outcome, ImageError):
            name = source if isinstance(source, str | Path) else f"image {index}"
            raise ImageError(f"{name}: {outcome}") from outcome
        yield outcome


def try_images(
    model: Model,
    sources: Iterable[ImageSource],
    batch_size: int = BATCH_SIZE,
    threads: int | None = None,
) -> Iterator[tuple[ImageSource, SizedPrediction | ImageError]]:
    """Each source with its answer or its fault, in order, holding only a few images at a time."""

    def fit(source: ImageSource) -> tuple[ImageSource, Fitted | ImageError]:
        try:
            return source, fit_image(source, model.info.width, model.info.height)
        except ImageError as error:
            return source, error

    if getattr(model, "one_run_a_core", False):
        # On a CPU, batches gain nothing, and a core that keeps to one image never waits.
        batches = map_in_threads(lambda source: _run(model, [fit(source)]), sources, threads)
    else:
        # The threads decode the next batch while the model works on this one.
        fitted = map_in_threads(fit, sources, threads, ahead=2 * batch_size)
        batches = (_run(model, batch) for batch in batched(fitted, batch_size))
    for batch in batches:
        yield from batch


def _run(
    model: Model, batch: Sequence[tuple[ImageSource, Fitted | ImageError]]
) -> list[tuple[ImageSource, SizedPrediction | ImageError]]:
    usable = [image for _, image in batch if isinstance(image, Fitted)]
    predictions: Iterator[Prediction] = iter(())
    if usable:
        outputs = model.run(np.stack([image.pixels for image in usable]))
        sizes = [(image.width, image.height) for image in usable]
        predictions = iter(read_outputs(model.info.task, outputs, sizes))
    return [
        (source, SizedPrediction(next(predictions), image.width, image.height))
        if isinstance(image, Fitted)
        else (source, image)
        for source, image in batch
    ]
