"""The work of the evaluate stage, and the file in which later stages find its results."""

import json
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError, require_known_format
from boxwright.inference import Model
from boxwright.progress import say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.evaluation.comparison import primary_interval
from boxwright_pipelines.evaluation.metrics import describe
from boxwright_pipelines.evaluation.plots import write_plots
from boxwright_pipelines.evaluation.review import DIGITS, Review, review, rounded
from boxwright_pipelines.evaluation.scoring import SCORERS, predict_samples, score

FORMAT_VERSION = 1
FILE_NAME = "results.json"

VAL_IS_TEST = "The only held-out split also picked the best epoch, so these figures are optimistic."


@dataclass(frozen=True)
class Results:
    thresholds: tuple[float, ...]  # by the dataset's classes
    val: dict[str, float]
    val_is_test: bool
    test: Review
    interval: tuple[float, float]  # 95%, of the headline figure on the test split
    format_version: int = FORMAT_VERSION

    @property
    def caveats(self) -> tuple[str, ...]:
        return (VAL_IS_TEST, *self.test.caveats) if self.val_is_test else self.test.caveats


def evaluate_model(
    model: Model, dataset: Dataset, detect: DetectParams, artifacts: Artifacts
) -> None:
    """Choose thresholds on the validation split, score both held-out splits, write the results."""
    results = _evaluate(model, dataset)
    metrics: dict[str, object] = {"test": results.test.summary, "val": results.val}
    if results.val_is_test:
        metrics["note"] = VAL_IS_TEST
    write_atomically(artifacts.metrics, json.dumps(metrics, indent=2) + "\n")
    write_atomically(artifacts.evaluation / FILE_NAME, json.dumps(asdict(results)))
    write_plots(results.test, artifacts.plots)

    if not results.val_is_test:
        say(f"Validation: {describe(results.val)}")
    say(f"Test ({results.test.images:,} images): {describe(results.test.summary)}")
    for caveat in results.caveats:
        say(caveat)


def load_results(artifacts: Artifacts) -> Results:
    path = artifacts.evaluation / FILE_NAME
    if not path.is_file():
        raise BoxwrightError(f"{path} is missing. Make it with: dvc repro evaluate")
    content = json.loads(path.read_bytes())
    require_known_format(path, content["format_version"], FORMAT_VERSION)
    return TypeAdapter(Results).validate_python(content)


def load_thresholds(artifacts: Artifacts) -> tuple[float, ...]:
    """The least score to report for each of the dataset's classes; empty for a classifier."""
    return load_results(artifacts).thresholds


def _evaluate(model: Model, dataset: Dataset) -> Results:
    task, classes = dataset.task, dataset.classes
    val, test = dataset.split("val"), dataset.split("test")
    if not test:
        raise BoxwrightError(
            "No images are held out, so the model cannot be scored. Add labelled images."
        )
    on_val = predict_samples(model, dataset, val)
    on_test = on_val if dataset.val_is_test else predict_samples(model, dataset, test)
    thresholds = SCORERS[task].thresholds(classes, val, on_val)
    tested = review(task, classes, test, on_test, thresholds)
    low, high = primary_interval(task, classes, test, on_test)
    validated = tested if dataset.val_is_test else score(task, classes, val, on_val)
    return Results(
        thresholds,
        rounded(validated.summary),
        dataset.val_is_test,
        tested,
        (round(low, DIGITS), round(high, DIGITS)),
    )
