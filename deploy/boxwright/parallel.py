"""Work on every core, with results in order and only a little of the input in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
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
    work: Callable[[T], R],
    items: Iterable[T],
    threads: int | None = None,
    ahead: int = 0,
    pool: str | None = None,
) -> Iterator[R]:
    """`map` in threads, by default one a core, working `ahead` items past the one it yields.

    The threads of a named `pool` are kept for later calls. Its `work` must not use that same pool.
    """
    threads = threads or core_count()
    # Several tasks a thread, so that a slow item or a slow reader does not leave cores idle.
    tasks_ahead = max(ahead // _ITEMS_A_TASK, 3 * threads)
    remaining = iter(items)
    # The first go singly, so that even a handful of items is spread over the threads.
    singly = batched(islice(remaining, _ITEMS_A_TASK * threads), 1)
    started: deque[Future[list[R]]] = deque()
    executor = _kept_pool(pool, threads, os.getpid()) if pool else ThreadPoolExecutor(threads)
    try:
        for task in chain(singly, batched(remaining, _ITEMS_A_TASK)):
            started.append(executor.submit(list, map(work, task)))
            if len(started) > tasks_ahead:
                yield from started.popleft().result()
        while started:
            yield from started.popleft().result()
    finally:
        for future in started:
            future.cancel()
        if not pool:
            executor.shutdown()


@cache
def _kept_pool(name: str, threads: int, process_id: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits none of the threads."""
    return ThreadPoolExecutor(threads, f"boxwright-{name}")


def with_results(
    items: Iterable[T], process: Callable[[Iterator[T]], Iterable[R]]
) -> Iterator[tuple[T, R]]:
    """Each item with its result from `process`, which may read ahead.

    `itertools.tee` would keep up to 57 items alive that both sides have passed.
    """
    waiting: deque[T] = deque()

    def noted() -> Iterator[T]:
        for item in items:
            waiting.append(item)
            yield item

    return ((waiting.popleft(), result) for result in process(noted()))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, the last perhaps shorter (`itertools.batched` needs Python 3.12)."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
