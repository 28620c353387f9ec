"""The work of the evaluate stage, and the files in which later stages find its results."""

import json
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from boxwright.atomic import write_atomically
from boxwright.detections import Detections
from boxwright.drift import build_reference
from boxwright.errors import BoxwrightError, require_known_format
from boxwright.inference import Model, predict_images
from boxwright.metadata import ModelInfo
from boxwright.progress import say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.detect import DetectParams, Target
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.comparison import primary_interval
from boxwright_pipelines.evaluation.fiftyone import to_fiftyone
from boxwright_pipelines.evaluation.label_mistakes import LabelMistake, as_csv, find_label_mistakes
from boxwright_pipelines.evaluation.metrics import describe
from boxwright_pipelines.evaluation.plots import write_plots
from boxwright_pipelines.evaluation.review import DIGITS, Review, review
from boxwright_pipelines.evaluation.scoring import SCORERS, predict_samples
from boxwright_pipelines.evaluation.thresholds import target_warning

FORMAT_VERSION = 2
FILE_NAME = "results.json"
MISTAKES_FILE = "label_mistakes.csv"
FIFTYONE_FILE = "fiftyone.json"

MISTAKES_KEPT = 12  # in the results, for the report to draw; the CSV file has them all
BLANK_LEVELS = (0, 64, 128, 192, 255)

VAL_IS_TEST = (
    "The only held-out split also picked the best epoch and the thresholds, so these metrics are "
    "optimistic."
)


@dataclass(frozen=True)
class LabelSearch:
    training_images: int  # that were searched; held-out images always are
    count: int
    likeliest: tuple[LabelMistake, ...]


@dataclass(frozen=True)
class Results:
    info: ModelInfo
    thresholds: tuple[float, ...]  # by the dataset's classes
    targets: tuple[Target, ...]
    target_warnings: tuple[str, ...]
    val: Review
    val_is_test: bool
    test: Review
    interval: tuple[float, float]  # 95%, of the primary metric on the test split
    label_search: LabelSearch
    found_in_blank: tuple[str, ...]  # the classes that are reported in a frame of one grey
    reference: dict[str, Any]  # for `boxwright drift`
    format_version: int = FORMAT_VERSION

    @property
    def caveats(self) -> tuple[str, ...]:
        return (VAL_IS_TEST, *self.test.caveats) if self.val_is_test else self.test.caveats


def evaluate_model(
    model: Model,
    dataset: Dataset,
    detect: DetectParams,
    artifacts: Artifacts,
    max_searched: int,
) -> None:
    """Choose thresholds on the validation split, score both held-out splits, write the results.

    Label mistakes are looked for in those splits and in `max_searched` training images.
    """
    task, classes, scorer = dataset.task, dataset.classes, SCORERS[dataset.task]
    targets = checked_targets(detect, dataset)
    val, test = dataset.split("val"), dataset.split("test")
    if not test:
        raise BoxwrightError(
            "No images are held out, so the model cannot be scored. Add labelled images."
        )
    held_out = test if dataset.val_is_test else val + test
    predictions = predict_samples(model, dataset, held_out)
    on_val, on_test = predictions[: len(val)], predictions[-len(test) :]

    thresholds = scorer.thresholds(classes, val, on_val, targets)
    warnings = map(
        target_warning, classes, scorer.rankings(classes, val, on_val), targets, thresholds
    )
    tested = review(task, classes, test, on_test, thresholds)
    validated = tested if dataset.val_is_test else review(task, classes, val, on_val, thresholds)
    low, high = primary_interval(task, classes, test, on_test)
    searched = _training_sample(dataset, max_searched)
    mistakes = find_label_mistakes(
        task, classes, held_out + searched, predictions + predict_samples(model, dataset, searched)
    )
    reference = build_reference(
        held_out,
        dataset.read,
        predictions,
        thresholds,
        labelled=[sample.digest for sample in dataset.samples],
        value_range=model.info.value_range,
    )
    results = Results(
        model.info,
        thresholds,
        tuple(targets),
        tuple(filter(None, warnings)),
        replace(validated, worst=()),
        dataset.val_is_test,
        tested,
        (round(low, DIGITS), round(high, DIGITS)),
        LabelSearch(len(searched), len(mistakes), tuple(mistakes[:MISTAKES_KEPT])),
        _found_in_blank(model, thresholds),
        reference,
    )
    outcomes = scorer.outcomes(classes, held_out, predictions, thresholds)
    per_image = to_fiftyone(task, classes, held_out, outcomes)
    write_atomically(artifacts.evaluation / FIFTYONE_FILE, json.dumps(per_image))
    write_atomically(artifacts.evaluation / MISTAKES_FILE, as_csv(mistakes, classes))
    _publish(results, artifacts)


