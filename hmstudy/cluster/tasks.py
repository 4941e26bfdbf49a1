"""`Workers` whose every item is a Ray task.

Everything is pickled here and not by Ray, whose arrays arrive read-only: Numba would compile each loop again for those.
"""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import uuid4

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from hmstudy.errors import HmstudyError
from hmstudy.workers import Item, Result

USERS_HOME = "HMSTUDY_USERS_HOME"
TASKS_PER_CPU = 2
FURTHER_AHEAD = 4
"""Simulator runs are all needed, so more of them are queued: enough to fill the CPUs while other branches fit."""
LARGEST_INLINE = 50_000
FUNCTIONS_KEPT = 4

_functions: dict[str, Callable[[Any], Any]] = {}


def restore_home() -> None:
    """The first thing a worker does. An embedded Ray gave it a private home, and users' code needs their own."""
    if home := os.environ.pop(USERS_HOME, None):
        os.environ["HOME"] = home


def shard(token: str, function: Any, item: bytes) -> bytes:
    """A function is unpickled once in each worker, so emulators are factorised once and not for each shard."""
    restore_home()
    _functions[token] = _functions.pop(token) if token in _functions else pickle.loads(function)
    if len(_functions) > FUNCTIONS_KEPT:
        del _functions[next(iter(_functions))]
    return bytes(cloudpickle.dumps(_functions[token](pickle.loads(item))))


_shard = ray.remote(shard)


def cluster_cpus() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


class RayWorkers:
    """`in_flight` says how many tasks may be waiting or running at once."""

    def __init__(self, in_flight: Callable[[], int]) -> None:
        self._in_flight = in_flight

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with self._tasks(function, items, cpus=1, ahead=1) as top_up:
            while tasks := top_up():
                result = _result(tasks[0])
                tasks.popleft()
                yield result

    def as_completed(
        self, function: Callable[[Item], Result], items: Iterable[Item], cpus: float = 1
    ) -> Iterator[Result]:
        """A task that fails for good is raised last, so that it costs none of the others."""
        _require_room(cpus)
        failure = None
        with self._tasks(function, items, cpus, FURTHER_AHEAD / min(cpus, 1)) as top_up:
            while tasks := top_up():
                # The time limit lets `top_up` use CPUs that other branches have left meanwhile.
                for task in ray.wait(list(tasks), timeout=1)[0]:
                    tasks.remove(task)
                    try:
                        result = _result(task)
                    except Exception as error:
                        failure = failure or error
                    else:
                        yield result
        if failure:
            raise failure

    @contextmanager
    def _tasks(
        self, function: Any, items: Iterable[Any], cpus: float, ahead: float
    ) -> Iterator[Callable[[], deque[Any]]]:
        """Gives a function that starts as many tasks as may be in flight. Those left at the end are cancelled."""
        pickled = np.frombuffer(cloudpickle.dumps(function), np.uint8)
        shared = ray.put(pickled) if len(pickled) > LARGEST_INLINE else pickled.tobytes()
        remote = _shard if cpus == 1 else _shard.options(num_cpus=cpus)
        token, waiting = uuid4().hex, iter(items)
        tasks: deque[Any] = deque()

        def top_up() -> deque[Any]:
            room = max(0, int(ahead * self._in_flight()) - len(tasks))
            tasks.extend(remote.remote(token, shared, cloudpickle.dumps(item)) for item in islice(waiting, room))
            return tasks

        try:
            yield top_up
        finally:
            for task in tasks:
                ray.cancel(task)


def _result(task: Any) -> Any:
    try:
        return pickle.loads(ray.get(task))
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise HmstudyError(f"a task's process died each time that it was tried: {error}") from None


def _require_room(cpus: float) -> None:
    """Ray would wait for ever. A cluster with no CPUs at all is taken to be about to grow."""
    if cpus > 1:
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if 0 < largest < cpus:
            raise HmstudyError(f"each run asks for {cpus:g} CPUs, but the largest node has {largest:g}")


def driver_workers(cpus: int | None) -> RayWorkers:
    """For work that the driver shards itself, with no branch to own."""
    in_flight = TASKS_PER_CPU * (cpus or cluster_cpus())
    return RayWorkers(lambda: in_flight)
