"""Work on every core, with results in order and only a little of the input in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """The cores that this process may use, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads(work: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
    """`map` with a thread a core, started on at least `ahead` items beyond the one it yields."""
    cores = core_count()
    pool = ThreadPoolExecutor(cores)
    try:
        futures = (pool.submit(work, item) for item in items)
        # Several items a core, so that one slow item does not leave the other cores idle.
        for future in read_ahead(futures, max(ahead, 4 * cores)):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, each yielded only once `count` more have been drawn."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, the last perhaps shorter (`itertools.batched` needs Python 3.12)."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
