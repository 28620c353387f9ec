"""The Prefect server that a flow reports to: the user's, or one of the project's own.

Prefect's temporary server is not used. It outlives a killed run, and never drops old runs.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock, Timeout
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.datasets.sources.credentials import public_source
from boxwright_pipelines.flows.processes import process_group
from boxwright_pipelines.project.paths import Project

LOOPBACK = "127.0.0.1"  # the server has no authentication
USUAL_PORT = 4200
SECONDS_TO_START = 300  # the first start builds the database

_UVICORN = """
from boxwright_pipelines.lifetime import lasting_imports
with lasting_imports():
    import prefect.server.api.server, uvicorn
uvicorn.main()
"""


def has_lasting_server(project: Project) -> bool:
    """Whether a run would report to a server that somebody may be watching."""
    return bool(get_current_settings().api.url) or _address_file(project).exists()


@contextmanager
def server_for_run(project: Project) -> Iterator[Callable[[], None]]:
    """Point Prefect at a server for one run, and yield a function that waits until it is up."""
    if get_current_settings().api.url:
        yield _check_users_server
        return
    with _claim(project) as scheduled:
        if scheduled:
            with _pointing_at(scheduled):
                yield _check_users_server
        else:
            with _own_server(project, _free_port(0), with_ui=False) as wait:
                yield wait


@contextmanager
def server_for_schedule(project: Project, port: int | None) -> Iterator[str | None]:
    """Point Prefect at a server that is up, and yield the address of its UI."""
    settings = get_current_settings()
    if settings.api.url:
        _check_users_server()
        yield settings.ui_url and public_source(settings.ui_url)
        return
    with _claim(project) as scheduled:
        if scheduled:
            raise BoxwrightError(
                f"This project is already scheduled, at {scheduled}. Stop that schedule first."
            )
        port = _choose_port(port)
        with _own_server(project, port, with_ui=True) as wait:
            wait()
            write_atomically(_address_file(project), _address(port))
            yield _address(port)


@contextmanager
def _claim(project: Project) -> Iterator[str | None]:
    """Take the right to run the project's server, or yield the address of a schedule's."""
    lock, address = FileLock(project.state / "server.lock"), _address_file(project)
    waited = False
    while True:
        with suppress(Timeout):
            lock.acquire(timeout=1)
            break
        if address.exists():
            yield address.read_text(encoding="utf-8")
            return
        if not waited:
            say("Waiting for another run of this project to end.")
        waited = True
    try:
        address.unlink(missing_ok=True)  # a killed schedule leaves it
        yield None
    finally:
        address.unlink(missing_ok=True)
        lock.release()


@contextmanager
def _own_server(project: Project, port: int, with_ui: bool) -> Iterator[Callable[[], None]]:
    command = [sys.executable, "-P", "-c", _UVICORN, "--log-level", "error"]
    command += ["--host", LOOPBACK, "--port", str(port)]
    command += ["--factory", "prefect.server.api.server:create_app"]
    environment = _environment(project, _address(port), with_ui)
    log = project.state / "server.log"
    with (
        log.open("wb") as output,
        process_group(command, project.state, environment, output) as process,
        _pointing_at(_address(port)),
    ):
        yield lambda: _wait_until_up(process, _address(port), log)


def _environment(project: Project, address: str, with_ui: bool) -> dict[str, str]:
    defaults = {
        "PREFECT_HOME": str(project.state / "prefect"),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(project.state / "prefect-ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        # Otherwise any page open in a browser on this machine could call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": (
            f"{address},{address.replace(LOOPBACK, 'localhost')}"
        ),
    }
    if "PREFECT_HOME" not in os.environ:  # the database is ours alone: drop runs after 90 days
        defaults["PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"] = "events,flow_runs"
    return {
        **defaults,
        **os.environ,
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_SERVER_UI_ENABLED": str(with_ui),
        "PREFECT__SERVER_FINAL": "1",  # as `prefect server start` does; it saves memory
    }


@contextmanager
def _pointing_at(address: str) -> Iterator[None]:
    for name in ("no_proxy", "NO_PROXY"):
        exempt = os.environ.get(name) or os.environ.get(name.swapcase())
        if exempt != "*":
            os.environ[name] = f"{exempt},{LOOPBACK}" if exempt else LOOPBACK
    with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
        yield


def _wait_until_up(process: "subprocess.Popen[str]", address: str, log: Path) -> None:
    deadline = time.monotonic() + SECONDS_TO_START
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{address}/api/health").is_success:
                    return
            time.sleep(0.1)
    raise BoxwrightError(
        f"Prefect's server did not start: {log} says why.\n"
        f"If its database is damaged, delete {log.with_name('prefect')}; no model is kept there."
    )


def _check_users_server() -> None:
    from prefect import get_client  # slow, and a run with nothing to do needs none

    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise BoxwrightError(
                f"No Prefect server answers at {public_source(str(client.api_url))}. "
                "Start it, or unset PREFECT_API_URL to use the project's own."
            )


def _choose_port(wanted: int | None) -> int:
    try:
        return _free_port(wanted or USUAL_PORT)
    except OSError as error:
        if wanted:
            raise BoxwrightError(f"--port {wanted}: {error.strerror}. Choose another.") from None
        return _free_port(0)


def _free_port(port: int) -> int:
    with socket.create_server((LOOPBACK, port)) as probe:
        return probe.getsockname()[1]


def _address(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


def _address_file(project: Project) -> Path:
    return project.state / "server.url"
