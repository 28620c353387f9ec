"""What a person does with releases by hand: list, fetch, roll back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.config.params import load_params
from boxwright_pipelines.evaluation.metrics import describe
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import Index, Release
from boxwright_pipelines.releases.remote import ReleaseRemote, open_repo
from boxwright_pipelines.releases.store import Store

TIME_FORMAT = "%Y-%m-%d %H:%M"


def listing(project: Project) -> str:
    """A table of the releases. It changes nothing, here or on the remote."""
    store = Store(project)
    index = store.read()
    with _unless_it_fails("Listing only what this machine knows of."):
        if remote := _remote(project, store):
            index = remote.newest()
    rows = [("Release", "Made", "Status", "Model", "Figures on its own test split")]
    rows += [_row(store, index, release) for release in index.releases]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if not index.releases:
        lines = ["There is no release yet. `boxwright run` makes the first."]
    if index.live and not store.is_current(index.live):
        cure = "releases --fetch current" if index != store.read() else "rollback {}"
        lines.append(
            f"\ncurrent.onnx is not release {index.live.number} here. "
            f"To make it so, run: boxwright {cure.format(index.live.number)}"
        )
    if index.held and (not index.history or index.held[-1].time > index.history[-1].time):
        held = index.held[-1]
        lines.append(f"\nHeld back {held.time.astimezone():{TIME_FORMAT}}. {held.verdict.reason}")
    return "\n".join(lines)


def fetch(project: Project, number: int | None) -> Path:
    """Catch up with the remote, and return the folder of release `number` or of the live one."""
    store = Store(project)
    remote = _remote(project, store)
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
    store = Store(project)
    with store.locked() as index:
        remote = None
        with _unless_it_fails("Going on without the remote. The next run pushes the rollback."):
            if found := _remote(project, store):
                # The live release is not fetched: it may be the one that is damaged.
                index, remote = found.newest(), found
        release = index.previous() if number is None else index.get(number)
        if remote:
            remote.fetch(release)
        if release == index.live:
            store.commit(index)
            say(f"Release {release.number} is already live.")
        else:
            store.commit(index.rolled_back_to(release))
            say(f"Release {release.number} is live: {describe(release.provenance.figures)}.")
        if remote:
            with _unless_it_fails("The next run pushes the rollback."):
                remote.push()


def _remote(project: Project, store: Store) -> ReleaseRemote | None:
    repo = open_repo(project)
    if not ReleaseRemote.is_set(repo):
        return None
    return ReleaseRemote(project, repo, store, load_params(project.params).release.remote_folder)


@contextmanager
def _unless_it_fails(consequence: str) -> Iterator[None]:
    try:
        yield
    except BoxwrightError as error:
        say(f"{error}\n{consequence}")


def _row(store: Store, index: Index, release: Release) -> tuple[str, str, str, str, str]:
    states = {
        "live": release == index.live,
        "rolled back": release.number in index.withdrawn,
        "not on this machine": not store.has(release),
    }
    return (
        str(release.number),
        f"{release.decision.time.astimezone():{TIME_FORMAT}}",
        ", ".join(state for state, holds in states.items() if holds) or "kept",
        release.provenance.model,
        describe(release.provenance.figures),
    )
