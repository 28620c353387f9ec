"""`boxwright evaluate`: an ONNX file against any labelled data."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Images(StrEnum):
    auto = "auto"
    test = "test"
    val = "val"
    train = "train"
    all = "all"


def evaluate(
    model: Annotated[Path, typer.Argument(help="An ONNX file that Boxwright exported.")],
    source: Annotated[str, typer.Argument(help="A folder, an archive, a URL or a known name.")],
    split: Annotated[
        Images,
        typer.Option(
            help="The images to score. auto: the test split, if the source has one or the model "
            "was trained on exactly this data; otherwise all."
        ),
    ] = Images.auto,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="How to read the source, such as data.format=coco."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Score a model on labelled images: JSON on standard output, a table on standard error."""
    import json

    from boxwright import load
    from boxwright_pipelines.datasets.loading import read_source
    from boxwright_pipelines.datasets.settings import DataParams
    from boxwright_pipelines.evaluation.standalone import evaluate_source
    from boxwright_pipelines.params import Params, apply_settings

    if not source:
        raise typer.BadParameter("it is empty", param_hint="SOURCE")
    params = apply_settings(Params(data=DataParams(source=source)), settings or ())
    predictor = load(model, device)
    evaluation = evaluate_source(predictor, read_source(params.data), split.value)
    evaluation.print_table()
    print(json.dumps(evaluation.as_json(), indent=2))
