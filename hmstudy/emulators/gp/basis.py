"""The polynomial terms of an emulator's mean. Arrays of points have a column for each point."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby

import numpy as np

from hmstudy.emulators.gp.compiled.loops import monomials
from hmstudy.problem import Array

Term = tuple[int, ...]
"""A monomial, as the sorted axes that it multiplies: (0, 0, 2) is x0^2 x2, and () is the intercept."""


@dataclass(frozen=True)
class Basis:
    """The monomials h(x) of which a polynomial is a weighted sum."""

    terms: tuple[Term, ...] = ((),)

    @classmethod
    def from_factors(cls, factors: Array) -> "Basis":
        return cls(tuple(tuple(axis for axis in row if axis >= 0) for row in factors.tolist()))

    @cached_property
    def factors(self) -> Array:
        """An array with a row of axes for each term, padded with -1."""
        width = max(map(len, self.terms), default=0) + 1
        return np.array([term + (-1,) * (width - len(term)) for term in self.terms], np.int64).reshape(len(self), width)

    def __len__(self) -> int:
        return len(self.terms)

    def __call__(self, points: Array) -> Array:
        """Return h(x), with a row for each term and a column for each point."""
        values = np.empty((len(self.terms), points.shape[1]))
        monomials(np.require(points, float, ("C", "W")), self.factors, values)
        return values

    def derivative(self, points: Array, weights: Array, axis: int) -> Array:
        """Return the derivative of the polynomial weights . h(x) along one axis, at each point."""
        powers = np.array([term.count(axis) for term in self.terms])
        lowered = tuple(term[: term.index(axis)] + term[term.index(axis) + 1 :] for term in self.terms if axis in term)
        return (weights * powers)[powers > 0] @ Basis(lowered)(points)

    def independent(self, points: Array) -> "Basis":
        """Return the basis without terms that earlier ones span at these points, cut short to leave runs to spare."""
        values = self(points)[: max(points.shape[1] - 3, 1)].T
        sizes = np.abs(np.diagonal(np.linalg.qr(values, mode="r")))
        keep = sizes > 1e-6 * np.linalg.norm(values, axis=0)
        return self if keep.sum() == len(self) else Basis(tuple(compress(self.terms, keep)))

    def orders(self, dimension: int) -> Array:
        """Return the highest power to which any term raises each axis."""
        return np.array([max(term.count(axis) for term in self.terms) for axis in range(dimension)])

    def labels(self, names: Sequence[str]) -> list[str]:
        """Return a label such as "a^2 * b" for each term other than the intercept."""
        powers = ([(names[axis], len(list(run))) for axis, run in groupby(term)] for term in self.terms if term)
        return [" * ".join(name if power == 1 else f"{name}^{power}" for name, power in term) for term in powers]
