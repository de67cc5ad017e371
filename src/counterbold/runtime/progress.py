"""Progress with the time left, on standard error: a bar in a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

LOG_EVERY_SECONDS = 20
_UNSAID = ContextVar[list[str] | None]("unsaid", default=None)  # inside `quietly`
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """Print a message on standard error, except inside `quietly`."""
    unsaid = _UNSAID.get()
    if unsaid is None:
        console.print(message)
    else:
        unsaid.append(message)


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Silence the messages and the progress of some work. Yields the list of what goes unsaid."""
    unsaid: list[str] = []
    token = _UNSAID.set(unsaid)
    try:
        yield unsaid
    finally:
        _UNSAID.reset(token)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show progress towards `total`. Yields a function that takes the number of items just done."""
    live = (console.is_terminal or console.is_jupyter) and _UNSAID.get() is None
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not live,
        speed_estimate_period=600,
    )
    task = display.add_task(title, total=total, completed=done)
    logged_at = time.monotonic()

    def advance(count: int) -> None:
        nonlocal logged_at
        display.advance(task, count)
        state = display.tasks[0]
        is_line_due = time.monotonic() > logged_at + LOG_EVERY_SECONDS
        if not live and is_line_due and state.time_remaining:
            logged_at = time.monotonic()
            left = timedelta(seconds=state.time_remaining)
            say(f"{title}: {state.completed:.0f}/{total}, {left} left")

    display.start()
    try:
        yield advance
    finally:
        if live:  # a disabled display would print an empty line
            display.stop()
