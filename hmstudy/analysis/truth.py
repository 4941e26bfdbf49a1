"""The scoring of a match against the noise-free simulator, which nothing else may see."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from hmstudy.emulators.field.errors import Errors
from hmstudy.examples.builtin import BuiltIn, builtin
from hmstudy.matching.history import History
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Problem, Target, numeric_columns
from hmstudy.problem.cells import stacked_cells
from hmstudy.seeds import Seed
from hmstudy.simulators.running import all_runs_of

PERFECT_POINTS = 4000
MOST_DRAWS = 30_000_000
BLOCK = 20_000
# A target further off than this leaves a weight under 4e-5.
NEGLIGIBLE = 4.5


@dataclass(frozen=True)
class Score:
    truth_kept: float | None = None
    perfect: float | None = None


@dataclass(frozen=True, eq=False)
class Reference:
    """Weighted points that say where the true input may be, and the size of an exact emulator's NROY space."""

    cube: Array
    weights: Array
    perfect: float


def _exact_implausibilities(
    targets: Mapping[str, Target], outputs: pd.DataFrame, noise_sd: Mapping[str, float]
) -> Array:
    columns = numeric_columns(outputs, list(targets))
    pairs = zip(targets.items(), columns, strict=True)
    return np.array([target.implausibility(values, noise_sd.get(name, 0) ** 2) for (name, target), values in pairs])


@lru_cache(maxsize=32)
def _reference(
    name: str, noise_sd: tuple[tuple[str, float], ...], targets: tuple[tuple[str, Target], ...], rule: Rule
) -> Reference:
    known = builtin(name)
    space, rng = known.problem.space, Seed(0).child("truth", name).rng()
    cubes, weights, perfect, drawn = [], [], 0, 0
    while perfect < PERFECT_POINTS and drawn < MOST_DRAWS:
        cube = space.uniform(BLOCK, rng)
        scores = _exact_implausibilities(dict(targets), true_outputs(known, space.from_cube(cube)), dict(noise_sd))
        matches = rule.combine(scores) < rule.cutoff
        near = matches if rule.nth > 1 else scores.max(axis=0) < NEGLIGIBLE
        cubes.append(cube[near])
        weights.append(np.ones(near.sum()) if rule.nth > 1 else np.exp(-0.5 * (scores[:, near] ** 2).sum(axis=0)))
        perfect, drawn = perfect + int(matches.sum()), drawn + BLOCK
    return Reference(np.vstack(cubes), np.concatenate(weights), perfect / drawn)


def true_outputs(known: BuiltIn, points: pd.DataFrame) -> pd.DataFrame:
    """Return a built-in problem's noise-free outputs at the points, or no columns if they are unknown."""
    return pd.DataFrame(known.truth(points) if known.truth else {}, index=points.index, copy=False)


def perfect_rows(problem: Problem, rows: pd.DataFrame, rule: Rule) -> Array:
    """Return a mask of the runs of a database that an exact emulator would keep. Failed runs are not kept."""
    scores = _exact_implausibilities(problem.numbers, rows, {}).reshape(-1, len(rows))
    if problem.fields:
        scores = np.vstack([scores, np.where(_in_best_region(problem, rows, rule.cutoff), 0, np.inf)])
    return rule.combine(np.nan_to_num(scores, nan=np.inf)) < rule.cutoff


def _in_best_region(problem: Problem, rows: pd.DataFrame, cutoff: float) -> Array:
    """Return a mask of the fewest runs that hold as much of the fields' posterior as `cutoff` sds would."""
    misfits = np.zeros(len(rows))
    for name, target in problem.fields.items():
        if (usable := problem.has_value(name, rows[name])).any():
            gaps = target.sampled(stacked_cells(rows[name][usable]).reshape(usable.sum(), -1)) - target.values
            misfits[usable] += np.sum(Errors(target).whiten(gaps.T) ** 2, axis=0)
        misfits[~usable] = 1e300
    most = np.quantile(misfits, 1 - 2 * ndtr(-cutoff), weights=softmax(-misfits / 2), method="inverted_cdf")
    return misfits <= min(most, 1e299)


def score(history: History, known: BuiltIn | None) -> Score:
    """Return the share of the truth kept after the last wave, and the perfect size under all the problem's targets."""
    problem = history.problem
    rule = history.settings.rule(problem.tests)
    if (rows := all_runs_of(problem)) is not None:
        perfect = perfect_rows(problem, rows, rule)
        cube = problem.space.to_cube(rows[perfect])
        reference = Reference(cube, np.ones(len(cube)), float(perfect.mean()))
    elif known is not None and known.truth is not None:
        reference = _reference(known.name, tuple(known.noise_sd.items()), tuple(problem.numbers.items()), rule)
    else:
        return Score()
    if not reference.weights.sum():
        return Score(None, reference.perfect)
    return Score(float(np.average(history.nroy.keeps(reference.cube), weights=reference.weights)), reference.perfect)
