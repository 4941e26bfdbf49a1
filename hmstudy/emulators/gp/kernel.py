"""Correlation functions: equation 11 of Salter and Williamson (2016), and two rougher Matern functions.

Arrays of points have a column for each point.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmstudy.emulators.gp.compiled.loops import correlate_in_place
from hmstudy.problem import Array
from hmstudy.problem.outputs import Family

# A Matern correlation is polynomial(s) exp(-s) with s^2 = stretch r^2; the stretch gives all families one curvature.
_STRETCH = {"gaussian": 1.0, "matern52": 6.0, "matern32": 2.0}
_POLYNOMIAL = {"gaussian": (), "matern52": (1.0, 1.0, 1 / 3), "matern32": (1.0, 1.0, 0.0)}
_SLOPE_POLYNOMIAL = {"gaussian": (), "matern52": (1.0, 1.0, 0.0), "matern32": (1.0, 0.0, 0.0)}
LONGEST, SHORTEST = 1e7, 2e-3
LEAST_NUGGET_ODDS, MOST_NUGGET_ODDS = 1e-10, 1e3
# The weight of an exponential prior on length^-1/2, which keeps an input out until the runs speak for it.
SPARSITY = 1.0


@dataclass(frozen=True, eq=False)
class Kernel:
    """The correlation C(x, x') = nugget [x = x'] + (1 - nugget) k(r^2), with r^2 = sum((x - x')^2 / lengths).

    An infinite length leaves its input out. A nugget of 1 leaves no correlated term, which is regression.
    """

    lengths: Array
    nugget: float
    family: Family = "gaussian"

    @classmethod
    def uncorrelated(cls, dimension: int) -> "Kernel":
        return cls(np.full(dimension, np.inf), 1.0)

    @property
    def correlated(self) -> bool:
        return self.nugget < 1

    @cached_property
    def stretches(self) -> Array:
        return np.sqrt(_STRETCH[self.family] / self.lengths)

    @property
    def shape(self) -> Array:
        return np.array(_POLYNOMIAL[self.family], float)

    def lift(self, points: Array) -> Array:
        """Return a column (x, 1, |x|^2) for each stretched point x. `centres` times this gives squared distances."""
        scaled = points * self.stretches[:, None]
        return np.vstack([scaled, np.ones(points.shape[1]), np.einsum("ij,ij->j", scaled, scaled)])

    def centres(self, points: Array) -> Array:
        """Return a row (-2x, |x|^2, 1) for each stretched point x."""
        lifted = self.lift(points)
        return np.vstack([-2 * lifted[:-2], lifted[-1], lifted[-2]]).T

    def matrix(self, rows: Array, columns: Array, slopes: bool = False) -> Array:
        """Return the matrix of k between two sets of points or, with `slopes`, that of -dk/d(r^2)."""
        squares = self.centres(rows) @ self.lift(columns)
        shape = (_SLOPE_POLYNOMIAL if slopes else _POLYNOMIAL)[self.family]
        correlate_in_place(squares.reshape(-1), np.array(shape, float))
        return squares

    @property
    def parameters(self) -> Array:
        """The vector that the likelihood is maximised over: each log(1 / length), then the nugget's log odds."""
        return np.log(np.append(1 / np.minimum(self.lengths, LONGEST), self.nugget / (1 - self.nugget)))

    def with_parameters(self, parameters: Array) -> "Kernel":
        lengths = np.exp(-parameters[:-1])
        lengths[lengths > 0.99 * LONGEST] = np.inf
        return Kernel(lengths, float(1 / (1 + np.exp(-parameters[-1]))), self.family)

    @property
    def limits(self) -> tuple[Array, Array]:
        """The least and the most that each of the `parameters` may be."""
        ones = np.ones(len(self.lengths))
        return np.log(np.append(ones / LONGEST, LEAST_NUGGET_ODDS)), np.log(
            np.append(ones / SHORTEST, MOST_NUGGET_ODDS)
        )

    def log_prior(self) -> tuple[float, Array, Array]:
        """Return the log prior density of the `parameters`, up to a constant, with its gradient and its curvature."""
        costs = np.append(SPARSITY * np.minimum(self.lengths, LONGEST) ** -0.5, 0)
        return -SPARSITY * float(np.sum(self.lengths**-0.5)), -costs / 2, np.diag(costs / 4)

    def slopes(self, points: Array, alpha: Array, precision: Array) -> tuple[Array, Array]:
        """Return dK alpha and trace(P dK) for each parameter but the nugget, where K is `matrix` at the points.

        `precision` is the lower triangle of P, and is overwritten. The first result has a column for each parameter.
        """
        x, dimension = points.T * np.minimum(self.lengths, LONGEST) ** -0.5, len(points)
        slopes = self.matrix(points, points, slopes=True)
        np.fill_diagonal(slopes, 0)
        # dK/dparameter is -slopes * (x - x')^2; expanding the square leaves only matrix products.
        sums = slopes @ (np.column_stack([np.ones(len(x)), x, x * x]) * alpha[:, None])
        by_length = x * x * sums[:, :1] - 2 * x * sums[:, 1 : dimension + 1] + sums[:, dimension + 1 :]
        both = np.multiply(precision.T, slopes, out=precision.T)
        spread = (both.sum(axis=0) + both.sum(axis=1)) @ (x * x) - 2 * np.einsum("ij,ij->j", x, both @ x)
        return -by_length, -2 * spread
