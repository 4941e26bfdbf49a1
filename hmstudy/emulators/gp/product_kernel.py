"""A correlation function with a factor for each coordinate. Arrays of points have a column for each point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from hmstudy.emulators.gp.compiled.factors import factor_slopes, multiply_factors
from hmstudy.emulators.gp.coordinates import Coordinates, polynomials
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.problem import Array

# A stretched coordinate is held within this, so that products of its exponentials stay normal numbers.
FARTHEST = 150.0
# The normal prior of a coordinate's log rate, its share's log odds and its smoothness's log odds: the mean, the sd
# between coordinates, and the sd of what they all have in common.
PRIOR = np.array([[0.0, 1.3, 0.7], [-1.0, 2.5, 3.0], [2.0, 3.0, 0.0]])
NUGGET_PRIOR = (-12.0, 4.0)
WIDEST_LOG, LEAST_NUGGET_ODDS = 16.0, 1e-12


@dataclass(frozen=True, eq=False)
class ProductKernel:
    """The correlation nugget [x = x'] + (1 - nugget) prod(1 - share + share k(rate |u(x) - u(x')|)).

    The product is over coordinates u. Small shares make the process a sum of functions of one coordinate each, and
    shares of 1 let all coordinates interact. Each k lies between Matern 3/2, at a smoothness of 0, and 5/2, at 1.
    """

    coordinates: Coordinates
    rates: Array
    shares: Array
    smoothness: Array
    nugget: float

    correlated = True

    @classmethod
    def of_inputs(cls, dimension: int, rate: float, share: float) -> "ProductKernel":
        ones = np.ones(dimension)
        return cls(Coordinates.of_inputs(dimension), rate * ones, share * ones, 0.75 * ones, 0.01 * share)

    @classmethod
    def from_state(
        cls, nugget: float, weights: Array, spreads: Array, multiplies: Array, **rest: Array
    ) -> "ProductKernel":
        return cls(Coordinates(weights, spreads, multiplies), nugget=nugget, **rest)

    def state(self) -> dict[str, Any]:
        """Return the arguments from which `from_state` makes an equal kernel."""
        own = {name: getattr(self, name) for name in ("rates", "shares", "smoothness", "nugget")}
        return own | vars(self.coordinates)

    def plus(self, coordinates: Coordinates, rate: float, share: float) -> "ProductKernel":
        """Return the kernel over `coordinates`, which are its own and one more."""
        rates, shares = np.append(self.rates, rate), np.append(self.shares, share)
        return ProductKernel(coordinates, rates, shares, np.append(self.smoothness, 0.9), self.nugget)

    def only(self, rows: Array) -> "ProductKernel":
        """Return the kernel over some of its coordinates."""
        parts = (self.rates[rows], self.shares[rows], self.smoothness[rows])
        return ProductKernel(self.coordinates[rows], *parts, self.nugget)

    def lift(self, points: Array) -> Array:
        """Return each stretched coordinate u with exp(u) and exp(-u), indexed [coordinate, part, point]."""
        lifted = np.empty((len(self.rates), 3, points.shape[1]))
        np.clip(self.rates[:, None] * self.coordinates(points), -FARTHEST, FARTHEST, out=lifted[:, 0])
        np.divide(1, np.exp(lifted[:, 0], out=lifted[:, 1]), out=lifted[:, 2])
        return lifted

    def matrix(self, rows: Array, columns: Array) -> Array:
        """Return the matrix of the product between two sets of points."""
        out, lifted = np.empty((rows.shape[1], columns.shape[1])), self.lift(rows)
        multiply_factors(
            lifted, lifted if columns is rows else self.lift(columns), self.shares, self.smoothness / 3, out
        )
        return out

    @cached_property
    def lengths(self) -> Array:
        """The lengths of a `Kernel` under which the process would be about as steep along each input."""
        weights = self.coordinates.weights
        degrees = np.arange(weights.shape[2])
        steepness = (self.shares * self.rates**2) @ (weights**2 @ (degrees * (degrees + 1) / 2))
        return 6 * self.shares.max() / (steepness + 1e-30)

    @cached_property
    def parameters(self) -> Array:
        """The vector that the likelihood is maximised over. The nugget's log odds come last."""
        coordinates = self.coordinates
        odds = logit(np.concatenate([self.shares, self.smoothness]))
        return np.concatenate([np.log(self.rates), odds, coordinates.weights[coordinates.free], [logit(self.nugget)]])

    def with_parameters(self, parameters: Array) -> "ProductKernel":
        rates, shares, smoothness, weights = np.split(parameters[:-1], len(self.rates) * np.arange(1, 4))
        coordinates, nugget = self.coordinates.with_free(weights), float(expit(parameters[-1]))
        return ProductKernel(coordinates, np.exp(rates), expit(shares), expit(smoothness), nugget)

    @property
    def limits(self) -> tuple[Array, Array]:
        """The least and the most that each of the `parameters` may be."""
        upper = np.full(len(self.parameters), WIDEST_LOG)
        return np.append(-upper[:-1], np.log(LEAST_NUGGET_ODDS)), upper

    def log_prior(self) -> tuple[float, Array, Array]:
        """Return the log prior density of the `parameters`, up to a constant, with its gradient and its curvature."""
        return self._log_prior

    @cached_property
    def _log_prior(self) -> tuple[float, Array, Array]:
        count, spreads = len(self.rates), self.coordinates.spreads[self.coordinates.free]
        centre = np.concatenate([PRIOR[:, 0].repeat(count), 0 * spreads, NUGGET_PRIOR[:1]])
        precision = np.diag(np.concatenate([PRIOR[:, 1].repeat(count), spreads, NUGGET_PRIOR[1:]]) ** -2)
        for start, (_, own, common) in zip(range(0, 3 * count, count), PRIOR, strict=True):
            group = slice(start, start + count)
            precision[group, group] -= (common / own) ** 2 / (own**2 + count * common**2)
        offset = self.parameters - centre
        return float(-offset @ precision @ offset / 2), -precision @ offset, precision

    def slopes(self, points: Array, alpha: Array, precision: Array) -> tuple[Array, Array]:
        """Return dK alpha and trace(P dK) for each parameter but the nugget, where K is `matrix` at the points.

        `precision` is the lower triangle of P. The first result has a column for each parameter.
        """
        lifted, matrix, terms = self.lift(points), self.matrix(points, points), polynomials(points)
        precision, by_u = np.ascontiguousarray(precision + precision.T), np.empty_like(matrix)
        count, free = len(self.rates), self.coordinates.free.sum(axis=(1, 2))
        # Each row holds a parameter's dK alpha, and then its trace.
        rows, ends = np.empty((3 * count + free.sum(), len(alpha) + 1)), 3 * count + free.cumsum()
        for number, (rate, share, smooth) in enumerate(zip(self.rates, self.shares, self.smoothness, strict=True)):
            sums = factor_slopes(lifted[number], share, smooth / 3, matrix, alpha, precision, by_u)
            moves = np.concatenate([lifted[number, :1], rate * self.coordinates.slopes(number, terms)])
            moves *= np.abs(lifted[number, 0]) < FARTHEST
            own = [number, *range(ends[number] - free[number], ends[number])]
            rows[own, :-1], rows[own, -1] = moves * sums[5] - (moves * alpha) @ by_u, 2 * moves @ sums[4]
            rows[count + number : 3 * count : count, :-1] = sums[:2]
            rows[count + number : 3 * count : count, -1] = sums[2:4].sum(axis=1)
        odds = np.concatenate([self.shares * (1 - self.shares), self.smoothness * (1 - self.smoothness) / 3])
        rows[count : 3 * count] *= odds[:, None]
        return rows[:, :-1].T, rows[:, -1]


AnyKernel = Kernel | ProductKernel
