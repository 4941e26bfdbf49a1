"""One actor owns one match at a time. It only coordinates, so it takes no CPU from the tasks."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hmstudy.cluster.tasks import TASKS_PER_CPU, RayWorkers, cluster_cpus, restore_home

if TYPE_CHECKING:
    from hmstudy.study.job import Job
    from hmstudy.study.schedule import Schedule

FIRST_ACTORS = 4
"""So many start at once, and beside the driver: an actor's tasks die with it, so it is best on the safest node."""
REVIEW_SECONDS = 0.5
IDLE_REVIEWS = 4
"""CPUs that are free at so many reviews running are idle, and not merely between tasks."""


def prepare() -> None:
    restore_home()
    import_module("hmstudy.study.job")


def prepare_worker(compares: bool) -> None:
    prepare()
    if compares:
        import_module("hmstudy.study.warming").warm_up()


class MatchActor:
    def __init__(self) -> None:
        prepare()
        self._in_flight = 1

    def allow(self, in_flight: int) -> None:
        self._in_flight = in_flight

    def run(self, job: bytes, in_flight: int) -> Iterator[bytes]:
        """Run a job in a thread, and yield its events, pickled, as it tells them."""
        self._in_flight = in_flight
        workers, events = RayWorkers(lambda: self._in_flight), SimpleQueue[Any]()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(
                pickle.loads(job).run, events.put, workers, lambda: self._in_flight <= TASKS_PER_CPU
            )
            running.add_done_callback(lambda _: events.put(None))
            while event := events.get():
                yield pickle.dumps(event)
        running.result()


_actor: Any = ray.remote(MatchActor)
_prepare = ray.remote(prepare_worker)


class ActorPool:
    """Holds at most one actor for each CPU. Each costs its imports, so they are reused, and added only at need."""

    def __init__(self, schedule: "Schedule", cpus: int | None) -> None:
        self._schedule, self._most_cpus = schedule, cpus
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, Job]] = {}
        self._starting: list[Any] = []
        self._cpus = cpus or cluster_cpus()
        self._size = min(self._cpus, FIRST_ACTORS)
        self._allowed = 0
        self._free: deque[int] = deque(maxlen=IDLE_REVIEWS)
        self._reviewed = time.monotonic()

    def work(self) -> None:
        # Workers do their imports while the actors do theirs, not afterwards.
        warming = [_prepare.remote(self._schedule.compares) for _ in range(self._cpus)]
        try:
            self._start_jobs()
            while self._busy:
                for stream in ray.wait(list(self._busy), timeout=REVIEW_SECONDS)[0]:
                    self._receive(stream)
                if time.monotonic() > self._reviewed + REVIEW_SECONDS:
                    self._review()
                self._start_jobs()
        finally:
            for task in warming:
                ray.cancel(task)
            for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
                ray.kill(actor)

    def _start_jobs(self) -> None:
        started: list[Job] = []
        while len(self._busy) + len(started) < self._size and (job := self._schedule.next_job()):
            started.append(job)
        # Matches share out the tasks in flight. Rounding to a power of two keeps changes, and so messages, few.
        share = TASKS_PER_CPU * self._cpus // max(1, len(self._busy) + len(started))
        allowed = 1 << max(1, share - 1).bit_length()
        if allowed != self._allowed:
            self._allowed = allowed
            for actor, _ in self._busy.values():
                actor.allow.remote(allowed)
        for job in started:
            actor = self._idle.pop() if self._idle else self._new_actor()
            self._busy[actor.run.remote(cloudpickle.dumps(job), allowed)] = actor, job

    def _new_actor(self) -> Any:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        place = here if len(self._busy) < FIRST_ACTORS else "SPREAD"
        # The second thread takes `allow` while `run` is under way.
        actor = _actor.options(num_cpus=0, max_concurrency=2, scheduling_strategy=place).remote()
        self._starting.append(actor.__ray_ready__.remote())
        return actor

    def _receive(self, stream: Any) -> None:
        actor, job = self._busy[stream]
        try:
            event = ray.get(next(stream))
        except StopIteration:
            del self._busy[stream]
            self._idle.append(actor)
            self._schedule.release(job)
        except RayError as error:
            del self._busy[stream]
            # Idle actors may have gone with the same node, and would each use up one of the match's attempts.
            for suspect in (actor, *self._idle):
                ray.kill(suspect)
            self._idle.clear()
            self._schedule.release(job, lost=str(error))
        else:
            self._schedule.handle(job, pickle.loads(event))

    def _review(self) -> None:
        """Follow a cluster that grows or shrinks, and take on more matches while all actors leave CPUs idle."""
        self._reviewed = time.monotonic()
        self._cpus = self._most_cpus or cluster_cpus()
        if self._starting:
            self._starting = ray.wait(self._starting, num_returns=len(self._starting), timeout=0)[1]
        elif len(self._busy) == self._size < self._cpus:
            self._free.append(int(ray.available_resources().get("CPU", 0)))
            if len(self._free) == IDLE_REVIEWS and (idle := min(self._free)):
                self._size = min(self._cpus, self._size + min(self._size, idle))
                self._free.clear()
