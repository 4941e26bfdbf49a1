"""The paper's stepwise mean with its noise-variable stop (appendix D)."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.forward import Forward
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.training import Training
from hmstudy.errors import InputError

NOISE_DRAWS = 10
RUNS_PER_TERM = 10
MAX_POOL_CELLS = 200_000_000


def check_pool_size(degree: int, dimension: int, runs: int) -> None:
    """Raise InputError if the candidate terms at all the runs would not fit in memory."""
    if comb(dimension + degree, degree) * runs > MAX_POOL_CELLS:
        raise InputError(f"degree {degree} gives too many terms for {dimension} inputs and {runs} runs; lower it")


def stepwise_basis(training: Training, degree: int, rng: np.random.Generator) -> Basis:
    """Choose terms by adding the best until a column of noise beats it, keeping the best fit over draws of noise.

    Every draw follows the same path and only stops elsewhere, so one pass serves all, and the best is the last to stop.
    """
    dimension, runs = training.points.shape
    check_pool_size(degree, dimension, runs)
    pool = [term for order in range(1, degree + 1) for term in combinations_with_replacement(range(dimension), order)]
    start = Posterior(training, Basis(), Kernel.uncorrelated(dimension))
    noise = rng.standard_normal((NOISE_DRAWS, runs))
    search = Forward(start, np.vstack([Basis(tuple(pool))(training.points), noise]).T)
    terms, running = list(start.basis.terms), np.ones(NOISE_DRAWS, bool)
    while len(terms) <= runs // RUNS_PER_TERM and search.squares > 1e-14 * start.squares:
        gains = search.gains()
        best = int(np.argmax(gains[: len(pool)]))
        running &= gains[len(pool) :] < gains[best]
        if not running.any():
            break
        search.add(best)
        terms.append(pool[best])
    return Basis(tuple(terms))
