"""How many runs go into one call: all of them for a cheap function, one for a slow one."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

from hmstudy.simulators.outcomes import Outcomes, Request, Simulator
from hmstudy.workers import Workers

QUICK_SECONDS = 0.1
SLOW_SECONDS = 2.0
FAILURES_TO_PAUSE = 30

_known_slow: set[str] = set()
"""Fingerprints. Timing a simulator keeps the other workers waiting, which only its first wave should pay for."""


def in_batches(simulator: Simulator, request: Request, workers: Workers) -> Iterator[Outcomes]:
    size, name = simulator.batch_size, simulator.fingerprint()
    if size is None and name not in _known_slow:
        [(first, size)] = workers.as_completed(partial(_feel_the_way, simulator), [request], simulator.cpus)
        yield first
        request = request[len(first.ids) :]
    batches = request.split(size or 1)
    for outcomes, seconds in (
        workers.as_completed(partial(_timed, simulator), batches, simulator.cpus) if batches else ()
    ):
        if name and len(outcomes.ids) == 1 and not outcomes.errors[0]:
            (_known_slow.add if seconds > QUICK_SECONDS else _known_slow.discard)(name)
        yield outcomes


def _timed(simulator: Simulator, request: Request) -> tuple[Outcomes, float]:
    simulator.prepare(request)
    start = perf_counter()
    return simulator.run(request), perf_counter() - start


def _feel_the_way(simulator: Simulator, request: Request) -> tuple[Outcomes, int]:
    """Run ever larger batches while size costs next to nothing. Returns those runs, and the size for the rest.

    A cheap simulator ends here, in one task and the same batches every time. A slow one leaves after a call or two.
    """
    parts: list[Outcomes] = []
    size, worthwhile = 1, QUICK_SECONDS
    while True:
        outcomes, seconds = _timed(simulator, request[:size])
        parts.append(outcomes)
        request, done = request[size:], Outcomes.join(parts)
        if size == 1:  # much of one run's time may be the call's own, which larger batches share
            worthwhile = max(QUICK_SECONDS, 1.5 * seconds)
        hopeless = len(done.ids) >= FAILURES_TO_PAUSE and all(done.errors)
        if not len(request) or hopeless or seconds > min(worthwhile, SLOW_SECONDS):
            return done, max(1, int(size * worthwhile / max(seconds, worthwhile)))
        size *= 16 if size > 1 and seconds < QUICK_SECONDS else 2
