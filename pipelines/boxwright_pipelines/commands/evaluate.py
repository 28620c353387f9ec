"""`boxwright evaluate`: an ONNX file against any labelled data."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boxwright.cli import Device, DeviceOption
from boxwright_pipelines.commands.options import Source, SourceSettings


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
    settings: SourceSettings = None,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Score a model on labelled images: JSON on standard output, a table on standard error."""
    import json

    from boxwright import load
    from boxwright_pipelines.config.params import source_params
    from boxwright_pipelines.datasets.loading import read_source
    from boxwright_pipelines.evaluation.standalone import evaluate_source

    data = source_params(source, settings or ())
    predictor = load(model, device.value)
    evaluation = evaluate_source(predictor, read_source(data), split.value)
    evaluation.print_table()
    print(json.dumps(evaluation.as_json(), indent=2))
