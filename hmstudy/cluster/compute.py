"""Where work is done. Ray is neither imported nor started until there is work for it."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Self

from hmstudy.errors import InputError
from hmstudy.machine import allowed_cpus
from hmstudy.problem import require_count
from hmstudy.workers import IN_PROCESS, InProcess, Item, Result, Workers, blas_on_one_thread

if TYPE_CHECKING:
    from hmstudy.study.schedule import Schedule

SECONDS_BEFORE_RAY = 15.0


class Compute:
    """Gives workers, starting or joining Ray at need. With `cpus=0`, everything is done in this process."""

    def __init__(self, cpus: int | None = None, address: str | None = None) -> None:
        if cpus is not None:
            require_count("cpus", cpus, 0)
        if cpus == 0 and address:
            raise InputError("0 CPUs means working in this process, which cannot be combined with an address")
        self._cpus, self._address = cpus, address
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stack.close()

    @cached_property
    def workers(self) -> Workers:
        if self._cpus == 0:
            return IN_PROCESS
        from hmstudy.cluster.runtime import connected
        from hmstudy.cluster.tasks import driver_workers

        self._stack.enter_context(connected(self._cpus, self._address))
        return driver_workers(self._cpus)

    @property
    def at_need(self) -> Workers:
        """Workers for one stream of short items, which may be over before Ray would have started."""
        if self._address or self._cpus == 0:
            return self.workers
        return _ThreadsAtFirst(self, self._cpus or allowed_cpus())

    def work_through(self, schedule: "Schedule") -> None:
        if self.workers is IN_PROCESS:
            schedule.run_in_process()
        else:
            from hmstudy.cluster.actors import ActorPool

            ActorPool(schedule, self._cpus).work()


class _ThreadsAtFirst(InProcess):
    """Maps on threads, which suffice for screening as it seldom holds the GIL, and goes on to Ray if that lasts."""

    def __init__(self, compute: Compute, threads: int) -> None:
        self._compute, self._threads = compute, threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        waiting, started, deadline = iter(items), deque[Future[Result]](), time.monotonic() + SECONDS_BEFORE_RAY
        # Each thread's own limit on BLAS would otherwise lift the others' as it ended.
        with blas_on_one_thread(), ThreadPoolExecutor(self._threads) as pool:
            for item in waiting:
                started.append(pool.submit(function, item))
                if len(started) > self._threads:
                    yield started.popleft().result()
                if time.monotonic() > deadline:
                    break
            yield from (each.result() for each in started)
        for item in waiting:
            yield from self._compute.workers.map(function, chain([item], waiting))
