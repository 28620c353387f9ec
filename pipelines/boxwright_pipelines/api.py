"""The pipeline's work as plain functions, for a script or a notebook. They need no project.

`params` holds keys of params.yaml, such as {"train.epochs": 3}. Relative paths start from the
working directory. A mistake raises `boxwright.errors.BoxwrightError`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

from boxwright import __version__, load
from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright.results import Scores
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.params import Params, apply_values, require_data_keys
from boxwright_pipelines.datasets.checks.summary import describe
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.datasets.loading import read_source, require_trainable
from boxwright_pipelines.datasets.store import save_dataset
from boxwright_pipelines.evaluation.results import checked_targets
from boxwright_pipelines.evaluation.standalone import Images, evaluate_source
from boxwright_pipelines.report.page import write_report
from boxwright_pipelines.training.prepare import prepare
from boxwright_pipelines.training.starting_hashes import hash_starting_files

Source = str | PathLike[str] | Sequence[str | PathLike[str]]
Values = Mapping[str, Any] | None


@dataclass(frozen=True)
class TrainResult:
    model_path: Path  # the proved ONNX file
    metrics: dict[str, Any]  # as in metrics.json
    checkpoint_path: Path
    report_path: Path


def check(source: Source, params: Values = None) -> Dataset:
    """Read and check labelled images, as `boxwright check` does. See the result's `problems`."""
    require_data_keys(params or ())
    dataset = read_source(_params(source, params).data)
    say(describe(dataset))
    return dataset


def train(source: Source, out_dir: str | PathLike[str], params: Values = None) -> TrainResult:
    """Do what `dvc repro` does, in `out_dir`. Called again, it resumes an interrupted run."""
    # Imported here, so that the other two functions do without torch's slow start.
    from boxwright_pipelines.export.exporter import export_model
    from boxwright_pipelines.training.evaluate import evaluate_checkpoint
    from boxwright_pipelines.training.job import TrainJob, train_model

    chosen, artifacts = _params(source, params), Artifacts(Path(out_dir).expanduser().resolve())
    if isinstance(chosen.train.start_from, int):
        raise BoxwrightError(
            "train.start_from: only a project has numbered releases. Give a checkpoint's path."
        )
    checkpoint = chosen.train.checkpoint_path(Path.cwd())
    weights = chosen.model.weights_path(Path.cwd())
    job = TrainJob(
        root=artifacts.root,
        seed=chosen.seed,
        model=chosen.model,
        train=chosen.train,
        checkpoint=checkpoint,
        weights=weights,
        starting_hashes=hash_starting_files(checkpoint, weights),
        code_hash=__version__,
    )
    dataset = read_source(chosen.data, artifacts.state, record=artifacts.splits)
    say(describe(dataset))
    require_trainable(dataset)
    checked_targets(chosen.detect, dataset)
    save_dataset(dataset, artifacts.dataset)
    prepare(artifacts, chosen.model, chosen.augment)
    train_model(job)
    evaluate_checkpoint(artifacts, chosen.detect, chosen.train.device, chosen.train.cache_gb)
    export_model(artifacts, chosen.detect, chosen.exports)
    write_report(artifacts)
    metrics = json.loads(artifacts.metrics.read_bytes())
    return TrainResult(artifacts.model, metrics, artifacts.checkpoint, artifacts.report)


def evaluate(
    model: str | PathLike[str],
    source: Source,
    params: Values = None,
    *,
    split: Images | Literal["auto"] = "auto",
    score: Scores = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score an ONNX file on labelled images. Returns the JSON that `boxwright evaluate` prints."""
    require_data_keys(params or ())
    predictor = load(Path(model), device)
    dataset = read_source(_params(source, params).data)
    return evaluate_source(predictor, dataset, split, score).as_json()


def _params(source: Source, values: Values) -> Params:
    given = fspath(source) if isinstance(source, str | PathLike) else [fspath(s) for s in source]
    return apply_values(Params(), {**(values or {}), "data.source": given}, "params")
