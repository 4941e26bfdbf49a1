"""`Workers` whose every item is a Ray task.

Everything is pickled here and not by Ray, whose arrays arrive read-only: Numba would compile each loop again for those.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from textwrap import shorten
from time import perf_counter
from typing import Any
from uuid import uuid4

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from hmstudy.errors import HmstudyError
from hmstudy.workers import MOST_TRIES, Item, Lost, Result, note_waiting, work_clock

USERS_HOME = "HMSTUDY_USERS_HOME"
EMBEDDED = "hmstudy-embedded"
"""The label of an embedded Ray's one node, which no other will ever join."""
TASKS_PER_CPU = 2
FURTHER_AHEAD = 4
"""Simulator runs are all needed, so more of them are queued: enough to fill the CPUs while other branches fit."""
LARGEST_INLINE = 50_000
FUNCTIONS_KEPT = 4

_functions: dict[str, Callable[[Any], Any]] = {}


def restore_home() -> None:
    """Give a worker the user's home folder back, in place of the private one that an embedded Ray gave it."""
    if home := os.environ.pop(USERS_HOME, None):
        os.environ["HOME"] = home


def shard(token: str, function: Any, item: bytes) -> bytes:
    """Call a function on an item, and return the result with the seconds that it took.

    The function is unpickled once in each worker, so that emulators are factorised only once.
    """
    restore_home()
    _functions[token] = _functions.pop(token) if token in _functions else pickle.loads(function)
    if len(_functions) > FUNCTIONS_KEPT:
        del _functions[next(iter(_functions))]
    started = perf_counter()
    return bytes(cloudpickle.dumps((_functions[token](pickle.loads(item)), perf_counter() - started)))


def _listed(function: Callable[[Item], Iterator[Result]], item: Item) -> list[Result]:
    return list(function(item))


# Tries are counted here. Ray's own count leaves out tasks that it kills for want of memory, and retries those for ever.
_shard = ray.remote(max_retries=0)(shard)


def cluster_cpus() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


class RayWorkers:
    """Workers whose every item is a Ray task. `in_flight` says how many may be waiting or running at once."""

    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._in_flight = in_flight

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with closing(_Tasks(function, items, cpus=1)) as tasks:
            while started := tasks.top_up(self._in_flight()):
                result = tasks.result(started[0])
                for _ in range(MOST_TRIES - 1):
                    result = tasks.result(tasks.start(result.item)) if isinstance(result, Lost) else result
                if isinstance(result, Lost):
                    raise HmstudyError(f"a task's process died each time that it was tried: {result.cause}")
                yield result

    def stream(
        self, function: Callable[[Item], Iterator[Result]], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[list[Result] | Lost]:
        """Each task's results arrive together at its end. An error is raised last, so that it costs no other task."""
        _check_room(cpus)
        failure = None
        with closing(_Tasks(partial(_listed, function), items, cpus)) as tasks:
            while started := tasks.top_up(int(FURTHER_AHEAD / min(cpus, 1) * self._in_flight())):
                # The time limit lets `top_up` use CPUs that other matches have left meanwhile.
                for task in ray.wait(started, timeout=1)[0]:
                    try:
                        results = tasks.result(task)
                    except Exception as error:
                        failure = failure or error
                    else:
                        yield results
        if failure:
            raise failure


class _Tasks:
    """One function over many items. Tasks that are left when it is closed are cancelled."""

    def __init__(self, function: Any, items: Iterable[Any], cpus: float) -> None:
        pickled = np.frombuffer(cloudpickle.dumps(function), np.uint8)
        self._function = uuid4().hex, ray.put(pickled) if len(pickled) > LARGEST_INLINE else pickled.tobytes()
        self._remote = _shard if cpus == 1 else _shard.options(num_cpus=cpus)
        self._waiting, self._started = iter(items), dict[Any, Any]()
        self._began, self._worked = work_clock(), 0.0

    def start(self, item: Any) -> Any:
        task = self._remote.remote(*self._function, cloudpickle.dumps(item))
        self._started[task] = item
        return task

    def top_up(self, most: int) -> list[Any]:
        """Start tasks until so many are in flight, and return those, oldest first."""
        for item in islice(self._waiting, max(0, most - len(self._started))):
            self.start(item)
        return list(self._started)

    def result(self, task: Any) -> Any:
        """Wait for a task, and return its result, or `Lost` if its process died."""
        try:
            result, seconds = pickle.loads(ray.get(task))
            self._worked += seconds
        except RayTaskError as error:
            del self._started[task]
            raise error.cause from error
        except RayError as error:
            result = Lost(self._started[task], f"{type(error).__name__}: {shorten(str(error), 300)}")
        del self._started[task]
        return result

    def close(self) -> None:
        # Time beyond what the tasks took went in waiting for CPUs, or for workers to start.
        note_waiting(max(work_clock() - self._began - self._worked, 0))
        for task in self._started:
            ray.cancel(task)


def _check_room(cpus: float) -> None:
    """If no node has room for a run, say that it waits for one. An embedded Ray cannot grow, so there it is refused."""
    if cpus <= 1:
        return
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if (largest := max(node["Resources"].get("CPU", 0) for node in nodes)) < cpus:
        need = f"each run asks for {cpus:g} CPUs, but the largest node has {largest:g}"
        if any(EMBEDDED in node["Labels"] for node in nodes):
            raise HmstudyError(need)
        # Ray relays what an actor prints to the driver.
        print(f"Waiting for a larger node to join the cluster: {need}.", file=sys.stderr, flush=True)


def driver_workers(cpus: int | None) -> RayWorkers:
    """Return workers for work that is shared out from this process, and not by an actor."""
    in_flight = TASKS_PER_CPU * (cpus or cluster_cpus())
    return RayWorkers(lambda: in_flight)
