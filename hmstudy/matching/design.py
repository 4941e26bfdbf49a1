"""Where the next wave's runs go."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.matching.history import History
from hmstudy.matching.informative import informative_rows
from hmstudy.matching.space_filling import (
    farthest_first,
    latin_hypercube,
    maximin_hypercube,
    nearest_rows,
    sobol_points,
)
from hmstudy.problem import MAX_RUNS, Array, require_count
from hmstudy.seeds import Seed
from hmstudy.simulators.database import Database
from hmstudy.workers import IN_PROCESS, Workers, one_thread

CANDIDATES_PER_RUN = 4
FEWEST_CANDIDATES = 600
SECOND_LOOKS = (3.0, 1.5)


def _whole_space(history: History, count: int, seed: Seed) -> Array:
    space, kind = history.problem.space, history.settings.design
    if kind == "random":
        return space.uniform(count, seed.rng())
    method = {"lhs": latin_hypercube, "sobol": sobol_points}.get(kind, maximin_hypercube)
    return method(count, space.dimension, seed.rng())


def _is_uniform(history: History) -> bool:
    design = history.settings.design
    return design != "maximin_nroy" and (design != "default" or history.settings.strategy != "adaptive")


@one_thread
def _choose(history: History, count: int, candidates: pd.DataFrame) -> pd.DataFrame:
    cube = history.problem.space.to_cube(candidates)
    if history.settings.design == "maximin_nroy":
        return candidates.iloc[farthest_first(cube, count)]
    return candidates.iloc[informative_rows(history, cube, count)]


def unused_rows(history: History, seed: Seed | int = 0, workers: Workers = IN_PROCESS) -> pd.DataFrame:
    """A database's points that are in NROY space and not yet run, in random order."""
    problem, inputs = history.problem, list(history.problem.inputs)
    rows = history.nroy.sample(len(problem.simulator.rows(problem)), seed, workers=workers)
    used = pd.MultiIndex.from_frame(history.runs[inputs].astype(float))
    return rows[~pd.MultiIndex.from_frame(rows.astype(float)).isin(used)].drop_duplicates()


def _second_look(history: History, wanted: int, seed: Seed, workers: Workers) -> pd.DataFrame:
    """An adaptive emulator can be overturned, so a space that is only just empty gets runs where it came nearest."""
    last, points = history.waves[-1], history.waves[-1].sample[list(history.problem.inputs)]
    for slack in SECOND_LOOKS if history.settings.strategy == "adaptive" else ():
        looser = replace(last.rule, cutoff=slack * last.rule.cutoff)
        nearer = history.until(last.number - 1).nroy_after(last.emulators, looser).sample(wanted, seed, workers=workers)
        if nearer.empty:
            break
        points = nearer
    return points


def _candidates(history: History, wanted: int, seed: Seed, workers: Workers) -> pd.DataFrame:
    """Uniform over NROY space, and drawn apart from the points that measure its size."""
    if isinstance(history.problem.simulator, Database):
        return unused_rows(history, seed, workers).head(wanted)
    if history.waves[-1].status == "empty":
        return _second_look(history, wanted, seed, workers)
    return history.nroy.sample(wanted, seed, workers=workers)


def _points(history: History, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
    problem = history.problem
    if not history.waves:
        (cube,) = workers.map(partial(_whole_space, history.for_sending(), count), [seed])
        if not isinstance(problem.simulator, Database):
            return problem.space.from_cube(cube)
        rows = problem.simulator.rows(problem)[list(problem.inputs)].drop_duplicates()
        return rows.iloc[nearest_rows(problem.space.to_cube(rows), cube)]
    if _is_uniform(history):
        return _candidates(history, count, seed, workers)
    candidates = _candidates(history, max(CANDIDATES_PER_RUN * count, FEWEST_CANDIDATES), seed, workers)
    candidates = candidates.drop_duplicates()
    if len(candidates) <= count:
        return candidates
    (chosen,) = workers.map(partial(_choose, history.for_sending(emulators=True), count), [candidates])
    return chosen


def design_wave(history: History, count: int, workers: Workers = IN_PROCESS, redraw: int = 0) -> pd.DataFrame:
    """`count` points, each `repeats` times, numbered on from the runs so far. Fewer if NROY space has no more."""
    require_count("the number of runs", count)
    repeats = history.settings.repeats
    if count * repeats > MAX_RUNS:
        raise InputError(f"a wave of {count * repeats:,} runs is past the limit of {MAX_RUNS:,}")
    points = _points(history, count, history.seed.child("design", history.next_wave, redraw), workers)
    design = points.iloc[np.repeat(np.arange(len(points)), repeats)].reset_index(drop=True)
    first = 1 + max((int(wave.runs["run"].max()) for wave in history.waves), default=0)
    design.insert(0, "run", np.arange(first, first + len(design)))
    return design
