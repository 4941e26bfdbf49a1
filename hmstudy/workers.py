"""The way a wave maps work over shards: in this process here, as Ray tasks in `cluster`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from typing import Any, ParamSpec, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Workers(Protocol):
    """Large shared arguments belong in `function` (a `functools.partial`), which is sent once for all items."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of `items`."""

    def as_completed(
        self, function: Callable[[Item], Result], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[Result]:
        """Results as soon as each is ready, so that none waits unsaved behind a slow one."""


class InProcess:
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)

    def as_completed(
        self, function: Callable[[Item], Result], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[Result]:
        return map(function, items)


IN_PROCESS = InProcess()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


def one_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """BLAS rounds differently on more threads, and one seed must give the same numbers on any number of CPUs."""

    @wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _blas().limit(limits=1):
            return function(*args, **kwargs)

    return limited
