"""The same work on a Dask cluster whose workers see the same files. Needs the `cluster` extra."""

import errno
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from boxwright.batch.inputs import Input
from boxwright.batch.work import Result, Work
from boxwright.devices import cause_of
from boxwright.errors import BoxwrightError
from boxwright.parallel import batched
from boxwright.predictor import Predictor, model_digest, read_model
from boxwright.progress import say
from boxwright.results import Failed

# Enough that scheduling costs little, and few enough that a lost worker loses little.
IMAGES_A_TASK = 64
_TASKS_A_THREAD = 3
_SECONDS_TO_CONNECT = 10

_SAME_FILES = "Every worker must see the model, the images and --draw at the same paths."


@dataclass(frozen=True)
class SharedModel:
    """Workers read the file themselves, so one that joins late needs nothing from the others."""

    path: Path
    digest: str
    device: str


def results_from_cluster(
    address: str, model: SharedModel, work: Work, items: Iterable[Input]
) -> Iterator[Result]:
    """One result an input, in order. Dask gives the tasks of a lost worker to another."""
    with _connect(address) as client:
        try:
            for future in _submit_ahead(client, model, work, items):
                yield from map(_check_seen, future.result())
        except BoxwrightError:
            raise
        except Exception as error:  # a lost scheduler, or a task that killed several workers
            raise BoxwrightError(
                f"The run on {address} failed: {cause_of(error)}\n"
                "With --out, running the command again goes on from here."
            ) from error


def _submit_ahead(
    client: Any, model: SharedModel, work: Work, items: Iterable[Input]
) -> Iterator[Any]:
    """Futures in order, with enough started behind each to keep all workers busy."""
    started: deque[Any] = deque()
    for chunk in batched(items, IMAGES_A_TASK):
        # Plain Dask tasks: as Prefect tasks, each would need a Prefect server to report to.
        started.append(client.submit(_work_on_chunk, model, work, chunk, pure=False))
        while len(started) > _TASKS_A_THREAD * max(_thread_count(client), 1):
            yield started.popleft()
    yield from started


def _connect(address: str) -> Any:
    # Prefect reports usage unless told not to before it is imported.
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    try:
        from prefect_dask import PrefectDaskClient
    except ModuleNotFoundError as error:
        raise BoxwrightError(
            '--cluster needs the cluster extra. In Boxwright\'s folder: pip install ".[cluster]"'
        ) from error
    try:
        client = PrefectDaskClient(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BoxwrightError(
            f"No Dask scheduler answers at {address}. "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    threads = _thread_count(client)
    say(f"Running on {threads} worker threads." if threads else "Waiting for a worker to join.")
    return client


def _thread_count(client: Any) -> int:
    return sum(client.nthreads().values())


def _check_seen(result: Result) -> Result:
    """A file that exists here and not there is a fault of the cluster, not of the file."""
    missing = Failed(result.item.path, os.strerror(errno.ENOENT))
    if result.status == "failed" and result.record == missing and Path(missing.image).exists():
        raise BoxwrightError(f"A worker cannot find {missing.image}. {_SAME_FILES}")
    return result


def _work_on_chunk(model: SharedModel, work: Work, chunk: list[Input]) -> list[Result]:
    if work.pictures and not work.pictures.folder.is_dir():
        raise BoxwrightError(f"A worker cannot find {work.pictures.folder}. {_SAME_FILES}")
    # Dask runs a task on each of a worker's threads, so each task keeps to one.
    return list(work.results(_load_on_worker(model), chunk, threads=1))


@lru_cache(maxsize=2)
def _load_on_worker(model: SharedModel) -> Predictor:
    if not model.path.is_file() or model_digest(content := read_model(model.path)) != model.digest:
        raise BoxwrightError(f"A worker finds no model, or another, at {model.path}. {_SAME_FILES}")
    return Predictor(content, model.device, str(model.path))
