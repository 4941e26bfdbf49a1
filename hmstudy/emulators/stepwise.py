"""Forward selection of terms, and the paper's stepwise mean with its noise-variable stop (appendix D)."""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from hmstudy.emulators.basis import Basis
from hmstudy.emulators.kernel import Kernel
from hmstudy.emulators.posterior import Posterior, column_squares
from hmstudy.emulators.training import Training
from hmstudy.errors import InputError
from hmstudy.problem import Array

NOISE_DRAWS = 10
RUNS_PER_TERM = 10
MAX_POOL_CELLS = 200_000_000
COLLINEAR = 1e-9


class Forward:
    """Greedy least squares: how far each candidate column would lower the residual sum of squares."""

    def __init__(self, posterior: Posterior, candidates: Array) -> None:
        self._columns = posterior.whiten(candidates)
        self._floor = COLLINEAR * column_squares(self._columns)
        self._columns -= posterior.q @ (posterior.q.T @ self._columns)
        self._norms = column_squares(self._columns)
        self._products = posterior.residual @ self._columns
        self._directions = np.empty((0, len(candidates)))
        self._residual, self.squares = posterior.residual, posterior.squares

    def gains(self) -> Array:
        usable = self._norms > self._floor
        return np.where(usable, self._products**2 / np.where(usable, self._norms, 1), 0)

    def _direction(self, candidate: int) -> tuple[Array, float]:
        direction = self._columns[:, candidate]
        direction = direction - (self._directions @ direction) @ self._directions
        length = float(np.linalg.norm(direction))
        return direction / length, length

    def support(self, candidate: int) -> float:
        """About how many runs speak for a candidate: its score statistic with a sandwich variance."""
        votes = self._direction(candidate)[0] * self._residual
        return float(votes.sum() ** 2 / (votes @ votes + 1e-300))

    def discard(self, candidate: int) -> None:
        self._norms[candidate] = 0

    def add(self, candidate: int) -> None:
        direction, length = self._direction(candidate)
        overlaps, explained = direction @ self._columns, self._products[candidate] / length
        self._directions = np.vstack([self._directions, direction])
        self._residual = self._residual - explained * direction
        self._products -= explained * overlaps
        self._norms -= overlaps**2
        self.squares -= explained**2
        self.discard(candidate)


def stepwise_basis(training: Training, degree: int, rng: np.random.Generator) -> Basis:
    """Add the best term until a column of noise beats it, and keep the best fit of several draws of the noise.

    Every draw follows the same path and only stops elsewhere, so one pass serves all, and the best is the last to stop.
    """
    dimension, runs = training.points.shape
    if comb(dimension + degree, degree) * runs > MAX_POOL_CELLS:
        raise InputError(f"degree {degree} gives too many terms for {dimension} inputs and {runs} runs; lower it")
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
