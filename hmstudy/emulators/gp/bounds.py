"""Cheap, guaranteed bounds on a posterior's mean and variance, which settle most verdicts without the full formula.

An array called `points` has a column for each point, and one called `cube` has a row for each.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.loops import polynomial_and_envelope
from hmstudy.emulators.gp.compiled.products import KernelProducts
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior, column_squares
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.widening import Widening
from hmstudy.problem import Array

MOST_PIVOT_CANDIDATES = 4000
SUBSET_SHARES = (0.04, 0.12, 0.25, 0.5)
FEWEST_IN_A_SUBSET = 16
UNKNOWN = 1e100


class Bound(Protocol):
    cost: float
    """The cost of bounding one point, in float64 multiplications."""

    def __call__(self, points: Array) -> Array:
        """Return a bracket, whose three rows are a mean, the most that it can be off, and the largest variance."""


def tighter(first: Array, second: Array) -> Array:
    """Return a bracket with the more accurate mean and the lower variance bound of two brackets, at each point."""
    bracket = np.where(second[1] < first[1], second, first)
    np.minimum(first[2], second[2], out=bracket[2])
    return bracket


class TrendBound:
    """A bound from the polynomial alone. The triangle inequality bounds the coefficients' share of the variance."""

    def __init__(self, posterior: Posterior) -> None:
        self.factors, self.beta, self.cost = posterior.basis.factors, posterior.beta, 25.0 * len(posterior.basis)
        self.term_sds = np.sqrt(posterior.scale * column_squares(posterior.inverse_r))
        self.prior_sd = np.sqrt(posterior.scale * posterior.share)
        # Cauchy-Schwarz in the kernel's own inner product: |t' alpha|^2 <= k(x, x) alpha' K alpha.
        nuggets = posterior.kernel.nugget * posterior.training.nugget_weights
        energy = posterior.residual @ posterior.residual * (1 + 1e-3) - nuggets @ posterior.alpha**2
        self.error = float(np.sqrt(posterior.share * max(energy, 0)))

    def __call__(self, points: Array) -> Array:
        mean, sd = polynomial_and_envelope(points, self.factors, self.beta, self.term_sds)
        return np.array([mean, np.full(len(mean), self.error), (sd + self.prior_sd) ** 2])


