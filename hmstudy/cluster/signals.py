"""Stopping cleanly on Ctrl-C and SIGTERM."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def in_main_thread() -> bool:
    """No other may set a handler."""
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
    """Unwinding, unlike dying, ends the processes that were started. A handler of the caller's own is left alone."""
    unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return _handling([signal.SIGTERM] if unhandled else [], lambda *_: sys.exit(TERMINATED))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put signals off until a short step is over. Ray, cut short in starting or stopping, leaves processes behind."""
    caught: list[int] = []
    with _handling([signal.SIGINT, signal.SIGTERM], lambda number, _: caught.append(number)):
        yield
    if caught:
        signal.raise_signal(caught[0])
