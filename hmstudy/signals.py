"""Stopping cleanly on Ctrl-C and SIGTERM."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

STOPS = [signal.SIGINT, signal.SIGTERM]
INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def in_main_thread() -> bool:
    """Return whether this thread may set a signal's handler."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int, Any], object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers if in_main_thread()}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def unwinding_on_sigterm() -> AbstractContextManager[None]:
    """Turn SIGTERM into SystemExit, so that what was started is cleaned up. A caller's own handler is left alone."""
    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return _handling([signal.SIGTERM] if unhandled else [], lambda *_: sys.exit(TERMINATED))


@contextmanager
def never_swallowing_stops() -> Iterator[None]:
    """If a signal's handler raises inside the block, raise that again at its end, whoever caught it meanwhile.

    Otherwise a request to stop would be taken for the failure of whatever run it interrupted.
    """
    handlers: dict[signal.Signals, Any] = {number: signal.getsignal(number) for number in STOPS}
    raised: list[BaseException] = []

    def handle(number: Any, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as stop:
            raised.append(stop)
            raise

    with _handling([number for number in STOPS if callable(handlers[number])], handle):
        yield
    if raised:
        raise raised[0]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put signals off until a short step is over. Ray, cut short in starting or stopping, leaves processes behind."""
    caught: list[int] = []
    with _handling(STOPS, lambda number, _: caught.append(number)):
        yield
    if caught:
        signal.raise_signal(caught[0])