class SingleMeanBound(TrendBound):
    """A bound that computes the kernel's part of the mean in float32, and allows for the worst rounding error."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        kernel, runs = posterior.kernel, posterior.training.points
        assert isinstance(kernel, Kernel)
        weights = posterior.share * posterior.alpha
        self.size = np.abs(weights).sum() + 1e-300  # keeps any units within float32's range
        self.products = KernelProducts.of(kernel, runs, Basis(()), weights[None] / self.size, dtype=np.float32)
        self.cost += self.products.cost
        # |dk/d(r^2)| <= 1, so an error in r^2 is at worst the same error in k; exp and the sum over runs add the rest.
        self.stretch, self.per_square = float(kernel.stretches @ kernel.stretches), 2.0 * (len(runs) + 8)
        self.units = self.per_square * float(kernel.lift(runs)[-1].max()) + len(weights) + 24

    def __call__(self, points: Array) -> Array:
        bracket = super().__call__(points)
        bracket[0] += self.size * self.products(points)[0]
        farthest = self.stretch * max(points.max(initial=0), -points.min(initial=0)) ** 2
        bracket[1] = self.size * 2.0**-24 * (self.units + self.per_square * farthest)
        return bracket


class MeanBound:
    """A bound that gives the exact mean and says nothing of the variance."""

    def __init__(self, posterior: Posterior) -> None:
        self.products, self.cost = posterior.mean_products, posterior.mean_products.cost

    def __call__(self, points: Array) -> Array:
        return np.vstack([self.products(points), np.broadcast_to([[0], [UNKNOWN]], (2, points.shape[1]))])


class SubsetBound:
    """A bound computed from only the first few runs, in pivoted order.

    With w = L^-1 t split between those runs and the rest, |w_rest|^2 <= c = 1 - nugget - |w_first|^2. So the rest move
    the mean by at most sqrt(c) |residual_rest|. With g = R'^-1 h - Q_first' w_first, and for any b in (0, 1),
    C** <= c / b + g' (I - b Q_rest' Q_rest)^-1 g. At b = 1 that is the variance given the first runs alone, which may
    be too few for the terms.
    """

    def __init__(self, posterior: Posterior, rows: Array) -> None:
        subset, kernel, share = posterior.training[rows], posterior.kernel, posterior.share
        inverse = Posterior(subset, Basis(), kernel).inverse_factor
        h = posterior.basis(subset.points)
        residual = inverse @ (subset.values - posterior.beta @ h)
        mean = np.append(share * residual @ inverse, posterior.beta)
        q_first, self.blend = inverse @ h.T @ posterior.inverse_r.T, 1 - 0.5 * min(len(h) / len(rows), 1)
        root = np.linalg.cholesky((1 - self.blend) * np.eye(len(h)) + self.blend * q_first.T @ q_first)
        trend = np.linalg.solve(root, np.hstack([-share * q_first.T @ inverse, posterior.inverse_r]))
        self.products = KernelProducts.of(kernel, subset.points, posterior.basis, mean[None], share * inverse, trend)
        self.rest = np.sqrt(max(posterior.residual @ posterior.residual * (1 + 1e-3) - residual @ residual, 0))
        self.cost, self.scale = self.products.cost, posterior.scale
        # A generous allowance for float64's own error in C**(x, x).
        least_nugget = kernel.nugget * posterior.training.nugget_weights.min()
        self.prior = share + 16 * np.finfo(float).eps * np.sqrt(len(posterior.training) / least_nugget)

    def __call__(self, points: Array) -> Array:
        bracket = self.products(points)
        _, left, trend = bracket
        np.maximum(np.subtract(self.prior, left, out=left), 0, out=left)
        trend *= self.scale
        trend += self.scale / self.blend * left
        np.sqrt(left, out=left)
        left *= self.rest
        return bracket


class Ladder:
    """One emulator's bounds, cheapest first, with what is needed to turn their brackets into verdicts."""

    def __init__(self, posterior: Posterior, ridges: Ridges, widening: Widening, noise: tuple[float, float]) -> None:
        self.rungs, self.full_cost = _bounds_of(posterior), posterior.moments_products.cost
        self.least_variance, self._most_noise = noise
        self._ridges, self._most_widening = ridges, widening.limits[1] * widening.doubt

    def features(self, cube: Array) -> Array:
        """Return the points as the bounds take them, with a column for each."""
        return self._ridges.extend(np.ascontiguousarray(cube.T))

    def most_variance(self, bracketed: Array) -> Array:
        """Turn a bracket's variance into a bound on the variance that the emulator predicts."""
        return bracketed * self._most_widening + self._most_noise

    def exempt(self, cube: Array) -> Array:
        """Return the rows at which no bound holds, because they lie beside a step that the runs have not placed."""
        return np.flatnonzero(self._ridges.unsure(cube.T).any(axis=0))


def _bounds_of(posterior: Posterior) -> list[Bound]:
    bounds: list[Bound] = [TrendBound(posterior)]
    if posterior.kernel.correlated:
        points = posterior.training.points[:, :MOST_PIVOT_CANDIDATES]
        correlations = posterior.kernel.matrix(points, points) + 1e-12 * np.eye(points.shape[1])
        order = lapack.dpstrf(correlations.T, lower=True, overwrite_a=True)[1] - 1
        sizes = (int(share * len(order)) for share in SUBSET_SHARES)
        bounds += [SingleMeanBound(posterior)] if isinstance(posterior.kernel, Kernel) else []
        bounds += [MeanBound(posterior)]
        bounds += [SubsetBound(posterior, order[:size]) for size in sizes if size >= FEWEST_IN_A_SUBSET]
    return sorted(bounds, key=lambda bound: bound.cost)
