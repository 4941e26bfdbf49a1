"""Forward selection of the terms of a mean."""

import numpy as np

from hmstudy.emulators.gp.posterior import Posterior, column_squares
from hmstudy.problem import Array

COLLINEAR = 1e-9


class Forward:
    """A greedy least-squares search, which tracks how far each candidate would lower the residual sum of squares."""

    def __init__(self, posterior: Posterior, candidates: Array) -> None:
        self._columns = posterior.whiten(candidates)
        self._floor = COLLINEAR * column_squares(self._columns)
        self._columns -= posterior.q @ (posterior.q.T @ self._columns)
        self._norms = column_squares(self._columns)
        self._products = posterior.residual @ self._columns
        self._directions = np.empty((0, len(candidates)))
        self._residual, self.squares = posterior.residual, posterior.squares

    def gains(self) -> Array:
        """Return how far adding each candidate would lower the sum of squares, or 0 if it cannot be added."""
        usable = self._norms > self._floor
        return np.where(usable, self._products**2 / np.where(usable, self._norms, 1), 0)

    def _direction(self, candidate: int) -> tuple[Array, float]:
        direction = self._columns[:, candidate]
        direction = direction - (self._directions @ direction) @ self._directions
        length = float(np.linalg.norm(direction))
        return direction / length, length

    def support(self, candidate: int) -> float:
        """Return about how many runs support a candidate, which is its score statistic with a sandwich variance."""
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
