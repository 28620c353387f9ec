"""The flow: a task for each stage of dvc.yaml, then the release gate, the push and the tidying."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import httpx
from filelock import Timeout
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
from boxwright_pipelines.flows import steps
from boxwright_pipelines.flows.artifacts import show_decision, show_metrics
from boxwright_pipelines.flows.backlog import cancel_missed_runs, recording_run
from boxwright_pipelines.flows.pipeline import Pipeline
from boxwright_pipelines.flows.processes import end_with_runner
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases import runs
from boxwright_pipelines.releases.promotion import Outcome

SECONDS_BEFORE_RETRIES = [5.0, 30.0]

# A run's log goes to the server. The terminal gets `_log`'s plain lines, and no tracebacks.
for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).propagate = False
logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # it reports each poll


def _log(message: str) -> None:
    get_run_logger().info("%s", message)
    say(message)


def _may_succeed_next_time(_task: Any, _run: Any, state: State) -> bool:
    worth_it = isinstance(state.data, TransientError)
    if worth_it:
        say(f"{state.data}\nTrying again shortly.")
    return worth_it


def _report_failure(_flow: Any, run: FlowRun, state: State) -> None:
    if run.deployment_id:  # `boxwright run` reports its own
        say(f"Run {run.name} failed. {state.message}")
        runs.fail(Project(Path(run.parameters["root"]).resolve()), str(state.message))


# DVC knows what is up to date, so Prefect must not guess.
_step = task(
    cache_policy=NO_CACHE,
    persist_result=False,
    task_run_name=lambda: task_run.task_name,
    retries=len(SECONDS_BEFORE_RETRIES),
    retry_delay_seconds=SECONDS_BEFORE_RETRIES,
    retry_condition_fn=_may_succeed_next_time,
)


@flow(
    name="boxwright",
    persist_result=False,
    retries=0,
    on_failure=[_report_failure],
    on_crashed=[_report_failure],
)
def retrain(root: str, force: bool = False) -> State:
    """Bring the project at `root` up to date, and release its model if that is safe."""
    end_with_runner()
    project = Project(Path(root).resolve())
    run = cast(FlowRun, cast(FlowRunContext, get_run_context()).flow_run)

    lock = runs.run_lock(project)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if run.auto_scheduled:
            return Cancelled(message="Another run of this project was in progress.")
        _log("Waiting for another run of this project to end.")
        lock.acquire()
    try:
        if run.deployment_id:
            _log(f"Run {run.name} has started.")
            if missed := cancel_missed_runs(run.deployment_id):
                _log(f"Missed runs that this one stands in for: {missed}.")
        with recording_run(project, run.id), steps.open_pipeline(project, _log) as pipeline:
            params = load_params(project.params)
            runs.start(project, params.release)
            outcome = _retrain(pipeline, params, force)
            runs.finish(project, outcome.headline)
    finally:
        lock.release()
    return Completed(name="Completed" if outcome.is_live else "HeldBack", message=outcome.headline)


def _retrain(pipeline: Pipeline, params: Params, force: bool) -> Outcome:
    names = pipeline.stage_names()
    remote = steps.catch_up(pipeline, params)
    with ExitStack() as held:
        try:
            for name in names:
                run_stage.with_options(name=name)(pipeline, name)
                if name == "plan":  # a `dvc repro` by hand begins by writing the plans
                    held.enter_context(pipeline.lock.read_lock(pipeline.project.plans))
            with pipeline.lock.exclusive():
                outcome = release(pipeline, params, force)
                if remote:
                    _step(steps.push)(pipeline, remote)
        except BoxwrightError:
            with pipeline.lock.exclusive():  # runs that fail every night add to the cache too
                pipeline.ledger.sweep()
            raise
        _step(steps.tidy)(pipeline, remote, params)
    return outcome


@_step
def run_stage(pipeline: Pipeline, name: str) -> State:
    if steps.update_stage(pipeline, name):
        return Completed(message="It ran.")
    return Completed(name="UpToDate", message="Nothing that it depends on has changed.")


@_step
def release(pipeline: Pipeline, params: Params, force: bool) -> Outcome:
    outcome = steps.release(pipeline, params, force)
    show_metrics(pipeline.project)
    show_decision(outcome)
    return outcome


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
