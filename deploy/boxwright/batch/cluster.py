"""The same work on a Dask cluster whose workers see the same files. Needs the `cluster` extra."""

import errno
import os
import socket
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from boxwright.batch.inputs import Input
from boxwright.batch.work import Entry, Work
from boxwright.devices import cause_of, gpu_count
from boxwright.errors import BoxwrightError
from boxwright.frames import is_video
from boxwright.predictor import Predictor, read_model
from boxwright.progress import say
from boxwright.results import Failed

# Enough that scheduling costs little, and few enough that a lost worker loses little.
IMAGES_A_TASK = 64
_TASKS_A_THREAD = 3
_SECONDS_TO_CONNECT = 10

_loading = threading.Lock()  # a worker's threads share each model

_SAME_FILES = "Every worker must see the model, the images and --draw at the same paths."


@dataclass(frozen=True)
class SharedModel:
    """Workers read the file themselves, so one that joins late needs nothing from the others."""

    path: Path
    id: str
    device: str


def entries_from_cluster(
    address: str, model: SharedModel, work: Work, items: Iterable[Input]
) -> Iterator[Entry]:
    """As `Work.entries`. Dask gives the tasks of a lost worker to another."""
    devices_named = set()
    with _connect(address) as client:
        try:
            for future in _submit_ahead(client, model, work, items):
                device, entries = future.result()
                if device not in devices_named:
                    devices_named.add(device)
                    say(device)
                yield from map(_check_seen, entries)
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
    for number, chunk in enumerate(_chunks(items)):
        started.append(client.submit(_work_on_chunk, model, work, chunk, number, pure=False))
        while len(started) > _TASKS_A_THREAD * max(_thread_count(client), 1):
            yield started.popleft()
    yield from started


def _chunks(items: Iterable[Input]) -> Iterator[list[Input]]:
    """A video ends its chunk, so that several go to several workers."""
    chunk = []
    for item in items:
        chunk.append(item)
        if len(chunk) == IMAGES_A_TASK or is_video(item.path):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise BoxwrightError(
            '--cluster needs the cluster extra. In Boxwright\'s folder: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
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


def _check_seen(entry: Entry) -> Entry:
    """A file that exists here and not there is a fault of the cluster, not of the file."""
    missing = Failed(entry.item.path, os.strerror(errno.ENOENT))
    if entry.status == "failed" and entry.record == missing and Path(missing.image).exists():
        raise BoxwrightError(f"A worker cannot find {missing.image}. {_SAME_FILES}")
    return entry


def _work_on_chunk(
    model: SharedModel, work: Work, chunk: list[Input], number: int
) -> tuple[str, list[Entry]]:
    """A sentence on the device that did the work, and the entries. Chunks take the GPUs in turn."""
    if work.drawings and not work.drawings.folder.is_dir():
        raise BoxwrightError(f"A worker cannot find {work.drawings.folder}. {_SAME_FILES}")
    gpu = 0 if model.device == "cpu" else number % max(gpu_count(), 1)
    with _loading:
        predictor = _load_on_worker(model, gpu)
    why = f": {predictor.device_note}" if predictor.device_note else ""
    device = f"GPU {gpu}" if predictor.device == "cuda" else f"the CPU{why}"
    # Dask runs a task on each of a worker's threads, so each task keeps to one.
    entries = list(work.entries(predictor, chunk, threads=1))
    return f"{socket.gethostname()} runs on {device}.", entries


def _load_on_worker(model: SharedModel, gpu: int) -> Predictor:
    loaded = _loaded(model)
    if gpu not in loaded:
        found = model.path.is_file()
        predictor = found and Predictor(read_model(model.path), model.device, str(model.path), gpu)
        if not predictor or predictor.info.id != model.id:
            raise BoxwrightError(
                f"A worker finds no model, or another, at {model.path}. {_SAME_FILES}"
            )
        loaded[gpu] = predictor
    return loaded[gpu]


@lru_cache(maxsize=2)
def _loaded(model: SharedModel) -> dict[int, Predictor]:
    """By GPU. Earlier jobs' models are let go."""
    return {}
