"""The display of progress, as bars on a terminal and as an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn, TimeRemainingColumn

from hmstudy.cli.console import console, say

LOG_SECONDS = 30


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function `show(what, done, total)` that reports the progress of each named task."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    tasks: dict[str, TaskID] = {}
    logged = time.monotonic() - LOG_SECONDS
    quiet = not console.is_terminal

    def show(what: str, done: int, total: int | None) -> None:
        nonlocal logged
        if what not in tasks:
            tasks[what] = bars.add_task(what, total=total, completed=done)
        bars.update(tasks[what], completed=done, total=total)
        if quiet and time.monotonic() >= logged + LOG_SECONDS:
            logged = time.monotonic()
            say("; ".join(_line(task.description, int(task.completed), task.total) for task in bars.tasks))

    with Progress(*columns, console=console, disable=quiet, redirect_stdout=False, refresh_per_second=4) as bars:
        yield show


def _line(what: str, done: int, total: float | None) -> str:
    return f"{what}: {done:,}" + (f" of {total:,.0f}" if total else "")
