"""Kinks and changes of regime, as derived inputs that the mean and the kernel use like any other.

Arrays of points have a column for each point.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.problem import Array

# Beyond this u, a step has all but levelled off.
SLOPE = 1.5


def ridge(u: Array, step: bool) -> Array:
    return np.tanh(u) if step else np.abs(u)


@dataclass(frozen=True, eq=False)
class Ridges:
    """Derived inputs, each tanh(u) for a step or |u| for a kink, where the polynomial u(x) is zero on the border."""

    factors: Array = field(default_factory=lambda: Basis().factors)
    """The terms of the polynomials u, in the form of `Basis.factors`."""
    weights: Array = field(default_factory=lambda: np.empty((0, 1)))
    """The coefficients of the polynomials u, with a row for each ridge and a column for each term."""
    steps: Array = field(default_factory=lambda: np.empty(0, bool))
    margins: Array = field(default_factory=lambda: np.empty(0))
    """For each ridge, the size of |u| below which the runs do not tell which side of a step a point is on."""

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def basis(self) -> Basis:
        return Basis.from_factors(self.factors)

    def over(self, more: Basis) -> "Ridges":
        """Return the same ridges over a basis that also has the terms of `more`, with weights of zero."""
        basis = Basis(tuple(dict.fromkeys(self.basis.terms + more.terms)))
        return Ridges(basis.factors, np.pad(self.weights, ((0, 0), (0, len(basis) - len(self.basis)))), self.steps)

    def compact(self) -> "Ridges":
        """Return the same ridges without the terms that none of them uses. The intercept stays."""
        used = (self.weights != 0).any(axis=0)
        used[0] = True
        return Ridges(self.factors[used], self.weights[:, used], self.steps)

    def plus(self, weights: Array, step: bool) -> "Ridges":
        """Return these ridges and one more, whose polynomial has the given weights."""
        return replace(self, weights=np.vstack([self.weights, weights]), steps=np.append(self.steps, step))

    def labels(self) -> list[str]:
        return [f"{'step' if step else 'kink'}{number}" for number, step in enumerate(self.steps, 1)]

    def arguments(self, points: Array) -> Array:
        """Return u at each point, with a row for each ridge."""
        return self.weights @ self.basis(points)

    def with_margins(self, points: Array) -> "Ridges":
        """Return the ridges with a margin for each step that the runs at `points` do not place exactly.

        Runs on a step's slope place it. Without them, it could lie anywhere between the runs on either side.
        """
        distances, parameters = np.sort(np.abs(self.arguments(points)), axis=1), np.count_nonzero(self.weights, axis=1)
        nearest = distances[np.arange(len(self)), np.minimum(parameters, points.shape[1] - 1)]
        return replace(self, margins=np.where(self.steps & (nearest > SLOPE), nearest, 0))

    def unsure(self, points: Array) -> Array:
        """Return whether each point is within each ridge's margin, a row for each ridge, or no rows if none has one."""
        if not self.margins.any():
            return np.empty((0, points.shape[1]), bool)
        return np.abs(self.arguments(points)) < self.margins[:, None]

    def extend(self, points: Array) -> Array:
        """Return the points' coordinates with the ridges' values below them, and a column for each point."""
        if not len(self):
            return points
        return np.vstack([points, *map(ridge, self.arguments(points), self.steps)])
