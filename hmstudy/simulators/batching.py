"""How runs are shared among calls and tasks: all in one for a cheap function, and one each for a slow one."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil
from time import perf_counter

from hmstudy.simulators.protocol import Batch, Outcomes, Simulator
from hmstudy.workers import MOST_TRIES, Lost, Workers

QUICK_SECONDS = 0.1
SLOW_SECONDS = 2.0
FAILURES_TO_PAUSE = 30
SPLIT_INTO = 32

_known_slow: set[str] = set()
"""Timing a simulator keeps the other workers waiting, which only its first wave should pay for."""


@dataclass(frozen=True)
class _Pace:
    """What a task says last: the runs that it has left, and how many the next tasks should take."""

    rest: Batch
    size: int


_Task = Callable[[Simulator, Batch], Iterator[Outcomes | _Pace]]


def in_batches(simulator: Simulator, batch: Batch, workers: Workers) -> Iterator[list[Outcomes]]:
    """Make the runs, and yield outcomes as soon as they arrive. In this process, that is before the next call."""
    tasks, name = _Tasks(simulator, batch, workers), repr(simulator)
    if simulator.batch_size is not None:
        yield from tasks.run(_one_call, simulator.batch_size)
    elif simulator.takes_one_run(list(batch.inputs)) or name in _known_slow:
        yield from tasks.run(_while_quick, 1)
    else:
        yield from tasks.run(_in_growing_calls, len(batch), once=True)
        yield from tasks.run(_one_call, tasks.size)
    (_known_slow.add if tasks.size == 1 < len(batch) else _known_slow.discard)(name)


class _Tasks:
    def __init__(self, simulator: Simulator, batch: Batch, workers: Workers) -> None:
        self.size, self._simulator, self._workers = 1, simulator, workers
        self._waiting, self._deaths = deque([batch]), Counter[int]()

    def run(self, task: _Task, size: int, once: bool = False) -> Iterator[list[Outcomes]]:
        """Hand out the waiting runs, `size` to a task until one sets another pace, for one round or until done."""
        self.size = size
        while self._waiting:
            for news in self._workers.stream(partial(task, self._simulator), self._pieces(once), self._simulator.cpus):
                if outcomes := self._after_loss(news) if isinstance(news, Lost) else self._outcomes_among(news):
                    yield outcomes
            if once:
                return

    def _pieces(self, only_one: bool) -> Iterator[Batch]:
        while self._waiting:
            batch, size = self._waiting.popleft(), self.size
            if len(batch) > size:
                self._waiting.appendleft(batch[size:])
            yield batch[:size]
            if only_one:
                return

    def _outcomes_among(self, news: list[Outcomes | _Pace]) -> list[Outcomes]:
        if news and isinstance(pace := news[-1], _Pace):
            self.size = pace.size
            self._waiting.extendleft([pace.rest] if len(pace.rest) else [])
        return [each for each in news if isinstance(each, Outcomes)]

    def _after_loss(self, lost: Lost) -> list[Outcomes]:
        """Try the runs of a task that died again, in smaller parts. A run that keeps dying by itself has failed."""
        batch: Batch = lost.item
        self._deaths[int(batch.numbers[0])] += len(batch) == 1
        if self._deaths[int(batch.numbers[0])] == MOST_TRIES:
            return [
                Outcomes(batch, {}, f"its process died each of the {MOST_TRIES} times that it was tried: {lost.cause}")
            ]
        self._waiting.extend(batch.split(ceil(len(batch) / SPLIT_INTO)))
        return []


def _one_call(simulator: Simulator, batch: Batch) -> Iterator[Outcomes]:
    yield from simulator.run(batch)


def _timed_call(simulator: Simulator, batch: Batch, seconds: list[float]) -> Iterator[Outcomes]:
    """Make one call, and append its time to `seconds`. Time that the caller takes between outcomes is left out."""
    seconds.append(0.0)
    started = perf_counter()
    for outcomes in simulator.run(batch):
        seconds[-1] += perf_counter() - started
        yield outcomes
        started = perf_counter()


def _while_quick(simulator: Simulator, batch: Batch) -> Iterator[Outcomes | _Pace]:
    """Make one run after another for a moment. A task that turns out slow so holds few finished runs unsaved."""
    seconds: list[float] = []
    spent = 0.0
    while len(seconds) < len(batch) and spent < QUICK_SECONDS:
        yield from _timed_call(simulator, batch[len(seconds) : len(seconds) + 1], seconds)
        spent += seconds[-1]
    yield _Pace(batch[len(seconds) :], max(1, int(len(seconds) * QUICK_SECONDS / (spent + 1e-9))))


def _in_growing_calls(simulator: Simulator, batch: Batch) -> Iterator[Outcomes | _Pace]:
    """Make ever larger calls for as long as size costs next to nothing.

    A cheap simulator ends here, in one task and the same calls every time. A slow one leaves after a call or two.
    No call is much larger than all before it together, so quick runs cannot lead a call to take many slow ones.
    """
    simulator.takes_one_run(list(batch.inputs))  # This loads a function, which must not count as its time.
    seconds: list[float] = []
    size, done, any_worked = 1, 0, False
    while True:
        for outcomes in _timed_call(simulator, batch[done : done + size], seconds):
            any_worked = any_worked or not outcomes.error
            yield outcomes
        done += size
        # Much of one run's time may be the call's own, which larger calls share.
        worthwhile = max(QUICK_SECONDS, 1.5 * seconds[0])
        hopeless = done >= FAILURES_TO_PAUSE and not any_worked
        if done >= len(batch) or hopeless or seconds[-1] > min(worthwhile, SLOW_SECONDS):
            yield _Pace(batch[done:], max(1, int(size * worthwhile / max(seconds[-1], worthwhile))))
            return
        size *= 2
