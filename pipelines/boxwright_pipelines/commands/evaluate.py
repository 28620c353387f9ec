"""`boxwright evaluate`: an ONNX file against any labelled data."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boxwright.cli import Device, DeviceOption, ScoreOption
from boxwright.errors import BoxwrightError
from boxwright_pipelines.commands.options import Source, SourceSettings

SPLIT_KEYS = ("data.val_share", "data.test_share", "data.fold", "data.group_by")


class Images(StrEnum):
    auto = "auto"
    test = "test"
    val = "val"
    train = "train"
    all = "all"


def evaluate(
    model: Annotated[Path, typer.Argument(help="An ONNX file that Boxwright exported.")],
    source: Source,
    split: Annotated[
        Images,
        typer.Option(
            help="The images to score. auto: the test split, if the source has one or the model "
            "was trained on exactly this data; otherwise all."
        ),
    ] = Images.auto,
    score: ScoreOption = None,
    label_mistakes: Annotated[
        Path | None, typer.Option(help="A CSV file for the likely label mistakes in those images.")
    ] = None,
    settings: SourceSettings = None,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Score a model on labelled images: JSON on standard output, a table on standard error."""
    import json

    from boxwright import load
    from boxwright.atomic import write_atomically
    from boxwright.results import parse_scores
    from boxwright_pipelines.config.params import source_params
    from boxwright_pipelines.datasets.loading import read_source
    from boxwright_pipelines.evaluation.label_mistakes import as_csv
    from boxwright_pipelines.evaluation.standalone import choose_split, evaluate_source

    data, scores = source_params(source, settings or ()), parse_scores(score)
    if label_mistakes and label_mistakes.resolve().is_relative_to(Path(source).resolve()):
        raise BoxwrightError(
            f"{label_mistakes} is in the source, where it would be read as labels. "
            "Give --label-mistakes another path."
        )
    predictor = load(model, device.value)
    dataset = read_source(data)
    images = choose_split(predictor.info, dataset, split.value)
    keys = (setting.partition("=")[0].strip() for setting in settings or ())
    if images == "all" and (idle := [key for key in keys if key in SPLIT_KEYS]):
        raise BoxwrightError(
            f"--set {idle[0]} would have no effect, as all images are scored. "
            "Leave it out, or add --split test."
        )
    evaluation = evaluate_source(predictor, dataset, images, scores)
    if label_mistakes:
        write_atomically(label_mistakes, as_csv(evaluation.label_mistakes, dataset.classes))
    evaluation.print_table()
    print(json.dumps(evaluation.as_json(), indent=2))
