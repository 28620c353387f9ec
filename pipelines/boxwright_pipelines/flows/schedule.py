"""The flow as a Prefect deployment with a schedule."""

import hashlib
import re
import socket
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal
from prefect.client.schemas.schedules import CronSchedule
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from boxwright.errors import BoxwrightError
from boxwright_pipelines.project.paths import Project


def parse_schedule(cron: str, timezone: str | None) -> CronSchedule:
    """The time zone is this machine's unless one is given."""
    try:
        zone = ZoneInfo(timezone) if timezone else tzlocal.get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BoxwrightError(
            f"{timezone or 'That of this machine'} is no known time zone. "
            "Give one such as: --timezone Europe/Berlin"
        ) from None
    try:
        return CronSchedule(cron=cron, timezone=str(zone))
    except ValidationError:
        raise BoxwrightError(
            f"--cron {cron!r} is no valid schedule. It has five fields (minute, hour, day, month, "
            'weekday): "0 2 * * *" is every night at two.'
        ) from None


def deployment_name(project: Project) -> str:
    """Projects in folders of the same name must not replace each other on a shared server."""
    place = hashlib.sha256(f"{socket.gethostname()}:{project.root}".encode()).hexdigest()
    return re.sub(r"[^\w-]+", "-", f"{project.root.name}-{place[:6]}")


def serve(project: Project, schedule: CronSchedule) -> None:
    """Run the flow on `schedule` until this process is told to stop."""
    from boxwright_pipelines.flows.retrain import retrain

    retrain.serve(
        name=deployment_name(project),
        schedules=[schedule],
        parameters={"root": str(project.root)},
        paused=False,  # stopping pauses it
        # One at a time, counted in this process. A limit on the server would stay taken after a
        # power cut.
        limit=1,
        print_starting_message=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
