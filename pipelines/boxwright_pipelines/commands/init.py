"""`boxwright init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    directory: Annotated[Path, typer.Argument(help="The project's folder; made if it is missing.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,  # of `--data A B`
    data: Annotated[
        list[str] | None,
        typer.Option(help="Folders, archives, URLs, or known names. The demo by default."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A parameter, such as train.epochs=20."),
    ] = None,
) -> None:
    """Make a project: dvc.yaml and params.yaml, with git and DVC set up."""
    import shlex

    from boxwright.errors import BoxwrightError
    from boxwright.progress import say
    from boxwright_pipelines.project.scaffold import create_project

    if more and not data:
        raise BoxwrightError(f"One folder makes a project. If {more[0]} is data, put --data first.")
    create_project(directory, [*(data or ()), *(more or ())], settings or [])
    say(f"Made a project in {directory}. Next: cd {shlex.quote(str(directory))} && dvc repro")
