"""Where work is done. Ray is neither imported nor started until there is work for it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Self

from hmstudy.errors import InputError
from hmstudy.problem import require_count
from hmstudy.workers import IN_PROCESS, InProcess, Item, Result, Workers

if TYPE_CHECKING:
    from hmstudy.study.schedule import Schedule

RAY_START_SECONDS = 3.0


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
        return self.workers if self._address or self._cpus == 0 else _InProcessAtFirst(self)

    def work_through(self, schedule: "Schedule") -> None:
        if self.workers is IN_PROCESS:
            schedule.run_in_process()
        else:
            from hmstudy.cluster.actors import ActorPool

            ActorPool(schedule, self._cpus).work()


class _InProcessAtFirst(InProcess):
    def __init__(self, compute: Compute) -> None:
        self._compute = compute

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        waiting, deadline = iter(items), time.monotonic() + RAY_START_SECONDS
        for item in waiting:
            if time.monotonic() > deadline:
                yield from self._compute.workers.map(function, chain([item], waiting))
            else:
                yield function(item)
