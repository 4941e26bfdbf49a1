"""Equations 3 to 5 of Salter and Williamson (2016). Regression is the case with no correlated term."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular

from hmstudy.emulators.basis import Basis
from hmstudy.emulators.kernel import Kernel
from hmstudy.emulators.training import Training
from hmstudy.problem import Array

CACHE_BYTES = 400_000
FOURIER_FEATURES = 256
ROUNDING = 1e-13


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def column_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->j", matrix, matrix)


class Posterior:
    """With A = L L' and L^-1 H = Q R. Arrays of points have a column for each."""

    def __init__(self, training: Training, basis: Basis, kernel: Kernel) -> None:
        self.training, self.kernel = training, kernel
        self.share = 1 - kernel.nugget
        nuggets = kernel.nugget * training.nugget_weights
        if kernel.correlated:
            self.centres = kernel.centres(training.points)
            a = kernel.between(self.centres, kernel.lift(training.points))
            a *= self.share
            np.fill_diagonal(a, self.share + nuggets)
            self.factor, failed = lapack.dpotrf(a.T, lower=True, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("the correlation matrix is not positive definite")
            diagonal = np.diagonal(self.factor)
        else:
            self.factor = diagonal = np.sqrt(nuggets)
        self.log_determinant = 2 * np.log(diagonal).sum() + training.replicates * np.log(kernel.nugget)
        self._fit_trend(basis)

    def _fit_trend(self, basis: Basis) -> None:
        training, self.basis = self.training, basis
        # Centred, so that a large offset costs no digits. The intercept is the first term.
        offset = training.values[0]
        whitened = self.whiten(np.vstack([basis(training.points), training.values - offset]).T)
        self.q, self.r = qr(whitened[:, :-1], mode="economic", check_finite=False)
        projection = self.q.T @ whitened[:, -1]
        self.beta = solve_triangular(self.r, projection, check_finite=False)
        self.beta[0] += offset
        self.residual = whitened[:, -1] - self.q @ projection
        self.alpha = self.whiten(self.residual[:, None], transposed=True)[:, 0]
        self.squares = float(self.residual @ self.residual) + training.replicate_scatter / self.kernel.nugget
        self.freedom = len(training) + training.replicates - len(basis)
        # An exact fit still has rounding error.
        self.scale = self.squares / max(self.freedom - 2, 1) + (ROUNDING * np.abs(training.values - offset).max()) ** 2

    def with_basis(self, basis: Basis) -> "Posterior":
        """The same factorisation under another mean."""
        if basis == self.basis:
            return self
        other = copy(self)
        for cached in ("inverse_r", "trend_weights", "_mean_and_trend_rows"):
            vars(other).pop(cached, None)
        other._fit_trend(basis)
        return other

    def with_kernel(self, kernel: Kernel) -> "Posterior | None":
        """None if rounding leaves the correlation matrix singular."""
        try:
            return Posterior(self.training, self.basis, kernel)
        except np.linalg.LinAlgError:
            return None

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        """L^-1 columns, or L'^-1 columns."""
        if not self.kernel.correlated:
            return columns / self.factor[:, None]
        return blas.dtrsm(1.0, self.factor, columns, lower=True, trans_a=transposed)

    @cached_property
    def inverse_factor(self) -> Array:
        return lapack.dtrtri(self.factor, lower=True)[0]

    @cached_property
    def inverse_r(self) -> Array:
        """R'^-1, which takes h(x) to coordinates in which the coefficients are independent."""
        return lapack.dtrtri(self.r)[0].T

    @cached_property
    def trend_weights(self) -> Array:
        """L'^-1 Q."""
        return self.whiten(self.q, transposed=True)

    def precision(self) -> Array:
        """The lower triangle of P = A^-1 - A^-1 H (H' A^-1 H)^-1 H' A^-1, with zeros above."""
        inverse = lapack.dlauum(self.inverse_factor, lower=True)[0]
        return blas.dsyrk(-1.0, self.trend_weights, beta=1.0, c=inverse, lower=True, overwrite_c=True)

    def restricted_likelihood(self) -> float:
        """On the log scale, with coefficients and variance integrated out, up to a constant."""
        trend = 2 * np.log(np.abs(np.diagonal(self.r))).sum()
        return float(-0.5 * (self.freedom * np.log(self.squares + 1e-300) + self.log_determinant + trend))

    def leave_one_out(self) -> tuple[Array, Array]:
        """The error (observed less predicted) and variance that refitting without each point would give."""
        inverse_diagonal = column_squares(self.inverse_factor) if self.kernel.correlated else self.factor**-2
        precision = np.maximum(inverse_diagonal - column_squares(self.trend_weights.T), 1e-12 * inverse_diagonal)
        errors = self.alpha / precision
        squares = np.maximum(self.squares - self.alpha * errors, 1e-12 * self.squares)
        return errors, squares / max(self.freedom - 3, 1) / precision

    def block_size(self, itemsize: int = 8) -> int:
        rows = len(self.basis) + len(self.training) * self.kernel.correlated
        return max(CACHE_BYTES // (itemsize * rows) // 32 * 32, 256)

    def correlations(self, points: Array) -> Array:
        """t(x) / (1 - nugget)."""
        return self.kernel.between(self.centres, self.kernel.lift(points))

    def mean(self, points: Array) -> Array:
        """Equation 4."""
        mean = np.empty(points.shape[1])
        for block in blocks(len(mean), self.block_size()):
            mean[block] = self.beta @ self.basis(points[:, block])
            if self.kernel.correlated:
                mean[block] += self.share * (self.alpha @ self.correlations(points[:, block]))
        return mean

    @cached_property
    def _panels(self) -> list[Array]:
        """(1 - nugget) L^-1 in strips of rows, each cut at the diagonal: faster than BLAS's triangular product."""
        runs = len(self.training)
        strips = blocks(runs, 40 if runs <= 400 else 120)
        return [np.ascontiguousarray(self.share * self.inverse_factor[rows, : rows.stop]) for rows in strips]

    @cached_property
    def _mean_and_trend_rows(self) -> Array:
        return self.share * np.vstack([self.alpha, self.trend_weights.T])

    def _parts(self, points: Array) -> tuple[Array, Array, Array]:
        """The mean, L^-1 t(x), and the part of h(x) that the runs leave uncertain."""
        h = self.basis(points)
        mean, trend = self.beta @ h, self.inverse_r @ h
        if not self.kernel.correlated:
            return mean, np.empty((0, len(mean))), trend
        t = self.correlations(points)
        explained = np.empty_like(t)
        for panel in self._panels:
            rows, stop = panel.shape
            np.matmul(panel, t[:stop], out=explained[stop - rows : stop])
        products = self._mean_and_trend_rows @ t
        trend -= products[1:]
        return mean + products[0], explained, trend

    def moments(self, points: Array) -> tuple[Array, Array]:
        """Equation 4, and s^2 C**(x, x) of equations 3 and 5 less the nugget's share, which is `nugget_variance`."""
        mean, variance = np.empty((2, points.shape[1]))
        for block in blocks(len(mean), self.block_size()):
            mean[block], explained, trend = self._parts(points[:, block])
            variance[block] = column_squares(trend) - column_squares(explained)
        return mean, self.scale * np.maximum(variance + self.share, 0)

    @property
    def nugget_variance(self) -> float:
        return self.scale * self.kernel.nugget

    def covariance(self, points: Array) -> Array:
        """s^2 C**(x, x') between all pairs of points, less the nugget's share."""
        _, explained, trend = self._parts(points)
        covariance = trend.T @ trend
        if self.kernel.correlated:
            covariance += self.share * self.kernel.matrix(points, points) - explained.T @ explained
        return self.scale * covariance

    def errors(self, count: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        """Joint draws of the surface less its mean, a column each: a prior draw less what this fit would make of it."""
        frequencies = self.kernel.frequencies(FOURIER_FEATURES * self.kernel.correlated, rng)
        weights = rng.standard_normal((2 * len(frequencies), count)) * np.sqrt(self.share / FOURIER_FEATURES)

        def prior(points: Array) -> Array:
            angles = points.T @ frequencies.T
            return np.hstack([np.cos(angles), np.sin(angles)]) @ weights

        noise_sd = np.sqrt(self.kernel.nugget * self.training.nugget_weights)[:, None]
        whitened = self.whiten(prior(self.training.points) + noise_sd * rng.standard_normal((len(noise_sd), count)))
        projection = self.q.T @ whitened
        beta, alpha = self.inverse_r.T @ projection, self.whiten(whitened - self.q @ projection, transposed=True)

        def draws(points: Array) -> Array:
            errors = np.empty((points.shape[1], count))
            for block in blocks(len(errors), self.block_size()):
                errors[block] = prior(points[:, block]) - self.basis(points[:, block]).T @ beta
                if self.kernel.correlated:
                    errors[block] -= self.share * (self.correlations(points[:, block]).T @ alpha)
            return np.sqrt(self.scale) * errors

        return draws
