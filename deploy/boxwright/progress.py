"""Messages and progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 10.0


def say(message: str) -> None:
    """Tell the user something. Standard output is kept for results."""
    print(message, file=sys.stderr, flush=True)


def counted(number: int, one: str, many: str = "") -> str:
    """Such as "1 box" or "1,200 boxes"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def first_few(names: Sequence[str], count: int = 5) -> str:
    """A list short enough for a sentence."""
    more = len(names) - count
    return ", ".join(names[:count]) + f" and {more:,} more" * (more > 0)


@contextmanager
def progress(
    title: str, total: float | None, *, shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work done, out of `total` if that is known."""
    if not shown:
        yield lambda amount: None
        return
    if not sys.stderr.isatty():
        yield _plain_lines(title, total)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda amount: bar.advance(task, amount)


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Iterate over `items`, showing progress."""
    with progress(title, total) as advance:
        for item in items:
            yield item
            advance(1)


def _plain_lines(title: str, total: float | None) -> Callable[[float], None]:
    start = last_line = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_line
        done += amount
        now = time.monotonic()
        if now - last_line < SECONDS_BETWEEN_LINES or not done:
            return
        last_line = now
        if total:
            left = timedelta(seconds=round((now - start) * max(total - done, 0) / done))
            say(f"{title}: {done / total:.0%}, {left} left")
        else:
            say(f"{title}: {done:,.0f} done")

    return advance
