"""The posterior in equations 3 to 5 of Salter and Williamson (2016). Regression is the case with no correlated term."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.products import KernelProducts
from hmstudy.emulators.gp.product_kernel import AnyKernel
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array

ROUNDING = 1e-13


def column_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->j", matrix, matrix)


class Posterior:
    """A Gaussian process conditioned on runs. Arrays of points have a column for each point.

    The runs' correlation matrix is factorised as A = L L', and their terms H as L^-1 H = Q R.
    """

    def __init__(self, training: Training, basis: Basis, kernel: AnyKernel) -> None:
        self.training, self.kernel = training, kernel
        self.share = 1 - kernel.nugget
        nuggets = kernel.nugget * training.nugget_weights
        if kernel.correlated:
            a = kernel.matrix(training.points, training.points)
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
        """Return the posterior with other terms in its mean, reusing the factorisation of A."""
        if basis == self.basis:
            return self
        other = copy(self)
        for cached in ("inverse_r", "trend_weights", "mean_products", "moments_products"):
            vars(other).pop(cached, None)
        other._fit_trend(basis)
        return other

    def with_kernel(self, kernel: AnyKernel) -> "Posterior | None":
        """Return the posterior under another kernel, or None if rounding leaves its correlation matrix singular."""
        try:
            return Posterior(self.training, self.basis, kernel)
        except np.linalg.LinAlgError:
            return None

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        """Return L^-1 `columns` or, if `transposed`, L'^-1 `columns`."""
        if not self.kernel.correlated:
            return columns / self.factor[:, None]
        return blas.dtrsm(1.0, self.factor, columns, lower=True, trans_a=transposed)

    @cached_property
    def inverse_factor(self) -> Array:
        return lapack.dtrtri(self.factor, lower=True)[0]

    @cached_property
    def inverse_r(self) -> Array:
        """The matrix R'^-1, which takes h(x) to coordinates in which the coefficients are independent."""
        return lapack.dtrtri(self.r)[0].T

    @cached_property
    def trend_weights(self) -> Array:
        """The matrix L'^-1 Q."""
        return self.whiten(self.q, transposed=True)

    def precision(self) -> Array:
        """Return the lower triangle of P = A^-1 - A^-1 H (H' A^-1 H)^-1 H' A^-1, with zeros above."""
        inverse = lapack.dlauum(self.inverse_factor, lower=True)[0]
        return blas.dsyrk(-1.0, self.trend_weights, beta=1.0, c=inverse, lower=True, overwrite_c=True)

    def precision_diagonal(self) -> Array:
        inverse_diagonal = column_squares(self.inverse_factor) if self.kernel.correlated else self.factor**-2
        return np.maximum(inverse_diagonal - column_squares(self.trend_weights.T), 1e-12 * inverse_diagonal)

    def restricted_likelihood(self) -> float:
        """Return the log likelihood, up to a constant, with the coefficients and the variance integrated out."""
        trend = 2 * np.log(np.abs(np.diagonal(self.r))).sum()
        return float(-0.5 * (self.freedom * np.log(self.squares + 1e-300) + self.log_determinant + trend))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return the error (observed less predicted) and the variance at each run, from a fit to the other runs."""
        precision = self.precision_diagonal()
        errors = self.alpha / precision
        squares = np.maximum(self.squares - self.alpha * errors, 1e-12 * self.squares)
        return errors, squares / max(self.freedom - 3, 1) / precision

    @property
    def _sources(self) -> slice:
        """The slice of the runs that a new point is correlated with: all of them, or none for a regression."""
        return slice(None if self.kernel.correlated else 0)

    def _products(self, *squared: Array) -> KernelProducts:
        mean = np.append(self.share * self.alpha[self._sources], self.beta)
        return KernelProducts.of(self.kernel, self.training.points[:, self._sources], self.basis, mean[None], *squared)

    @cached_property
    def mean_products(self) -> KernelProducts:
        return self._products()

    @cached_property
    def moments_products(self) -> KernelProducts:
        """A function of points that gives the mean, |L^-1 k|^2 and |R'^-1 h - Q' L^-1 t|^2, where t = share k."""
        lower = self.inverse_factor if self.kernel.correlated else np.empty((0, 0))
        return self._products(lower, np.hstack([-self.share * self.trend_weights[self._sources].T, self.inverse_r]))

    def mean(self, points: Array) -> Array:
        """Return the posterior mean at each point (equation 4)."""
        return self.mean_products(points)[0]

    def moments(self, points: Array) -> tuple[Array, Array]:
        """Return the mean (equation 4) and the variance s^2 C**(x, x) (equations 3 and 5) at each point.

        The variance leaves out the nugget's share, which is `nugget_variance`.
        """
        mean, explained, trend = self.moments_products(points)
        return mean, self.scale * (np.maximum(self.share - self.share**2 * explained, 0) + trend)

    @property
    def nugget_variance(self) -> float:
        return self.scale * self.kernel.nugget

    def covariance(self, points: Array) -> Array:
        """Return the covariance s^2 C**(x, x') between all pairs of points, without the nugget's share."""
        trend = self.inverse_r @ self.basis(points)
        if not self.kernel.correlated:
            return self.scale * trend.T @ trend
        explained = self.whiten(self.share * self.kernel.matrix(points, self.training.points).T)
        trend -= self.q.T @ explained
        return self.scale * (
            self.share * self.kernel.matrix(points, points) - explained.T @ explained + trend.T @ trend
        )

    def errors(self, anchors: Array, count: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        """Return a function from points to `count` joint draws of the surface less its mean, with a row for each.

        The draws are exact at the `anchors`, and elsewhere are what those values predict.
        """
        variances, directions = np.linalg.eigh(self.covariance(anchors))
        kept = variances > max(1e-10 * variances[-1], -10 * variances[0], 1e-300)
        weights = self.scale * directions[:, kept] / np.sqrt(variances[kept]) @ rng.standard_normal((kept.sum(), count))
        runs = self.training.points[:, self._sources]
        explained = np.zeros((len(self.training), count))
        if self.kernel.correlated:
            explained = self.whiten(self.share * self.kernel.matrix(runs, anchors) @ weights)
        trend = self.inverse_r @ self.basis(anchors) @ weights - self.q.T @ explained
        alpha = -self.whiten(explained + self.q @ trend, transposed=True)[self._sources]
        linear = np.vstack([self.share * alpha, self.share * weights[self._sources], self.inverse_r.T @ trend])
        return KernelProducts.of(self.kernel, np.hstack([runs, anchors[:, self._sources]]), self.basis, linear.T)
