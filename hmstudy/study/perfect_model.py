"""Perfect-model experiments, in which a run of the simulator itself, with errors added, is what was observed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hmstudy.emulators.field.errors import Errors
from hmstudy.errors import HmstudyError, InputError
from hmstudy.matching.history import History
from hmstudy.nroy.domains import at_points_of
from hmstudy.problem import Array, Field, Problem, Target
from hmstudy.simulators.database import Database
from hmstudy.simulators.running import Record, all_runs_of, make_runs
from hmstudy.workers import Workers

MOST_TRIES = 20


def require_drawable(problem: Problem) -> None:
    for name, target in problem.numbers.items():
        if not np.isfinite(target.high - target.low):
            raise InputError(f"no observation can be drawn for {name!r}, as its interval is open at one end")


def true_run(start: History, made: pd.DataFrame, record: Record, workers: Workers) -> pd.DataFrame:
    """Return one run that has every target, at a uniform input. It is made unless it is among those `made` before."""
    problem, seed = start.problem, start.seed.child("true input")
    if (rows := all_runs_of(problem)) is not None:
        rows = rows[_have_targets(problem, rows)]
        return rows.iloc[seed.rng().permutation(len(rows))[:1]]
    design = problem.space.from_cube(problem.space.uniform(MOST_TRIES, seed.rng())).assign(run=range(1, MOST_TRIES + 1))
    for tries in range(1, MOST_TRIES + 1):
        if tries not in made["run"].tolist():
            # One failure says nothing of the simulator, so its outputs count as seen.
            made = make_runs(
                problem,
                design[tries - 1 : tries],
                seed,
                made,
                record,
                workers,
                problem.outputs,
                origin=start.fingerprint.origin,
            )
        if len(run := made[(made["run"] == tries) & _have_targets(problem, made)]):
            return run
    raise HmstudyError(f"none of {MOST_TRIES} true inputs gave every target. The first said: {made['failure'].iloc[0]}")


def _have_targets(problem: Problem, runs: pd.DataFrame) -> Array:
    return np.all([problem.has_value(name, runs[name]) for name in problem.targets], axis=0)


def observing(start: History, run: pd.DataFrame) -> Problem:
    """Return the problem with that run, plus a draw of each target's errors, as its observations.

    A database loses the run, and any others at its inputs.
    """
    problem, targets = start.problem, {}
    for name, target in problem.targets.items():
        rng, value = start.seed.child("observation", name).rng(), run[name].iloc[0]
        targets[name] = _field(target, value, rng) if isinstance(target, Field) else _number(target, float(value), rng)
    if (rows := all_runs_of(problem)) is not None:
        problem = replace(problem, simulator=Database(rows[~at_points_of(rows, run, problem.space)]))
    return replace(problem, targets=targets)


def _number(target: Target, value: float, rng: np.random.Generator) -> Target:
    width = target.high - target.low
    low = value + target.variance**0.5 * rng.standard_normal() - width * rng.random()
    return replace(target, value=low, upper=None if target.upper is None else low + width)


def _field(target: Field, array: Array, rng: np.random.Generator) -> Field:
    errors = Errors(target, (rng.random(), rng.random()))
    drawn = errors.root.times(rng.standard_normal((len(errors.merged(target.values[:, None])), 1)))
    drawn = drawn if errors.merging is None else (errors.merging > 0).T @ drawn
    observed = np.full(target.observed.shape, np.nan)
    observed.flat[target.seen] = target.sampled(array.reshape(1, -1))[0] + drawn[:, 0]
    return replace(target, observed=observed)
