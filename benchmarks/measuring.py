"""Clocks, memory and table rows."""

import tracemalloc
from collections.abc import Callable
from functools import cache
from time import perf_counter

import numpy as np

ENOUGH_SECONDS = 1.0


def seconds(work: Callable[[], object], most_repeats: int = 50) -> float:
    """The best of as many tries as fit in a second. Callers warm up first where a first call would differ."""
    times: list[float] = []
    while not times or (sum(times) < ENOUGH_SECONDS and len(times) < most_repeats):
        started = perf_counter()
        work()
        times.append(perf_counter() - started)
    return min(times)


def peak_megabytes(work: Callable[[], object]) -> float:
    """Working memory: what `work` allocates beyond what is held already."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


@cache
def multiplications_a_second() -> float:
    """Of BLAS's float64 matrix product."""
    matrix = np.random.default_rng(0).random((1500, 1500))
    return len(matrix) ** 3 / seconds(lambda: matrix @ matrix)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
