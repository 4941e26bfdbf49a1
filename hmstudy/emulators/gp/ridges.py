"""Kinks and changes of regime, as derived inputs that the mean and the kernel use like any other."""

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
    """Functions of a polynomial u(x) whose zeros are the border: tanh(u) for a step, |u| for a kink."""

    factors: Array = field(default_factory=lambda: Basis().factors)
    """The terms that the borders use, as `Basis.factors`."""
    weights: Array = field(default_factory=lambda: np.empty((0, 1)))
    """A row for each ridge, a column for each term."""
    steps: Array = field(default_factory=lambda: np.empty(0, bool))
    margins: Array = field(default_factory=lambda: np.empty(0))
    """Within this much of u = 0, the runs do not tell which side of a step a point is on."""

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def basis(self) -> Basis:
        return Basis.from_factors(self.factors)

    def over(self, more: Basis) -> "Ridges":
        """The same ridges, with room for more terms."""
        basis = Basis(tuple(dict.fromkeys(self.basis.terms + more.terms)))
        return Ridges(basis.factors, np.pad(self.weights, ((0, 0), (0, len(basis) - len(self.basis)))), self.steps)

    def compact(self) -> "Ridges":
        used = (self.weights != 0).any(axis=0)
        used[0] = True
        return Ridges(self.factors[used], self.weights[:, used], self.steps)

    def plus(self, weights: Array, step: bool) -> "Ridges":
        return replace(self, weights=np.vstack([self.weights, weights]), steps=np.append(self.steps, step))

    def labels(self) -> list[str]:
        return [f"{'step' if step else 'kink'}{number}" for number, step in enumerate(self.steps, 1)]

    def arguments(self, points: Array) -> Array:
        """u, with a row for each ridge."""
        return self.weights @ self.basis(points)

    def with_margins(self, points: Array) -> "Ridges":
        """A step is placed by the runs on its slope. With none there, it is as free as the runs beside it leave it."""
        distances, parameters = np.sort(np.abs(self.arguments(points)), axis=1), np.count_nonzero(self.weights, axis=1)
        nearest = distances[np.arange(len(self)), np.minimum(parameters, points.shape[1] - 1)]
        return replace(self, margins=np.where(self.steps & (nearest > SLOPE), nearest, 0))

    def unsure(self, points: Array) -> Array:
        """Whether each point is within each ridge's margin, a row a ridge; no rows if none has one."""
        if not self.margins.any():
            return np.empty((0, points.shape[1]), bool)
        return np.abs(self.arguments(points)) < self.margins[:, None]

    def extend(self, points: Array) -> Array:
        """The points' coordinates, then the ridges' values, a column for each point."""
        if not len(self):
            return points
        return np.vstack([points, *map(ridge, self.arguments(points), self.steps)])
