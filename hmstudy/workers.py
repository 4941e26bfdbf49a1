"""The way a wave maps work over shards: in this process here, as Ray tasks in `cluster`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from time import perf_counter
from typing import Any, ParamSpec, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


MOST_TRIES = 4
"""How often a task is tried when its process keeps dying."""


@dataclass(frozen=True)
class Lost:
    """The process that worked on an item died, as when it ran out of memory or its node went away."""

    item: Any
    cause: str


class Workers(Protocol):
    """Large shared arguments belong in `function` (a `functools.partial`), which is sent once for all items."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the result for each item, in order."""

    def stream(
        self, function: Callable[[Item], Iterator[Result]], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[list[Result] | Lost]:
        """Yield what a generator function yields for each item, in any order, in groups as soon as they arrive."""


class InProcess:
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)

    def stream(
        self, function: Callable[[Item], Iterator[Result]], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[list[Result] | Lost]:
        return ([result] for item in items for result in function(item))

    def __repr__(self) -> str:
        return "<this process>"


IN_PROCESS = InProcess()


_waited = ContextVar("waited", default=0.0)


def work_clock() -> float:
    """Return a time in seconds that stands still while this thread waits for a worker to start or to be free."""
    return perf_counter() - _waited.get()


def note_waiting(seconds: float) -> None:
    _waited.set(_waited.get() + seconds)


def blocks(count: int, size: int) -> Iterator[slice]:
    """Cut `count` items into slices of at most `size`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


_limited = ContextVar("limited", default=False)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


def blas_on_one_thread() -> AbstractContextManager[Any]:
    return _blas().limit(limits=1)


def _on_one_thread(function: Callable[..., Result], args: Any, kwargs: Any) -> Result:
    if _limited.get():  # Setting the limit again would cost more than a small prediction does.
        return function(*args, **kwargs)
    token = _limited.set(True)
    try:
        with blas_on_one_thread():
            return function(*args, **kwargs)
    finally:
        _limited.reset(token)


def one_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """BLAS rounds differently on more threads, and one seed must give the same numbers on any number of CPUs."""

    @wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return _on_one_thread(function, args, kwargs)

    return limited
