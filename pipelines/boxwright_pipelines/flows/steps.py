"""The work of a run's tasks. It needs no Prefect, so a run with nothing to do starts none."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from dvc.exceptions import DvcException
from filelock import Timeout

from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import say
from boxwright_pipelines.config.params import Params, load_params
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.metrics import describe
from boxwright_pipelines.flows.lock import RepoLock
from boxwright_pipelines.flows.pipeline import Pipeline
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases import runs
from boxwright_pipelines.releases.promotion import Outcome, is_settled, promote
from boxwright_pipelines.releases.records import MODEL
from boxwright_pipelines.releases.remote import ReleaseRemote, open_repo
from boxwright_pipelines.releases.store import Store, matches
from boxwright_pipelines.report.page import add_decision

logging.getLogger("dvc").setLevel(logging.WARNING)  # it reports each write of dvc.lock


@contextmanager
def open_pipeline(project: Project, log: Callable[[str], None]) -> Iterator[Pipeline]:
    with chdir(project.root), open_repo(project) as repo:  # DVC's API goes by the directory
        try:
            yield Pipeline(project, repo, log)
        except (DvcException, sqlite3.OperationalError) as error:  # DVC keeps hashes in SQLite
            cause = f" ({error.__cause__})" if error.__cause__ else ""
            raise BoxwrightError(f"DVC: {error}{cause}") from None


def catch_up(pipeline: Pipeline, params: Params) -> ReleaseRemote | None:
    """Finish a release that a crash cut short, and learn of those made on other machines."""
    project, store = pipeline.project, Store(pipeline.project)
    remote = ReleaseRemote.of(project, pipeline.repo, params.release.remote_folder)
    if remote:
        remote.repair_index()
    with store.locked() as before:
        try:
            index = remote.pull() if remote else before
            if remote and isinstance(params.train.start_from, int):
                remote.fetch(index.get(params.train.start_from))
        except TransientError as error:
            pipeline.log(f"{error}\nGoing on with the releases on this machine.")
    if store.read().history != before.history and _note_live_release(project):
        pipeline.record_report()
    return remote


def update_stage(pipeline: Pipeline, name: str) -> bool:
    """Whether the stage had to run."""
    stale = not pipeline.is_up_to_date(name)
    pipeline.log(f"{name}: {'running' if stale else 'up to date'}")
    if stale:
        pipeline.reproduce(name)
    return stale


def release(pipeline: Pipeline, params: Params, force: bool) -> Outcome:
    project = pipeline.project
    pipeline.log("release: running")
    _verify(pipeline)
    outcome = promote(project, load_dataset(project.dataset), params.release, force)
    if outcome.is_news:
        runs.announce(project, str(outcome), "success" if outcome.is_live else "warning")
    idle = outcome.is_live and not outcome.is_news
    pipeline.log("Nothing to release: this model is live already." if idle else str(outcome))

    before = project.report.read_bytes()
    add_decision(project, outcome.is_live, outcome.headline, outcome.details)
    if project.report.read_bytes() != before:
        pipeline.record_report()
    return outcome


def push(pipeline: Pipeline, remote: ReleaseRemote) -> None:
    with Store(pipeline.project).locked():
        lost = ", ".join(map(str, remote.push()))
    with remote.reaching():
        pipeline.repo.push()
    pipeline.log(
        f"The remote {remote.name} lacks releases that this machine no longer has either: {lost}."
        if lost
        else f"The remote {remote.name} is up to date."
    )


def tidy(pipeline: Pipeline, remote: ReleaseRemote | None, params: Params) -> None:
    project, store = pipeline.project, Store(pipeline.project)
    starts = (params.train.start_from, params.model.weights)
    with store.locked():
        spare = store.holding(
            project.root / Path(s).expanduser() for s in starts if isinstance(s, str)
        )
        spare.update(start for start in starts if isinstance(start, int))
        for number in store.prune(params.release.keep, spare, remote.archive if remote else None):
            pipeline.log(f"Deleted release {number} from this machine (release.keep).")
    with pipeline.lock.exclusive():
        pipeline.ledger.sweep()


def run_if_idle(project: Project) -> bool:
    """Do a run that has nothing to build or judge, and return True.

    At the first sign of work or trouble it leaves the run to the flow, which retries and logs.
    """
    if not project.model.exists():
        return False
    lines: list[str] = []
    params = load_params(project.params)
    with (
        suppress(Timeout, BoxwrightError),
        runs.run_lock(project).acquire(timeout=0),
        open_pipeline(project, lines.append) as pipeline,
    ):
        pipeline.lock = RepoLock(pipeline.repo, say)  # a wait is worth saying at once
        names = pipeline.stage_names()
        remote = catch_up(pipeline, params)
        if "plan" not in names:
            return False
        update_stage(pipeline, "plan")
        with pipeline.lock.exclusive():
            for name in names:
                if name != "plan":
                    if not pipeline.is_up_to_date(name):
                        return False
                    pipeline.log(f"{name}: up to date")
            _verify(pipeline)
            if not is_settled(project, load_dataset(project.dataset), params.release):
                return False
            runs.start(project, params.release)
            outcome = release(pipeline, params, force=False)
            if remote:
                push(pipeline, remote)
        tidy(pipeline, remote, params)
        runs.finish(project, outcome.headline)
        say("\n".join(lines))
        return True
    return False


def refresh_report(project: Project) -> None:
    """After another release went live by hand. A run in progress records the report itself."""
    if _note_live_release(project):
        with (
            suppress(Timeout, BoxwrightError),
            runs.run_lock(project).acquire(timeout=0),
            open_pipeline(project, say) as pipeline,
        ):
            pipeline.record_report()


def _verify(pipeline: Pipeline) -> None:
    project = pipeline.project
    pipeline.verify([project.checkpoint, project.evaluation, project.metrics, project.export])


def _note_live_release(project: Project) -> bool:
    """Put the live release in place of the report's decision. Whether there was a report."""
    store = Store(project)
    index = store.read()
    if not (live := index.live):
        return False
    is_reported = matches(project.export, {MODEL: live.files[MODEL]})
    cause = "Rolled back: release" if index.history[-1].cause == "rollback" else "Release"
    details = [
        f"That is {'' if is_reported else 'not '}the file of this report.",
        f"Its id is {live.model_id}, and its own test gave {describe(live.provenance.metrics)}.",
    ]
    try:
        add_decision(project, is_reported, f"{cause} {live.number} is live", details)
    except BoxwrightError:
        return False
    return True
