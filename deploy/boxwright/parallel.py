"""Work on every core, with results in order and only a little of the input in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each finished task wakes the reading thread, which takes a core and its caches from the work.
_ITEMS_A_TASK = 4


def core_count() -> int:
    """The cores that this process may use, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads(
    work: Callable[[T], R], items: Iterable[T], threads: int | None = None, ahead: int = 0
) -> Iterator[R]:
    """`map` in threads, by default one a core, working `ahead` items past the one it yields."""
    threads = threads or core_count()
    # Several tasks a thread, so that a slow item or a slow reader does not leave cores idle.
    tasks_ahead = max(ahead // _ITEMS_A_TASK, 3 * threads)
    remaining = iter(items)
    # The first go singly, so that even a handful of items is spread over the threads.
    tasks = chain(batched(islice(remaining, threads), 1), batched(remaining, _ITEMS_A_TASK))
    started: deque[Future[list[R]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for task in tasks:
            started.append(pool.submit(list, map(work, task)))
            if len(started) > tasks_ahead:
                yield from started.popleft().result()
        while started:
            yield from started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, the last perhaps shorter (`itertools.batched` needs Python 3.12)."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
