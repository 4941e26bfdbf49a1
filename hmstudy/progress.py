"""One line that says what is going on, once that has taken a few seconds. It shows in a terminal or a notebook only."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from operator import length_hint
from time import monotonic
from typing import Any, TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int, int | None], None]
"""A function that is told what is being counted, how many are done, and how many there will be."""

DELAY_SECONDS, REDRAW_SECONDS, LOG_SECONDS = 2.0, 0.25, 30.0


@dataclass(eq=False)
class Stage:
    """A part of the work, with a count of its steps if it has any."""

    what: str
    total: int | None = None
    done: int = 0
    done_before: int = 0
    """The steps that were done when it began, which say nothing of its pace."""
    started: float = field(default_factory=monotonic)

    def __str__(self) -> str:
        if self.total is None:
            return self.what + f": {self.done:,}" * bool(self.done)
        return f"{self.what}: {self.done:,} of {self.total:,}"

    def seconds_left(self) -> float | None:
        if self.total is None or not self.done_before < self.done < self.total:
            return None
        return (monotonic() - self.started) * (self.total - self.done) / (self.done - self.done_before)


class _Line:
    """Draws the open stages from a thread of its own, so that the clock runs while a long step does."""

    def __init__(self, draw: Callable[[str], None], delay: float, pause: float) -> None:
        self._draw, self._ended, self._lock, self._drawn = draw, threading.Event(), threading.Lock(), False
        self._thread = threading.Thread(target=self._keep_drawing, args=[monotonic(), delay, pause], daemon=True)
        self._thread.start()

    def _keep_drawing(self, started: float, delay: float, pause: float) -> None:
        while not self._ended.wait(delay):
            stages, delay = list(_stages), pause
            left = next(filter(None, map(Stage.seconds_left, stages)), None)
            clock = _clock(monotonic() - started) + (f", about {_clock(left)} left" if left else "")
            with self._lock:
                self._draw(f"[{clock}] {'; '.join(map(str, stages))}")
                self._drawn = True

    def erase(self) -> None:
        with self._lock:
            if self._drawn:
                self._draw("")
            self._drawn = False

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
        self.erase()


_stages: list[Stage] = []
_lines: list[_Line] = []


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


def _in_terminal(text: str) -> None:
    sys.stderr.write(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 2]}{' ' * bool(text)}")
    sys.stderr.flush()


def _in_notebook() -> Callable[[str], None]:
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()
    calls = iter([handle.display])
    return lambda text: next(calls, handle.update)({"text/plain": text}, raw=True)


def _screen() -> Callable[[str], None] | None:
    """Return a function that draws the line where someone is watching, or None if nobody is."""
    if os.environ.get("HMSTUDY_PROGRESS") == "0":
        return None
    if "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _in_notebook()
    return _in_terminal if sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None


@contextmanager
def stage(what: str, total: int | None = None) -> Iterator[Stage]:
    """Show this stage for the length of a block or, as a decorator, of a call. Only the main thread's are shown."""
    opened = Stage(what, total)
    if threading.current_thread() is not threading.main_thread():
        yield opened
        return
    if not _stages and (draw := _screen()):
        _lines.append(_Line(draw, DELAY_SECONDS, REDRAW_SECONDS))
    _stages.append(opened)
    try:
        yield opened
    finally:
        _stages.remove(opened)
        if _lines and not _stages:
            _lines.pop().close()


def counted(what: str, items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
    """Yield the items as a stage, in which each counts as done when the next is asked for. One item is no stage."""
    total = length_hint(items) if total is None else total
    if total <= 1:
        yield from items
        return
    with stage(what, total) as opened:
        for item in items:
            yield item
            opened.done += 1


def erase() -> None:
    """Clear the line for a message. It comes back below that."""
    for line in _lines:
        line.erase()


@contextmanager
def tallies(log: Callable[[str], None] | None = None) -> Iterator[Progress]:
    """Yield a function that shows each thing that it is told of as a stage.

    Where nobody is watching, `log` is given the first count, and then the whole line now and then.
    """
    opened: dict[str, Stage] = {}

    def show(what: str, done: int, total: int | None) -> None:
        is_first = not opened
        if what not in opened:
            opened[what] = stack.enter_context(stage(what))
            opened[what].done_before = done
        opened[what].done, opened[what].total = done, total
        if log and is_first and not _lines:
            log(str(opened[what]))
            stack.callback(_Line(lambda text: log(text) if text else None, LOG_SECONDS, LOG_SECONDS).close)

    with ExitStack() as stack:
        yield show
