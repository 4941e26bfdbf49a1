"""Correlation functions: equation 11 of Salter and Williamson (2016), and two rougher Matern functions.

Arrays of points have a column for each point.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from hmstudy.emulators.gp.compiled.loops import correlate_in_place
from hmstudy.problem import Array

Family = Literal["gaussian", "matern52", "matern32"]

# A Matern correlation is polynomial(s) exp(-s) with s^2 = stretch r^2; the stretch gives all families one curvature.
_STRETCH = {"gaussian": 1.0, "matern52": 6.0, "matern32": 2.0}
_POLYNOMIAL = {"gaussian": (), "matern52": (1.0, 1.0, 1 / 3), "matern32": (1.0, 1.0, 0.0)}
_SLOPE_POLYNOMIAL = {"gaussian": (), "matern52": (1.0, 1.0, 0.0), "matern32": (1.0, 0.0, 0.0)}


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

    def frequencies(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` rows from k's spectral density, which is Gaussian or, for a Matern kernel, Student's t."""
        normal = rng.standard_normal((count, len(self.lengths))) * self.stretches
        if self.family == "gaussian":
            return normal * np.sqrt(2)
        return normal / np.sqrt(rng.chisquare(5 if self.family == "matern52" else 3, (count, 1)))
