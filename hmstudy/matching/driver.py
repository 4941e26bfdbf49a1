"""The one driver of a wave: design, run, record, fit and rule out. The library, studies and Ray all call it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.emulators.fitting import require_few_points
from hmstudy.errors import HmstudyError, InputError
from hmstudy.matching.analysis import TooFewRunsError
from hmstudy.matching.budget import Budget
from hmstudy.matching.history import Ensemble, History
from hmstudy.matching.shares import share_out
from hmstudy.problem import APPROXIMATION, MAX_RUNS, Problem, require_count
from hmstudy.problem.fields import MAX_FIELD_VALUES
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.simulators.running import Record, all_runs_of, make_runs, mark_for_retry, outputs_in
from hmstudy.simulators.runs import BAND, by_model, gathered, models_of, next_number
from hmstudy.workers import IN_PROCESS, Workers, work_clock

Analysed = TypeVar("Analysed")
NO_LIMITS = Budget()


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
    runs = more_runs + sum(len(wave.runs) for wave in history.every_wave)
    require_few_points(runs // history.settings.repeats)
    if runs * cells > MAX_FIELD_VALUES:
        raise InputError(f"{runs:,} runs of {cells:,} cells are past the limit of {MAX_FIELD_VALUES:,} numbers in all")


@stage("designing")
def design_wave(history: History, size: int, workers: Workers = IN_PROCESS, draw: int = 0) -> pd.DataFrame:
    """Return `size` points, each `repeats` times, numbered on from the finished waves. There may be fewer left.

    With approximations, `size` is a budget, and a column `approximation` says which model each run is for.
    """
    seed = history.seed.child("design", history.next_wave, draw)
    points = _points(history, *share_out(history, size), seed, workers)
    design = points.iloc[np.repeat(np.arange(len(points)), history.settings.repeats)].reset_index(drop=True)
    models, first = (
        models_of(design, history.problem),
        next_number(n for wave in history.every_wave for n in wave.every_run["run"]),
    )
    # A run's number shows its model, in case the column is lost on the way back.
    bands = pd.Index(["", *history.problem.approximations]).get_indexer(models)
    design.insert(0, "run", np.arange(first, first + len(design)) + BAND * bands)
    # A number that the wave has given to a run of another model cannot be used again.
    begun = pd.Series(models_of(history.unfinished, history.problem), history.unfinished["run"])
    taken = (design["run"].isin(begun.index) & (design["run"].map(begun) != models)).to_numpy()
    design.loc[taken, "run"] = (
        next_number([*design["run"], *begun.index]) + np.arange(taken.sum()) + BAND * bands[taken]
    )
    return design


def _points(history: History, dear: int, cheap: dict[str, int], seed: Seed, workers: Workers) -> pd.DataFrame:
    """Return the simulator's points, and then each approximation's, which include those."""
    choose = history.settings.strategy.design
    parts = [points := choose(history, dear, seed, workers)]
    for name, count in cheap.items() if len(points) else ():
        further = [choose(history, count - dear, seed.child(name), workers)] if count > dear else []
        parts.append(pd.concat([points, *further]).assign(**{APPROXIMATION: name}))
    return pd.concat(parts)


def by_each_model(
    problem: Problem, design: pd.DataFrame, begun: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield each model's name, approximations first, with its part of a design and of the runs that are `begun`."""
    for name in (*problem.approximations, ""):
        yield name, design[models_of(design, problem) == name], begun[models_of(begun, problem) == name]


def run_design(
    history: History, design: pd.DataFrame, record: Record, workers: Workers, draw: int = 0, deadline: float = math.inf
) -> pd.DataFrame:
    """Make the runs of a design that `history.unfinished` lacks, and return those and these together."""
    seed, problem, parts = (
        history.seed.child("simulate", history.next_wave, *([draw] if draw else [])),
        history.problem,
        [],
    )
    origin = history.fingerprint.origin
    for name, wanted, begun in by_each_model(problem, design, history.unfinished):
        if name:
            earlier = (runs := history.cheap_runs)[models_of(runs, problem) == name]
            seen, keep = outputs_in(earlier, problem), partial(_record_as, name, record)
            try:
                made = make_runs(problem.run_by(name), wanted, seed, begun, keep, workers, seen, None, deadline, origin)
            except HmstudyError as error:
                raise type(error)(f"the approximation {name!r}: {error}") from None
            parts.append(made.assign(**{APPROXIMATION: name}))
        else:
            seen = outputs_in(history.runs, problem)
            parts.append(
                make_runs(problem, wanted, seed, begun, record, workers, seen, history.fingerprint, deadline, origin)
            )
    return gathered(parts) if problem.approximations else parts[0]


def _record_as(approximation: str, record: Record, runs: pa.Table) -> None:
    rest = runs.select([name for name in runs.column_names if name != APPROXIMATION])
    record(rest.append_column(APPROXIMATION, pa.array([approximation] * len(runs), pa.large_string())))


def make_wave(
    history: History,
    size: int,
    record: Record,
    workers: Workers,
    analyse: Callable[[History, Ensemble], Analysed],
    budget: Budget = NO_LIMITS,
) -> Analysed | None:
    """Make the next wave, carrying on from the runs that it has. Returns None if no input is left to try.

    Each run goes to `record` as it finishes. `analyse` is `analyse_wave`, with whatever the caller does around it.
    If too few runs work, the failed ones are marked to be made again, and TooFewRunsError is raised.
    """
    started, deadline = work_clock(), perf_counter() + budget.seconds_left(history)
    size = budget.next_size(history, size)
    if budget.plain():
        check_sizes(history, [size])
    design = design_wave(history, size, workers)
    designed = work_clock()
    if (runs := run_design(history, design, record, workers, 0, deadline)).empty:
        return None
    seconds = {"design": designed - started, "simulate": work_clock() - designed}
    points, notes = len(by_model(design, history.problem)[0]) // history.settings.repeats, []
    if 0 < points < (asked := share_out(history, size)[0]):
        notes.append(
            f"This wave took the last {points:,} point(s) that its design had left to run, of {asked:,} asked for."
        )
    if perf_counter() > deadline and len(runs) < len(design):
        notes.append(f"The time ran out after {len(runs):,} of this wave's {len(design):,} runs.")
    try:
        # A table gives the same failures however often it is asked.
        if all_runs_of(history.problem) is None:
            require_a_good_run(history, runs)
        return analyse(history, Ensemble(runs, tuple(notes), seconds))
    except TooFewRunsError:
        mark_for_retry(runs, record)
        raise


def require_a_good_run(history: History, runs: pd.DataFrame) -> None:
    """Raise TooFewRunsError if every run has failed. To make a wave of them would use that wave up."""
    if len(runs := by_model(runs, history.problem)[0]) and (runs["status"] == "failed").all():
        raise TooFewRunsError(
            f"all {len(runs):,} runs of wave {history.next_wave} failed. The first said: {runs['failure'].iloc[0]}"
        )
