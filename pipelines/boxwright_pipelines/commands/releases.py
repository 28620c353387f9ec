"""`boxwright releases` and `boxwright rollback`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from boxwright_pipelines.project.paths import Project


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
        with _keeping_report_true(project):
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

    project = Project.find()
    with _keeping_report_true(project):
        manual.roll_back(project, number)


@contextmanager
def _keeping_report_true(project: "Project") -> Iterator[None]:
    from boxwright_pipelines.releases.store import Store

    before = Store(project).current_hash()
    yield
    if Store(project).current_hash() != before:
        from boxwright_pipelines.flows.steps import refresh_report

        refresh_report(project)
