"""Runs that were missed or cut off, as Prefect's server sees them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed
from prefect.types import DateTime

from boxwright.atomic import write_atomically
from boxwright_pipelines.project.paths import Project


def cancel_missed_runs(deployment: UUID) -> int:
    """Cancel the deployment's overdue runs, whose work the present one does. Returns how many."""
    overdue = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment]),
        state=filters.FlowRunFilterState(
            type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])
        ),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=DateTime.now(UTC)),
    )
    count = 0
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_run_filter=overdue):
            for run in runs:
                state: State = Cancelled(message="Missed. A run in progress does its work.")
                client.set_flow_run_state(run.id, state, force=True)
            count += len(runs)
    return count


@contextmanager
def recording_run(project: Project, run: UUID) -> Iterator[None]:
    """Note which run is at work. One that a power cut ended would show as running for ever."""
    mark = project.state / "running"
    if mark.exists():
        with get_client(sync_client=True) as client, suppress(ObjectNotFound, ValueError):
            earlier = client.read_flow_run(UUID(mark.read_text(encoding="utf-8")))
            if earlier.id != run and earlier.state and not earlier.state.is_final():
                state: State = Crashed(message="Its process ended without warning.")
                client.set_flow_run_state(earlier.id, state, force=True)
    write_atomically(mark, str(run))
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)
