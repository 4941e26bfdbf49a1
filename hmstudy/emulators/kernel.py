"""Correlation between points: equation 11 of Salter and Williamson (2016), and two rougher relatives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from hmstudy.emulators.compiled import gaussian_in_place, matern_in_place
from hmstudy.problem import Array

Family = Literal["gaussian", "matern52", "matern32"]

# A Matern correlation is polynomial(s) exp(-s) with s^2 = stretch r^2; the stretch gives all families one curvature.
_STRETCH = {"gaussian": 1.0, "matern52": 6.0, "matern32": 2.0}
_POLYNOMIAL = {"matern52": (1.0, 1.0, 1 / 3), "matern32": (1.0, 1.0, 0.0)}
_SLOPE_POLYNOMIAL = {"matern52": (1.0, 1.0, 0.0), "matern32": (1.0, 0.0, 0.0)}


@dataclass(frozen=True, eq=False)
class Kernel:
    """C(x, x') = nugget [x = x'] + (1 - nugget) k(r^2), with r^2 = sum((x - x')^2 / lengths).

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
    def axes(self) -> Array:
        return np.flatnonzero(np.isfinite(self.lengths))

    def lift(self, points: Array, dtype: type = np.float64) -> Array:
        """Columns (x, 1, |x|^2) of scaled points: against `centres`, one matrix product gives squared distances."""
        lifted = np.empty((len(self.axes) + 2, points.shape[1]), dtype)
        scaled = lifted[:-2]
        used = points if len(self.axes) == len(points) else points[self.axes]
        np.multiply(used, np.sqrt(_STRETCH[self.family] / self.lengths[self.axes])[:, None], out=scaled)
        lifted[-2] = 1
        np.einsum("ij,ij->j", scaled, scaled, out=lifted[-1])
        return lifted

    def centres(self, points: Array) -> Array:
        """Rows (-2x, |x|^2, 1) of scaled points."""
        lifted = self.lift(points)
        return np.ascontiguousarray(np.vstack([-2 * lifted[:-2], lifted[-1], lifted[-2]]).T)

    def between(self, centres: Array, lifted: Array, out: Array | None = None) -> Array:
        """k, with a row for each centre."""
        return self._from_squares(np.matmul(centres, lifted, out=out), _POLYNOMIAL)

    def matrix(self, rows: Array, columns: Array) -> Array:
        return self.between(self.centres(rows), self.lift(columns))

    def slopes(self, points: Array) -> Array:
        """-dk/d(r^2) for every pair of points."""
        return self._from_squares(self.centres(points) @ self.lift(points), _SLOPE_POLYNOMIAL)

    def _from_squares(self, squares: Array, polynomials: dict[str, tuple[float, float, float]]) -> Array:
        if self.family == "gaussian":
            gaussian_in_place(squares.reshape(-1))
        else:
            matern_in_place(squares.reshape(-1), np.array(polynomials[self.family], squares.dtype))
        return squares

    def frequencies(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from k's spectral density, a row each: Gaussian, or Student's t for a Matern."""
        normal = rng.standard_normal((count, len(self.lengths))) * np.sqrt(_STRETCH[self.family] / self.lengths)
        if self.family == "gaussian":
            return normal * np.sqrt(2)
        return normal / np.sqrt(rng.chisquare(5 if self.family == "matern52" else 3, (count, 1)))
