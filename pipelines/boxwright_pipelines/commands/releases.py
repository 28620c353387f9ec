"""`boxwright releases` and `boxwright rollback`."""

from typing import Annotated

import typer


def releases(
    fetch: Annotated[
        str | None,
        typer.Option(
            metavar="N|current",
            help="Catch up with the DVC remote, current.onnx included, and download this release.",
        ),
    ] = None,
) -> None:
    """List the releases, those that other machines pushed to the DVC remote included."""
    from boxwright.errors import BoxwrightError
    from boxwright_pipelines.project.paths import Project
    from boxwright_pipelines.releases import manual

    project = Project.find()
    if fetch is None:
        print(manual.listing(project))
    elif fetch == "current" or fetch.isdecimal():
        print(manual.fetch(project, None if fetch == "current" else int(fetch)))
    else:
        raise BoxwrightError(f"--fetch takes a release's number or `current`, not {fetch!r}.")


def rollback(
    number: Annotated[
        int | None,
        typer.Argument(help="The release to restore. By default, the one before the live one."),
    ] = None,
) -> None:
    """Put an earlier release live. Later runs do not release the replaced model again."""
    from boxwright_pipelines.project.paths import Project
    from boxwright_pipelines.releases import manual

    manual.roll_back(Project.find(), number)
