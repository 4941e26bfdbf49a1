"""The adaptive strategy's design: runs that cover NROY space evenly, along the inputs that matter.

Runs at the largest variance were tried and taught less. They go to the corners and the roughest places, which are
little of the volume, and they make a poor check of the last emulator.
"""

import numpy as np

from hmstudy.emulators.fitting import fit
from hmstudy.emulators.request import Request
from hmstudy.matching.history import History
from hmstudy.matching.space_filling import cluster_centres
from hmstudy.problem import Array

FEWEST_FAILURES = 3
LEAST_RELEVANCE = 0.3


def _relevance(history: History) -> Array:
    """How fast what is left to learn varies along each input, for the output that depends on it most."""
    dimension = history.problem.space.dimension
    rates = np.array([emulator.kernel.lengths[:dimension] ** -0.5 for emulator in history.emulators.values()])
    return LEAST_RELEVANCE + (rates / (rates.max(axis=1, keepdims=True) + 1e-300)).max(axis=0)


def _chance_of_success(history: History, cube: Array) -> Array:
    """Failure rules nothing out, but runs sent where others failed would teach nothing."""
    runs, space = history.runs, history.problem.space
    failed = runs[list(history.emulators)].isna().all(axis=1).to_numpy(float)
    if failed.sum() < FEWEST_FAILURES:
        return np.ones(len(cube))
    where = space.to_cube(runs)
    request = Request(space=space, output="failed", kind="adaptive", cube=where, outputs=failed, seed=history.seed)
    return np.clip(1 - fit(request).mean(cube), 0.01, 1)


def informative_rows(history: History, candidates: Array, count: int) -> Array:
    """Of uniform `candidates`, those nearest the centres of `count` clusters."""
    weights, rng = np.ones(len(candidates)), history.seed.child("clusters", history.next_wave).rng()
    if history.emulators:
        candidates, weights = candidates * _relevance(history), _chance_of_success(history, candidates) ** 2
    return cluster_centres(candidates, weights, count, rng)
