"""How the last run on this machine ended, and telling somebody of it."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.params import load_params
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.sources.credentials import redact
from boxwright_pipelines.project import notify
from boxwright_pipelines.project.paths import Project

RUNNING = "It is in progress"
FILE_NAME = "last-run.v1.json"
MAX_UNSENT = 10

Kind = Literal["success", "warning", "failure"]


class Run(BaseModel):
    summary: str = RUNNING
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    notify: str = ""  # without its secret; for a failure to read params.yaml
    unsent: list[tuple[str, Kind]] = []  # news that the next run tries to send again


def run_lock(project: Project) -> FileLock:
    return FileLock(project.state / "run.lock")


def last_run(project: Project) -> Run | None:
    run = _read(project)
    if run and run.summary == RUNNING:
        with suppress(Timeout), run_lock(project).acquire(timeout=0):
            run.summary = "It was stopped or killed before its end"
    return run


def start(project: Project, rules: ReleaseParams) -> None:
    earlier = _read(project) or Run()
    setting = notify.stash_notify_url(rules.notify, project.state)
    _write(project, Run(notify=setting, unsent=earlier.unsent))


def announce(project: Project, news: str, kind: Kind) -> None:
    run = _read(project) or Run()
    run.unsent.append((news, kind))
    _send(project, run)


def finish(project: Project, summary: str) -> None:
    run = _read(project) or Run()
    _send(project, Run(summary=summary, notify=run.notify, unsent=run.unsent))


def fail(project: Project, cause: str) -> None:
    """Raises nothing that would hide the failure, which may be a full disk or params.yaml."""
    run = _read(project) or Run()
    with suppress(BoxwrightError, OSError):
        run.notify = notify.stash_notify_url(
            load_params(project.params).release.notify, project.state
        )
    summary = f"Failed: {redact(cause, '')}"
    with suppress(BoxwrightError, OSError):
        unsent = [*run.unsent, (summary, "failure")]
        _send(project, Run(summary=summary, notify=run.notify, unsent=unsent))


def _send(project: Project, run: Run) -> None:
    run.unsent = run.unsent[-MAX_UNSENT:] if run.notify else []
    try:
        while run.unsent:
            url = notify.notify_url(run.notify, project.state)
            if not notify.send(url, f"Boxwright: {project.root.name}", *run.unsent[0]):
                break
            del run.unsent[0]
    finally:
        _write(project, run)


def _read(project: Project) -> Run | None:
    with suppress(FileNotFoundError, ValidationError):
        return Run.model_validate_json((project.state / FILE_NAME).read_bytes())
    return None


def _write(project: Project, run: Run) -> None:
    write_atomically(project.state / FILE_NAME, run.model_dump_json())
