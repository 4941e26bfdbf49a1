"""Cheap, guaranteed bounds on a posterior's mean and variance, which settle most verdicts without the full formula."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack, solve_triangular

from hmstudy.emulators.compiled import polynomial_and_envelope
from hmstudy.emulators.posterior import CACHE_BYTES, Posterior, blocks, column_squares
from hmstudy.problem import Array

MOST_PIVOT_CANDIDATES = 1500


@dataclass
class Bracket:
    """The mean lies within `error` of `mean`, and the variance (less the nugget's) is at most `variance`."""

    mean: Array
    error: Array
    variance: Array

    def __getitem__(self, rows: Array) -> "Bracket":
        return Bracket(self.mean[rows], self.error[rows], self.variance[rows])


class Bound(Protocol):
    def __call__(self, points: Array, known: Bracket) -> None:
        """Tighten `known`."""


def _rounding(posterior: Posterior) -> float:
    """A generous allowance for the float64 formula's own error in C**(x, x)."""
    least_nugget = posterior.kernel.nugget * posterior.training.nugget_weights.min()
    return float(16 * np.finfo(float).eps * np.sqrt(len(posterior.training) / least_nugget))


class TrendBound:
    """From the polynomial alone, with the triangle inequality for the coefficients' share of the variance."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.term_sds = np.sqrt(column_squares(posterior.inverse_r))
        self.prior_sd = np.sqrt(posterior.share)
        # Cauchy-Schwarz in the kernel's own inner product: |t' alpha|^2 <= k(x, x) alpha' K alpha.
        nuggets = posterior.kernel.nugget * posterior.training.nugget_weights
        energy = posterior.residual @ posterior.residual * (1 + 1e-6) - nuggets @ posterior.alpha**2
        self.error = float(self.prior_sd * np.sqrt(max(energy, 0)))

    def __call__(self, points: Array) -> Bracket:
        posterior = self.posterior
        mean, sd = polynomial_and_envelope(points, posterior.basis.factors, posterior.beta, self.term_sds)
        sd += self.prior_sd
        sd *= sd
        sd *= posterior.scale
        return Bracket(mean, np.full(len(mean), self.error), sd)


class MeanBound:
    """The whole mean. In float32 it comes with a worst-case bound on its rounding error."""

    def __init__(self, posterior: Posterior, dtype: type) -> None:
        self.posterior, self.dtype = posterior, dtype
        self.centres = posterior.centres.astype(dtype)
        self.weights = (posterior.share * posterior.alpha).astype(dtype)
        self.unit = float(np.finfo(dtype).eps / 2 * np.abs(self.weights).sum())
        # |k'| <= 1, so an error in r^2 is at worst the same error in k; the sum over the runs and exp add the rest.
        self.per_square = 2.0 * (self.centres.shape[1] + 4)
        self.typical = self.per_square * float(posterior.centres[:, -2].max()) + len(self.weights) + 16

    def __call__(self, points: Array, known: Bracket) -> None:
        posterior, runs = self.posterior, len(self.weights)
        lifted = posterior.kernel.lift(points, self.dtype)
        size = max(CACHE_BYTES // (runs * lifted.itemsize) // 32 * 32, 64)
        correlated, scratch = np.empty(points.shape[1], self.dtype), np.empty(runs * size, self.dtype)
        for block in blocks(len(correlated), size):
            out = scratch[: runs * (block.stop - block.start)].reshape(runs, -1)
            np.matmul(self.weights, posterior.kernel.between(self.centres, lifted[:, block], out), correlated[block])
        known.mean = polynomial_and_envelope(points, posterior.basis.factors, posterior.beta, posterior.beta)[0]
        known.mean += correlated
        known.error = self.unit * (self.typical + self.per_square * lifted[-1].astype(float))


class SubsetBound:
    """From the first few runs in pivoted order.

    With w = L^-1 t split between those runs and the rest, |w_rest|^2 <= c = 1 - nugget - |w_first|^2. So the rest move
    the mean by at most sqrt(c) |residual_rest|, and C** <= (sqrt(c) + |R'^-1 h - Q_first' w_first|)^2.
    """

    def __init__(self, posterior: Posterior, rows: Array) -> None:
        self.posterior, self.slack = posterior, _rounding(posterior)
        subset, kernel = posterior.training[rows], posterior.kernel
        self.centres = posterior.centres[rows]
        a = posterior.share * kernel.matrix(subset.points, subset.points)
        np.fill_diagonal(a, posterior.share + kernel.nugget * subset.nugget_weights)
        inverse = solve_triangular(np.linalg.cholesky(a), np.eye(len(rows)), lower=True)
        h = posterior.basis(subset.points)
        residual = inverse @ (subset.values - posterior.beta @ h)
        trend = posterior.inverse_r @ h @ inverse.T
        self.rows = posterior.share * np.vstack([inverse, trend @ inverse, residual @ inverse])
        self.rest = np.sqrt(max(posterior.residual @ posterior.residual * (1 + 1e-3) - residual @ residual, 0))

    def __call__(self, points: Array, known: Bracket) -> None:
        posterior, first = self.posterior, len(self.centres)
        mean, unexplained, trend = np.empty((3, points.shape[1]))
        lifted = posterior.kernel.lift(points)
        for block in blocks(len(mean), max(CACHE_BYTES // (16 * len(self.rows)) // 32 * 32, 128)):
            h = posterior.basis(points[:, block])
            products = self.rows @ posterior.kernel.between(self.centres, lifted[:, block])
            mean[block] = posterior.beta @ h + products[-1]
            unexplained[block] = column_squares(products[:first])
            trend[block] = column_squares(posterior.inverse_r @ h - products[first:-1])
        sd = np.sqrt(np.maximum(posterior.share - unexplained, 0) + self.slack)
        np.minimum(known.variance, posterior.scale * (sd + np.sqrt(trend)) ** 2, out=known.variance)
        better = sd * self.rest < known.error
        np.copyto(known.mean, mean, where=better)
        np.copyto(known.error, sd * self.rest, where=better)


class Ladder:
    """A posterior's bounds, cheapest first."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.first = TrendBound(posterior)

    @cached_property
    def rungs(self) -> list[Bound]:
        posterior = self.posterior
        if not posterior.kernel.correlated:
            return []
        runs = len(posterior.training)
        points = np.ascontiguousarray(posterior.training.points[:, :MOST_PIVOT_CANDIDATES])
        correlations = posterior.kernel.matrix(points, points) + 1e-12 * np.eye(points.shape[1])
        order = lapack.dpstrf(correlations, lower=True)[1] - 1
        rungs: list[Bound] = [MeanBound(posterior, np.float32)]
        return [*rungs, SubsetBound(posterior, order[: runs // 4])]
