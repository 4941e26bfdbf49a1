"""Cheap, guaranteed bounds on a posterior's mean and variance, which settle most verdicts without the full formula.

An array called `points` has a column for each point, and one called `cube` has a row for each.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.jit import jit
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
MOST_SINGLE_ERROR = 0.02
"""A subset is worked in float32 if that moves the root of its variance by at most this share of the prior's."""


class Bound(Protocol):
    cost: float
    """The cost of bounding one point, in float64 multiplications."""

    def __call__(self, points: Array) -> Array:
        """Return a bracket, whose rows are a mean, the most that it can be off, and the largest variance.

        A bound that knows the widening at each point gives that as a fourth row.
        """


@jit
def tighten(bracket: Array, other: Array) -> Array:
    """Give `bracket` the more accurate of two brackets' means, and the lower of their bounds. Returns it."""
    mean, error, other_mean, other_error = bracket[0], bracket[1], other[0], other[1]
    for i in range(len(mean)):
        mean[i] = other_mean[i] if other_error[i] < error[i] else mean[i]
    for row in range(1, len(other)):
        ours, theirs = bracket[row], other[row]
        for i in range(len(ours)):
            ours[i] = min(ours[i], theirs[i])
    return bracket


def _energy(posterior: Posterior) -> float:
    """Return an upper bound on alpha' K alpha, which is the squared norm of the kernel's part of the mean."""
    nuggets = posterior.kernel.nugget * posterior.training.nugget_weights
    return max(float(posterior.residual @ posterior.residual * (1 + 1e-3) - nuggets @ posterior.alpha**2), 0.0)


class TrendBound:
    """A bound from the polynomial alone. The triangle inequality bounds the coefficients' share of the variance."""

    def __init__(self, posterior: Posterior) -> None:
        self.factors, self.beta, self.cost = posterior.basis.factors, posterior.beta, 25.0 * len(posterior.basis)
        self.term_sds = np.sqrt(posterior.scale * column_squares(posterior.inverse_r))
        self.prior_sd = np.sqrt(posterior.scale * posterior.share)
        # Cauchy-Schwarz in the kernel's own inner product: |t' alpha|^2 <= k(x, x) alpha' K alpha.
        self.error = float(np.sqrt(posterior.share * _energy(posterior)))

    def __call__(self, points: Array) -> Array:
        mean, sd = polynomial_and_envelope(points, self.factors, self.beta, self.term_sds)
        return np.array([mean, np.full(len(mean), self.error), (sd + self.prior_sd) ** 2])


class _SingleError:
    """The most that float32 can move a weighted sum of correlations and terms, for each unit of its weights' sizes."""

    def __init__(self, kernel: Kernel, runs: Array, basis: Basis) -> None:
        # |dk/d(r^2)| <= 1, so an error in r^2 is at worst the same error in k; exp and the sum over runs add the rest.
        self._stretch, self._per_square = float(kernel.stretches @ kernel.stretches), 2.0 * (len(runs) + 8)
        self._degree = basis.factors.shape[1]
        self._units = self._per_square * float(kernel.lift(runs)[-1].max()) + runs.shape[1] + len(basis) + 48

    def __call__(self, reach: float) -> float:
        """Return it for points whose coordinates are all within `reach` of 0."""
        return 2.0**-24 * (self._units + self._per_square * self._stretch * reach**2) * max(reach, 1) ** self._degree


def _reach(points: Array) -> float:
    return float(max(points.max(initial=0), -points.min(initial=0)))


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
        self.rounding = _SingleError(kernel, runs, Basis(()))

    def __call__(self, points: Array) -> Array:
        bracket = super().__call__(points)
        bracket[0] += self.size * self.products(points)[0]
        bracket[1] = self.size * self.rounding(_reach(points))
        return bracket