def checked_targets(detect: DetectParams, dataset: Dataset) -> list[Target]:
    """Each class's target. Quick, so that a mistyped one can be refused before any training."""
    targets = detect.targets(dataset.classes)
    if dataset.task != "detect" and any(target != Target() for target in targets):
        raise BoxwrightError(
            "detect.min_recall, min_precision and thresholds set a detector's thresholds, and "
            "this data trains a classifier, which has none. Remove them."
        )
    return targets


def load_results(artifacts: Artifacts) -> Results:
    content = _stored(artifacts)
    if content["format_version"] < FORMAT_VERSION:
        raise BoxwrightError(
            f"{artifacts.evaluation} is from an earlier Boxwright. Make it again with: dvc repro"
        )
    return TypeAdapter(Results).validate_python(content)


def load_thresholds(artifacts: Artifacts) -> tuple[float, ...]:
    """The least score to report for each of the dataset's classes; empty for a classifier."""
    return tuple(_stored(artifacts)["thresholds"])


def load_reference(artifacts: Artifacts) -> dict[str, Any] | None:
    """What `boxwright drift` compares with. Results of format 1 have none."""
    return _stored(artifacts).get("reference")


def _stored(artifacts: Artifacts) -> dict[str, Any]:
    path = artifacts.evaluation / FILE_NAME
    if not path.is_file():
        raise BoxwrightError(f"{path} is missing. Make it with: dvc repro evaluate")
    content = json.loads(path.read_bytes())
    require_known_format(path, content["format_version"], FORMAT_VERSION)
    return content


def _publish(results: Results, artifacts: Artifacts) -> None:
    metrics: dict[str, object] = {
        "test": results.test.metrics,
        "val": results.val.metrics,
        "test_by_class": results.test.by_class(),
        "val_by_class": results.val.by_class(),
    }
    if results.val_is_test:
        metrics["note"] = VAL_IS_TEST
    write_atomically(artifacts.metrics, json.dumps(metrics, indent=2) + "\n")
    write_atomically(artifacts.evaluation / FILE_NAME, json.dumps(asdict(results)))
    write_plots(results.test, artifacts.plots)

    if not results.val_is_test:
        say(f"Validation: {describe(results.val.summary)}")
    say(f"Test ({results.test.images:,} images): {describe(results.test.summary)}")
    for sentence in (*results.caveats, *results.target_warnings):
        say(sentence)


def _training_sample(dataset: Dataset, most: int) -> list[Sample]:
    """Drawn anew whenever the data changes, so that run after run covers a large split."""
    train = dataset.split("train")
    return train if len(train) <= most else random.Random(dataset.digest).sample(train, most)


def _found_in_blank(model: Model, thresholds: Sequence[float]) -> tuple[str, ...]:
    if not thresholds:
        return ()
    info = model.info
    frames = [np.full((info.height, info.width, 3), level, np.uint8) for level in BLANK_LEVELS]
    found = Detections.concatenate(
        p for p in predict_images(model, frames) if isinstance(p, Detections)
    )
    reported = found.class_ids[found.scores >= np.array(thresholds, np.float32)[found.class_ids]]
    return tuple(info.classes[c] for c in np.unique(reported))
