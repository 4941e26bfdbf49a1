"""Learned coordinates, along which a product kernel measures distance. `points` has a column for each point."""

from dataclasses import dataclass, replace

import numpy as np

from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.problem import Array

DEGREE = 6
# Prior standard deviations of the Legendre coefficients, from degree 0 upwards.
WARP_SPREADS = np.array([0, 0, 0.25, 0.12, 0, 0, 0])
LINEAR_SPREADS = np.array([0, 1.0, 0, 0, 0, 0, 0])
SUM_SPREADS = np.array([0, 1.0, 0.5, 0.25, 0, 0, 0])
PRODUCT_SPREADS = np.array([1.0, 1.0, 1.0, 0.7, 0.5, 0.35, 0.25])


def polynomials(points: Array) -> Array:
    """Return the Legendre polynomials of each input, indexed [input, degree, point]."""
    terms = np.empty((len(points), DEGREE + 1, points.shape[1]))
    _legendre(np.require(points, float, ("C", "W")), terms)
    return terms


@jit
def _legendre(points: Array, terms: Array) -> None:
    for axis in range(len(points)):
        x, rows = points[axis], terms[axis]
        for i in range(len(x)):
            rows[0, i], rows[1, i] = 1, x[i]
        for degree in range(2, len(rows)):
            new, last, older, back = rows[degree], rows[degree - 1], rows[degree - 2], (degree - 1) / degree
            for i in range(len(x)):
                new[i] = (1 + back) * x[i] * last[i] - back * older[i]


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Functions of the inputs, each the sum or the product of one polynomial in each input.

    Most are inputs themselves, each gently warped. Any others combine inputs, so that an output which
    depends on one combination of many, such as a ratio, an angle or a distance, varies along one coordinate.
    """

    weights: Array
    """The polynomials' Legendre coefficients, indexed [coordinate, input, degree]."""
    spreads: Array
    """The prior standard deviation of each weight about zero. A weight whose spread is 0 is fixed."""
    multiplies: Array
    """Whether each coordinate is a product, and not a sum."""

    @classmethod
    def of_inputs(cls, dimension: int) -> "Coordinates":
        own = np.eye(dimension)[:, :, None]
        return cls(own * (np.arange(DEGREE + 1) == 1), own * WARP_SPREADS, np.zeros(dimension, bool))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "Coordinates":
        return Coordinates(self.weights[rows], self.spreads[rows], self.multiplies[rows])

    @property
    def combine(self) -> Array:
        """Whether each coordinate combines inputs, and is not one input warped."""
        return self.spreads[:, :, 1].sum(axis=1) > 0

    def plus(self, weights: Array, spreads: Array, multiplies: bool = False) -> "Coordinates":
        return Coordinates(
            np.concatenate([self.weights, weights[None]]),
            np.concatenate([self.spreads, spreads[None]]),
            np.append(self.multiplies, multiplies),
        )

    @property
    def free(self) -> Array:
        return self.spreads > 0

    def with_free(self, values: Array) -> "Coordinates":
        weights = self.weights.copy()
        weights[self.free] = values
        return replace(self, weights=weights)

    def __call__(self, points: Array) -> Array:
        """Return the coordinates, with a row for each."""
        terms = polynomials(points)
        values = self.weights.reshape(len(self), -1) @ terms.reshape(-1, points.shape[1])
        for number in np.flatnonzero(self.multiplies):
            values[number] = factors_of(self.weights[number], terms).prod(axis=0)
        return values

    def slopes(self, number: int, terms: Array) -> Array:
        """Return the derivatives of one coordinate by its free weights, with a row for each, given `polynomials`."""
        if self.multiplies[number]:
            terms = terms * products_of_others(factors_of(self.weights[number], terms))[:, None]
        return terms[self.spreads[number] > 0]


def factors_of(weights: Array, terms: Array) -> Array:
    """Return one coordinate's polynomials at the points, with a row for each input."""
    return np.einsum("id,idp->ip", weights, terms)


def products_of_others(factors: Array) -> Array:
    """Return, for each row, the product of all the other rows."""
    ones = np.ones((1, factors.shape[1]))
    before, after = (np.cumprod(np.vstack([ones, rows[:-1]]), axis=0) for rows in (factors, factors[::-1]))
    return before * after[::-1]