class MeanBound:
    """A bound that gives the exact mean and says nothing of the variance."""

    def __init__(self, posterior: Posterior) -> None:
        self.products, self.cost = posterior.mean_products, posterior.mean_products.cost

    def __call__(self, points: Array) -> Array:
        return np.vstack([self.products(points), np.broadcast_to([[0], [UNKNOWN]], (2, points.shape[1]))])


class WideningBound(MeanBound):
    """A bound that gives the exact mean, and the widening that goes with it. That is seldom near its limit."""

    def __init__(self, posterior: Posterior, widening: Widening) -> None:
        super().__init__(posterior)
        self.widening, self.cost = widening, self.cost + widening.cost

    def __call__(self, points: Array) -> Array:
        bracket = super().__call__(points)
        return np.vstack([bracket, self.widening(points, bracket[0])])


class SubsetBound:
    """A bound computed from only the first few runs, in pivoted order.

    With w = L^-1 t split between those runs and the rest, |w_rest|^2 <= c = 1 - nugget - |w_first|^2. The kernel's part
    of the mean is projected on the first runs, and is then off by at most sqrt(c) times the norm of what is left of it.
    With g = R'^-1 h - Q_first' w_first, and for any b in (0, 1),
    C** <= c / b + g' (I - b Q_rest' Q_rest)^-1 g. At b = 1 that is the variance given the first runs alone, which may
    be too few for the terms. With `whole_mean`, the mean comes from all the runs, in float32.
    """

    def __init__(self, posterior: Posterior, rows: Array, whole_mean: bool = False) -> None:
        subset, kernel, share = posterior.training[rows], posterior.kernel, posterior.share
        inverse = Posterior(subset, Basis(), kernel).inverse_factor
        h = posterior.basis(subset.points)
        noise = kernel.nugget * subset.nugget_weights * posterior.alpha[rows]
        residual = inverse @ (subset.values - posterior.beta @ h - noise)
        mean = np.append(share * residual @ inverse, posterior.beta)
        q_first, self.blend = inverse @ h.T @ posterior.inverse_r.T, 1 - 0.5 * min(len(h) / len(rows), 1)
        root = np.linalg.cholesky((1 - self.blend) * np.eye(len(h)) + self.blend * q_first.T @ q_first)
        trend = np.linalg.solve(root, np.hstack([-share * q_first.T @ inverse, posterior.inverse_r]))
        runs, self.rest = subset.points, np.sqrt(max(_energy(posterior) - residual @ residual, 0))
        if whole_mean:
            order = np.append(np.setdiff1d(np.arange(len(posterior.training)), rows), rows)
            runs, self.rest = posterior.training.points[:, order], 0.0
            mean = np.append(share * posterior.alpha[order], posterior.beta)
        # Centred and scaled, so that any units are within float32's range.
        self.offset, mean[runs.shape[1]] = mean[runs.shape[1]], 0
        self.unit = np.abs(mean).sum() + 1e-300
        matrices = mean[None] / self.unit, share * inverse, trend
        self.sizes = [float(np.linalg.norm(np.abs(matrix).sum(axis=1))) for matrix in matrices]
        self.rounding = _SingleError(kernel, runs, posterior.basis) if isinstance(kernel, Kernel) else None
        if self.rounding and not whole_mean and self.rounding(1) * max(self.sizes) > MOST_SINGLE_ERROR:
            self.rounding = None
        dtype = np.float32 if self.rounding else np.float64
        self.products = KernelProducts.of(kernel, runs, posterior.basis, *matrices, dtype=dtype)
        self.cost, self.scale = self.products.cost, posterior.scale
        # Float64's own error in C**(x, x) has been seen to reach a seventh of this where C** is under 1e-4.
        least_nugget = kernel.nugget * posterior.training.nugget_weights.min()
        allowance = np.finfo(float).eps * np.sqrt(len(posterior.training) / least_nugget)
        self.prior, self.blend = share + allowance, self.blend / (1 + 1.5e5 * allowance)

    def __call__(self, points: Array) -> Array:
        bracket, rounding = self.products(points), self.rounding(_reach(points)) if self.rounding else 0.0
        of_mean, of_first, of_trend = (rounding * size for size in self.sizes)
        # Roots that are off by e give squares that are off by 2 e root + e^2. The first is at most 1 + e.
        prior, growth = self.prior + 3 * of_first * (1 + of_first), 1 + 2 * of_trend
        extra = self.scale * of_trend * (1 + of_trend)
        _finish_subset(
            bracket, self.offset, self.unit, self.unit * of_mean, prior, self.rest,
            self.scale / self.blend, self.scale * growth, extra,
        )  # fmt: skip
        return bracket


