"""The one driver of a wave: design, run, record, fit and rule out. The library, studies and Ray all call it."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

import numpy as np
import pandas as pd

from hmstudy.emulators.fitting import require_few_points
from hmstudy.errors import InputError
from hmstudy.matching.analysis import TooFewRunsError
from hmstudy.matching.history import Ensemble, History
from hmstudy.problem import MAX_RUNS, Problem, require_count
from hmstudy.problem.fields import MAX_FIELD_VALUES
from hmstudy.simulators.running import Record, all_runs_of, make_runs, mark_for_retry, outputs_in
from hmstudy.workers import IN_PROCESS, Workers

Analysed = TypeVar("Analysed")


def default_size(problem: Problem) -> int:
    """Return the points in a wave: the paper's twenty an input, within bounds that suit very few and very many."""
    dimension = problem.space.dimension
    return max(30, min(20 * dimension, 400), 10 * dimension)


def check_sizes(history: History, sizes: Sequence[int]) -> None:
    """Raise InputError, before any run is made, if further waves of these sizes would pass a limit."""
    for size in sizes:
        require_count("the number of runs", size)
        if (runs := size * history.settings.repeats) > MAX_RUNS:
            raise InputError(f"a wave of {runs:,} runs is past the limit of {MAX_RUNS:,}")
    history.settings.strategy.check_limits(history, sizes)
    require_room(history, sum(sizes) * history.settings.repeats)


def require_room(history: History, more_runs: int) -> None:
    """Raise InputError if so many more runs would take the match's fields past a limit."""
    if not (cells := sum(len(each.cells) for each in history.problem.fields.values())):
        return
    runs = more_runs + sum(len(wave.runs) for wave in history.waves)
    require_few_points(runs // history.settings.repeats)
    if runs * cells > MAX_FIELD_VALUES:
        raise InputError(f"{runs:,} runs of {cells:,} cells are past the limit of {MAX_FIELD_VALUES:,} numbers in all")


def design_wave(history: History, size: int, workers: Workers = IN_PROCESS, draw: int = 0) -> pd.DataFrame:
    """Return `size` points, each `repeats` times, numbered on from the finished waves. There may be fewer left."""
    seed = history.seed.child("design", history.next_wave, draw)
    points = history.settings.strategy.design(history, size, seed, workers)
    design = points.iloc[np.repeat(np.arange(len(points)), history.settings.repeats)].reset_index(drop=True)
    first = 1 + max((int(wave.runs["run"].max()) for wave in history.waves), default=0)
    design.insert(0, "run", np.arange(first, first + len(design)))
    return design


def run_design(history: History, design: pd.DataFrame, record: Record, workers: Workers, draw: int = 0) -> pd.DataFrame:
    """Make the runs of a design that `history.unfinished` lacks, and return those and these together."""
    seed = history.seed.child("simulate", history.next_wave, *([draw] if draw else []))
    seen = {name for wave in history.waves for name in outputs_in(wave.runs, history.problem)}
    return make_runs(history.problem, design, seed, history.unfinished, record, workers, seen, history.fingerprint)


def make_wave(
    history: History, size: int, record: Record, workers: Workers, analyse: Callable[[History, Ensemble], Analysed]
) -> Analysed | None:
    """Make the next wave, carrying on from the runs that it has. Returns None if no input is left to try.

    Each run goes to `record` as it finishes. `analyse` is `analyse_wave`, with whatever the caller does around it.
    If too few runs work, the failed ones are marked to be made again, and TooFewRunsError is raised.
    """
    started = perf_counter()
    design = design_wave(history, size, workers)
    designed = perf_counter()
    if (runs := run_design(history, design, record, workers)).empty:
        return None
    seconds = {"design": designed - started, "simulate": perf_counter() - designed}
    points = len(design) // history.settings.repeats
    short = f"This wave took the last {points:,} point(s) that were left to run in NROY space, of {size:,} asked for."
    try:
        # A table gives the same failures however often it is asked.
        if all_runs_of(history.problem) is None:
            require_a_good_run(history, runs)
        return analyse(history, Ensemble(runs, (short,) * (0 < points < size), seconds))
    except TooFewRunsError:
        mark_for_retry(runs, record)
        raise


def require_a_good_run(history: History, runs: pd.DataFrame) -> None:
    """Raise TooFewRunsError if every run has failed. To make a wave of them would use that wave up."""
    if (runs["status"] == "failed").all():
        raise TooFewRunsError(
            f"all {len(runs):,} runs of wave {history.next_wave} failed. The first said: {runs['failure'].iloc[0]}"
        )
