"""`boxwright run` and `boxwright schedule`."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from boxwright_pipelines.project.paths import Project


def run(
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Release without comparing with the live model. Floors still apply.",
        ),
    ] = False,
) -> None:
    """Bring the project up to date as a Prefect flow, and release the model if that is safe.

    A model that is held back is a normal outcome, with exit status 0.
    """
    from boxwright.progress import say
    from boxwright_pipelines.project.paths import Project
    from boxwright_pipelines.releases import runs

    project = Project.find()
    try:
        _prepare(project)
        _run(project, force)
    except Exception as error:
        runs.fail(project, str(error) or type(error).__name__)
        raise
    if (current := project.releases / "current.onnx").exists():
        say(f"The live model: {os.path.relpath(current)}")
    say(f"The report: {os.path.relpath(project.report)}")


def schedule(
    cron: Annotated[
        str, typer.Option(help='When to run, such as "0 2 * * *" for every night at two.')
    ],
    timezone: Annotated[
        str | None, typer.Option(help="Such as Europe/Berlin. This machine's by default.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Of the project's own server. 4200 if that is free."),
    ] = None,
) -> None:
    """Do `boxwright run` on a schedule, until stopped.

    It uses the Prefect server at PREFECT_API_URL if that is set, and else starts one on loopback.
    """
    from boxwright_pipelines.project.paths import Project

    project = Project.find()
    _prepare(project)

    from boxwright.progress import say
    from boxwright_pipelines.flows.schedule import deployment_name, parse_schedule, serve
    from boxwright_pipelines.flows.server import server_for_schedule

    when = parse_schedule(cron, timezone)
    with server_for_schedule(project, port) as ui:
        say(f"Prefect's UI: {ui}")
        say(f'Serving {deployment_name(project)} at "{cron}" ({when.timezone}). Ctrl-C stops it.')
        serve(project, when)


def _run(project: "Project", force: bool) -> None:
    from boxwright_pipelines.lifetime import lasting_imports

    with lasting_imports():
        from boxwright_pipelines.flows.server import has_lasting_server, server_for_run
        from boxwright_pipelines.flows.steps import run_if_idle
    if not (force or has_lasting_server(project)) and run_if_idle(project):
        return
    with server_for_run(project) as wait_until_up:
        with lasting_imports():  # the server starts meanwhile
            from boxwright_pipelines.flows.retrain import run_once

        wait_until_up()
        run_once(project, force)


def _prepare(project: "Project") -> None:
    """Report a mistake in params.yaml now, and not after Prefect's slow start."""
    from boxwright.errors import BoxwrightError
    from boxwright_pipelines.config.params import load_params
    from boxwright_pipelines.project.notify import notify_url

    if os.name != "posix":
        raise BoxwrightError("This command needs Linux or macOS. On Windows, run it in WSL.")
    notify_url(load_params(project.params).release.notify, project.state)
    # By default SIGTERM ends Python on the spot, before the server has saved the run's state.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
