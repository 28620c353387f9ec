"""The commands for a model in use: `label` and `drift`. Each imports its work when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from boxwright.cli import Device, DeviceOption, ScoreOption

ModelArgument = Annotated[Path, typer.Argument(help="An exported .onnx file.")]
ImagesArgument = Annotated[
    list[str], typer.Argument(help="Images, folders, quoted globs, or .txt lists of images.")
]


class LabelFormat(StrEnum):
    COCO = "coco"
    VOC = "voc"
    YOLO = "yolo"
    CVAT = "cvat"
    LABEL_STUDIO = "label-studio"


def label(
    model: ModelArgument,
    inputs: ImagesArgument,
    out: Annotated[Path, typer.Option(help="A new or empty folder for the dataset.")],
    format_name: Annotated[
        LabelFormat,
        typer.Option(
            "--format", help="For a classifier, coco, voc and yolo give a folder a class."
        ),
    ] = LabelFormat.COCO,
    top: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Only the N images most worth labelling: uncertain, varied, and not in the "
            "model's dataset. Their paths are printed, the most useful first.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FOLDER", help="Leave out images that are also here, such as an earlier --out."
        ),
    ] = None,
    score: ScoreOption = None,
    device: DeviceOption = Device.AUTO,
) -> None:
    """Write images with a model's predictions, for a person to correct in a labelling tool.

    Exits with 1 if some images could not be read.
    """
    from boxwright.labelling.job import run_label
    from boxwright.results import parse_scores

    scores = parse_scores(score)
    if run_label(
        model, inputs, out, format_name, top=top, skip=skip or (), score=scores, device=device
    ):
        raise typer.Exit(1)


def drift(model: ModelArgument, inputs: ImagesArgument, device: DeviceOption = Device.AUTO) -> None:
    """Compare images, and the model's predictions on them, with those it was tested on.

    Exits with 1 if something has moved.
    """
    from boxwright.drift.job import run_drift

    if run_drift(model, inputs, device.value):
        raise typer.Exit(1)
