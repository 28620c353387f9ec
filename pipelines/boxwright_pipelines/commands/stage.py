"""`boxwright stage`: what dvc.yaml calls."""

import os
import sys
from enum import StrEnum
from importlib import import_module
from typing import Annotated

import typer


class Stage(StrEnum):
    PLAN = "plan"
    DOWNLOAD = "download"
    AUGMENT = "augment"
    TRAIN = "train"
    EVALUATE = "evaluate"
    EXPORT = "export"
    REPORT = "report"


def stage(name: Annotated[Stage, typer.Argument(help="The stage.")]) -> None:
    """Do one stage's work, without DVC or Prefect. dvc.yaml calls this."""
    from filelock import FileLock

    from boxwright.errors import TransientError
    from boxwright_pipelines.lifetime import end_with_parent, lasting_imports
    from boxwright_pipelines.project.paths import Project

    project = Project.find()
    os.chdir(project.root)
    if "DVC_STAGE" in os.environ:
        end_with_parent()
    with lasting_imports():
        module = import_module(f"boxwright_pipelines.stages.{name}")
        if "torch" in sys.modules:
            import_module("timm")  # as the model's family will
    try:
        with FileLock(project.state / "stage.lock"):
            module.run(project)
    except TransientError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(error.exit_status) from None
