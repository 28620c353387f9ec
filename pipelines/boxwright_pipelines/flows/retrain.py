"""The flow: a task for each stage of dvc.yaml, then the release gate, the push and the tidying."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any, cast

import httpx
from dvc.exceptions import DvcException
from filelock import FileLock, Timeout
from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext, get_run_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed

from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import say
from boxwright_pipelines.config.params import Params, load_params
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.flows.artifacts import show_decision, show_figures
from boxwright_pipelines.flows.backlog import cancel_missed_runs, marking
from boxwright_pipelines.flows.pipeline import Pipeline
from boxwright_pipelines.flows.processes import end_with_runner
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.promotion import Outcome, promote
from boxwright_pipelines.releases.remote import ReleaseRemote, open_repo
from boxwright_pipelines.releases.store import Store
from boxwright_pipelines.report.page import add_decision

SECONDS_BEFORE_RETRIES = [5.0, 30.0]

# A run's log goes to the server. The terminal gets `_tell`'s plain lines, and no tracebacks.
for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).propagate = False
for _name in ("dvc", "prefect.runner"):  # they report each poll and each write of dvc.lock
    logging.getLogger(_name).setLevel(logging.WARNING)


def _tell(message: str) -> None:
    get_run_logger().info("%s", message)
    say(message)


def _may_succeed_next_time(_task: Any, _run: Any, state: State) -> bool:
    worth_it = isinstance(state.data, TransientError)
    if worth_it:
        say(f"{state.data}\nTrying again shortly.")
    return worth_it


def _announce_failure(_flow: Any, run: FlowRun, state: State) -> None:
    if run.deployment_id:  # `boxwright run` reports its own
        say(f"Run {run.name} failed. {state.message}")


# DVC knows what is up to date, so Prefect must not guess.
_step = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    task_run_name=lambda: task_run.task_name,
    retries=len(SECONDS_BEFORE_RETRIES),
    retry_delay_seconds=SECONDS_BEFORE_RETRIES,
    retry_condition_fn=_may_succeed_next_time,
)


@flow(name="boxwright", persist_result=False, retries=0, on_failure=[_announce_failure])
def retrain(root: str, force: bool = False) -> State:
    """Bring the project at `root` up to date, and release its model if that is safe."""
    end_with_runner()
    project = Project(Path(root).resolve())
    run = cast(FlowRun, cast(FlowRunContext, get_run_context()).flow_run)

    lock = FileLock(project.state / "run.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if run.auto_scheduled:
            return Cancelled(message="Another run of this project was in progress.")
        _tell("Waiting for another run of this project to end.")
        lock.acquire()
    try:
        if run.deployment_id:
            _tell(f"Run {run.name} has started.")
            if missed := cancel_missed_runs(run.deployment_id):
                _tell(f"Missed runs that this one stands in for: {missed}.")
        with marking(project, run.id), _opened(project) as pipeline:
            outcome = _retrain(pipeline, load_params(project.params), force)
    finally:
        lock.release()
    return Completed(message=outcome.headline)


@contextmanager
def _opened(project: Project) -> Iterator[Pipeline]:
    with chdir(project.root), open_repo(project) as repo:  # DVC's API goes by the directory
        try:
            yield Pipeline(project, repo, _tell)
        except (DvcException, sqlite3.OperationalError) as error:  # DVC keeps hashes in SQLite
            cause = f" ({error.__cause__})" if error.__cause__ else ""
            raise BoxwrightError(f"DVC: {error}{cause}") from None


def _retrain(pipeline: Pipeline, params: Params, force: bool) -> Outcome:
    project, repo = pipeline.project, pipeline.repo
    store = Store(project)
    folder = params.release.remote_folder
    remote = ReleaseRemote(project, repo, store, folder) if ReleaseRemote.is_set(repo) else None
    names = pipeline.stage_names()
    catch_up(store, remote, params)
    with ExitStack() as pinned:
        try:
            for name in names:
                run_stage.with_options(name=name)(pipeline, name)
                if name == "plan":  # a `dvc repro` by hand begins by writing the plans
                    pinned.enter_context(pipeline.turns.pinning(project.plans))
            with pipeline.turns.alone():
                outcome = release(pipeline, params.release, force)
                if remote:
                    push(pipeline, store, remote)
        except BoxwrightError:
            with pipeline.turns.alone():  # runs that fail every night add to the cache too
                pipeline.ledger.sweep()
            raise
        tidy(pipeline, store, params)
    return outcome


def catch_up(store: Store, remote: ReleaseRemote | None, params: Params) -> None:
    """Finish a release that a crash cut short, and learn of those made on other machines."""
    with store.locked():
        if remote is None:
            return
        try:
            index = remote.pull()
            if isinstance(params.train.start_from, int):
                remote.fetch(index.get(params.train.start_from))
        except TransientError as error:
            _tell(f"{error}\nGoing on with the releases on this machine.")


@_step
def run_stage(pipeline: Pipeline, name: str) -> State:
    if pipeline.is_up_to_date(name):
        _tell(f"{name}: up to date")
        return Completed(name="UpToDate", message="Nothing that it depends on has changed.")
    _tell(f"{name}: running")
    pipeline.reproduce(name)
    return Completed(message="It ran.")


@_step
def release(pipeline: Pipeline, rules: ReleaseParams, force: bool) -> Outcome:
    project = pipeline.project
    _tell("release: running")
    show_figures(project)
    outcome = promote(project, load_dataset(project.dataset), rules, force)
    show_decision(outcome)
    if outcome.is_live and not outcome.is_news:
        _tell("Nothing to release: this model is live already.")
    else:
        _tell("\n  ".join([outcome.headline, *outcome.details]))

    before = project.report.read_bytes()
    add_decision(project, outcome.is_live, outcome.headline, outcome.details)
    if project.report.read_bytes() != before:
        pipeline.record_report()
    return outcome


@_step
def push(pipeline: Pipeline, store: Store, remote: ReleaseRemote) -> None:
    with store.locked():
        remote.push()
    with remote.reaching():
        pipeline.repo.push()
    _tell(f"The remote {remote.name} is up to date.")


@_step
def tidy(pipeline: Pipeline, store: Store, params: Params) -> None:
    start = params.train.start_from
    with store.locked():
        for number in store.prune(params.release.keep, [start] if isinstance(start, int) else []):
            _tell(f"Deleted release {number} from this machine (release.keep).")
    with pipeline.turns.alone():
        get_run_logger().info("Freed %.1f MB of DVC's cache.", pipeline.ledger.sweep() / 1e6)


def run_once(project: Project, force: bool) -> None:
    """Run the flow in this process, and see its logs to the server before that stops."""
    try:
        retrain(str(project.root), force)
    except httpx.HTTPError as error:
        raise BoxwrightError(
            f"Prefect's server failed during the run ({type(error).__name__}). "
            "Check it and the space on its disk; the next run takes up the work again."
        ) from None
    finally:
        APILogWorker.drain_all()
        EventsWorker.drain_all()
