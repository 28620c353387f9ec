"""What a person does with releases by hand: list, fetch, roll back."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from rich.console import Console
from rich.table import Table

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.config.params import load_params
from boxwright_pipelines.evaluation.metrics import describe
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import MODEL, NO_RELEASE, Index
from boxwright_pipelines.releases.remote import ReleaseRemote, open_repo
from boxwright_pipelines.releases.runs import last_run
from boxwright_pipelines.releases.store import Store

UNWRAPPED = 1000  # columns; a release stays on one line, for grep


def listing(project: Project) -> str:
    """A table of the releases, and how the last run ended. It changes no release."""
    store, index = Store(project), None
    with _unless_it_fails("Listing only what this machine knows of."):
        if remote := _remote(project):
            index = remote.newest()
    index = index or store.read()
    lines = [_table(store, index)]
    if index.live and not store.is_current(index.live):
        cure = "releases --fetch current" if index != store.read() else "rollback {}"
        lines.append(
            f"current.onnx is not release {index.live.number} here. "
            f"To make it so, run: boxwright {cure.format(index.live.number)}"
        )
    switched = index.history[-1].time if index.history else None
    if index.held and (not switched or index.held[-1].time > switched):
        lines.append(f"Held back {_local(index.held[-1].time)}. {index.held[-1].verdict.reason}")
    if run := last_run(project):
        since = " A rollback has followed." if switched and switched > run.time else ""
        lines.append(f"Last run, {_local(run.time)}. {run.summary.rstrip('.')}.{since}")
    return "\n\n".join(lines)


def fetch(project: Project, number: int | None) -> Path:
    """Catch up with the remote, and return the folder of release `number` or of the live one."""
    store = Store(project)
    remote = _remote(project)
    if remote is None:
        raise BoxwrightError("No DVC remote is set. Add one with: dvc remote add -d NAME URL")
    with store.locked():
        index = remote.pull()
        release = index.live if number is None else index.get(number)
        if release is None:
            raise BoxwrightError(f"The remote {remote.name} has no release of this project.")
        remote.fetch(release)
    return store.folder(release.number)


def roll_back(project: Project, number: int | None) -> None:
    """Production may be on fire, so a fault in the remote or in params.yaml does not stop this."""
    store, remote = Store(project), None
    without = "Going on without the remote. The next run pushes the rollback."
    with _unless_it_fails(without):
        remote = _remote(project)
    with store.locked() as index:
        found, remote = remote, None
        with _unless_it_fails(without):
            if found:  # the live release is not fetched: it may be the one that is damaged
                index, remote = found.newest(), found
        release = index.previous() if number is None else index.get(number)
        if remote:
            remote.fetch(release)
        if release == index.live:
            store.commit(index)
            say(f"Release {release.number} is already live.")
        else:
            store.commit(index.rolled_back_to(release))
            say(f"Release {release.number} is live: {describe(release.provenance.metrics)}.")
        if remote:
            with _unless_it_fails("The next run pushes the rollback."):
                remote.push()


def _remote(project: Project) -> ReleaseRemote | None:
    folder = load_params(project.params).release.remote_folder
    if remote := ReleaseRemote.of(project, open_repo(project), folder):
        remote.repair_index()
    return remote


@contextmanager
def _unless_it_fails(consequence: str) -> Iterator[None]:
    try:
        yield
    except BoxwrightError as error:
        say(f"{error}\n{consequence}")


def _table(store: Store, index: Index) -> str:
    if not index.releases:
        return NO_RELEASE
    titles = ("Release", "Made", "Status", "Model", "Id", "Metrics on its own test split")
    table = Table(*titles, box=None, pad_edge=False)
    withdrawn = index.withdrawn
    for release in index.releases:
        states = {
            "live": release == index.live,
            "rolled back": release.number in withdrawn,
            "not on this machine": not store.has(release),
        }
        table.add_row(
            str(release.number),
            _local(release.decision.time),
            ", ".join(state for state, holds in states.items() if holds) or "kept",
            release.provenance.model + " (INT8)" * (release.provenance.served != MODEL),
            release.model_id,
            describe(release.provenance.metrics),
        )
    console = Console(width=UNWRAPPED, color_system=None, markup=False)
    with console.capture() as text:
        console.print(table)
    return "\n".join(map(str.rstrip, text.get().splitlines()))


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"