@jit
def _finish_subset(
    bracket: Array, offset: float, unit: float, rounding: float, prior: float, rest: float,
    of_left: float, of_trend: float, extra: float,
) -> None:  # fmt: skip
    """Turn rows of the scaled mean, |w_first|^2 and the trend's square into a bracket."""
    mean, first, trend = bracket[0], bracket[1], bracket[2]
    for i in range(len(mean)):
        left = max(prior - first[i], 0.0)
        mean[i] = offset + unit * mean[i]
        first[i] = rest * np.sqrt(left) + rounding
        trend[i] = of_left * left + of_trend * trend[i] + extra


class Ladder:
    """One emulator's bounds, cheapest first, with what is needed to turn their brackets into verdicts."""

    def __init__(self, posterior: Posterior, ridges: Ridges, widening: Widening, noise: tuple[float, float]) -> None:
        self.rungs, self.full_cost = _bounds_of(posterior, widening), posterior.moments_products.cost
        self.least_variance, self._most_noise = noise
        self._ridges, self._doubt, self._most_widening = ridges, widening.doubt, widening.limits[1]

    def features(self, cube: Array) -> Array:
        """Return the points as the bounds take them, with a column for each."""
        return self._ridges.extend(np.ascontiguousarray(cube.T))

    def unknown(self, count: int) -> Array:
        """Return a bracket of so many points that says nothing yet."""
        brackets = np.empty((4, count))
        brackets[0], brackets[1:3], brackets[3] = 0, UNKNOWN, self._most_widening
        return brackets

    def most_variance(self, bracket: Array) -> Array:
        """Return a bound on the variance that the emulator predicts."""
        return bracket[2] * bracket[3] * self._doubt + self._most_noise

    def exempt(self, cube: Array) -> Array:
        """Return the rows at which no bound holds, because they lie beside a step that the runs have not placed."""
        return np.flatnonzero(self._ridges.unsure(cube.T).any(axis=0))


def _bounds_of(posterior: Posterior, widening: Widening) -> list[Bound]:
    bounds: list[Bound] = [TrendBound(posterior)]
    if posterior.kernel.correlated:
        points = posterior.training.points[:, :MOST_PIVOT_CANDIDATES]
        correlations = posterior.kernel.matrix(points, points) + 1e-12 * np.eye(points.shape[1])
        order = lapack.dpstrf(correlations.T, lower=True, overwrite_a=True)[1] - 1
        sizes = (int(share * len(order)) for share in SUBSET_SHARES)
        bounds += [SingleMeanBound(posterior)] if isinstance(posterior.kernel, Kernel) else []
        bounds += [MeanBound(posterior), *([WideningBound(posterior, widening)] if len(widening.squares) else [])]
        subsets = {size: SubsetBound(posterior, order[:size]) for size in sizes if size >= FEWEST_IN_A_SUBSET}
        # One pass that gives both saves working out the subset's correlations twice.
        single = [size for size, bound in subsets.items() if bound.rounding and size < len(order) / 3]
        bounds += [*subsets.values(), *(SubsetBound(posterior, order[:size], True) for size in single[-1:])]
    return sorted(bounds, key=lambda bound: bound.cost)
