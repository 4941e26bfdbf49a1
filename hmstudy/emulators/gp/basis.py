"""The polynomial terms of an emulator's mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, groupby

import numpy as np

from hmstudy.emulators.gp.compiled.loops import monomials
from hmstudy.problem import Array

Term = tuple[int, ...]
"""The axes that a term multiplies, in order: (0, 0, 2) is x0^2 x2, and () is the intercept."""


@dataclass(frozen=True)
class Basis:
    terms: tuple[Term, ...] = ((),)

    @classmethod
    def from_factors(cls, factors: Array) -> "Basis":
        return cls(tuple(tuple(axis for axis in row if axis >= 0) for row in factors.tolist()))

    @cached_property
    def factors(self) -> Array:
        """The terms as rows, padded with -1."""
        width = max(map(len, self.terms), default=0) + 1
        return np.array([term + (-1,) * (width - len(term)) for term in self.terms], np.int64).reshape(len(self), width)

    def __len__(self) -> int:
        return len(self.terms)

    def __call__(self, points: Array) -> Array:
        """h(x), with a row for each term and a column for each point."""
        values = np.empty((len(self.terms), points.shape[1]))
        monomials(np.require(points, float, ("C", "W")), self.factors, values)
        return values

    def derivative(self, points: Array, weights: Array, axis: int) -> Array:
        """Of weights . h(x), along one axis."""
        powers = np.array([term.count(axis) for term in self.terms])
        lowered = tuple(term[: term.index(axis)] + term[term.index(axis) + 1 :] for term in self.terms if axis in term)
        return (weights * powers)[powers > 0] @ Basis(lowered)(points)

    def independent(self, points: Array) -> "Basis":
        """Without the terms that those before them already span at these points, and with runs to spare."""
        values = self(points)[: max(points.shape[1] - 3, 1)].T
        sizes = np.abs(np.diagonal(np.linalg.qr(values, mode="r")))
        keep = sizes > 1e-6 * np.linalg.norm(values, axis=0)
        return self if keep.sum() == len(self) else Basis(tuple(compress(self.terms, keep)))

    def orders(self, dimension: int) -> Array:
        """The highest power of each axis."""
        return np.array([max(term.count(axis) for term in self.terms) for axis in range(dimension)])

    def labels(self, names: Sequence[str]) -> list[str]:
        """The terms other than the intercept, as text."""
        powers = ([(names[axis], len(list(run))) for axis, run in groupby(term)] for term in self.terms if term)
        return [" * ".join(name if power == 1 else f"{name}^{power}" for name, power in term) for term in powers]
