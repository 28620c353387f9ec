"""`boxwright init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    directory: Annotated[Path, typer.Argument(help="The project's folder; made if it is missing.")],
    data: Annotated[
        str | None,
        typer.Option(help="A folder, an archive, a URL, or a known name. The demo by default."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A parameter, such as train.epochs=20."),
    ] = None,
) -> None:
    """Make a project: dvc.yaml and params.yaml, with git and DVC set up."""
    import shlex

    from boxwright.progress import say
    from boxwright_pipelines.project.scaffold import create_project

    create_project(directory, data, settings or [])
    say(f"Made a project in {directory}. Next: cd {shlex.quote(str(directory))} && dvc repro")
