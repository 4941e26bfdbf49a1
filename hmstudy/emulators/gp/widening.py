"""The factor by which an emulator's variance must be multiplied to match the errors that it really makes.

Arrays of points have a column for each point.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import gammaln, ndtri

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.products import KernelProducts
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.problem import Array

PRIOR_RUNS = 4.0
LEAST_EVIDENCE = 4.0
MOST_RUNS = 1500
JOINT_MISSES, FEW_TARGETS = 0.01, 5
# So far out, the few largest errors of a sample understate a heavy tail.
TAIL_MARGIN = 1.25


@dataclass(frozen=True, eq=False)
class Widening:
    """A multiplier for an emulator's variance, which may vary from place to place.

    It is `factor`, times a local average of the squared standardised errors if their size varies. Nearness is measured
    over the inputs and the predicted output together.
    """

    factor: float = 1.0
    doubt: float = 1.0
    """A further factor that multiplies the emulator's own variance, but not the noise."""
    places: Array = field(default_factory=lambda: np.empty((0, 0)))
    squares: Array = field(default_factory=lambda: np.empty(0))
    lengths: Array = field(default_factory=lambda: np.empty(0))

    @cached_property
    def _sums(self) -> KernelProducts:
        """A function of places that gives two sums over the runs: of nearness times squared error, and of nearness."""
        return KernelProducts.of(
            Kernel(self.lengths, 0.0), self.places, Basis(()), np.vstack([self.squares, self.squares**0])
        )

    @property
    def cost(self) -> float:
        """What a varying widening costs at one point, in float64 multiplications."""
        return self._sums.cost

    @cached_property
    def _level(self) -> float:
        """The mean square used far from all runs, capped so that a few wild errors widen only their own places."""
        return float(np.minimum(self.squares, np.quantile(self.squares, 0.98)).mean())

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Lower and upper bounds on the widening at any point."""
        if not len(self.squares):
            return self.factor, self.factor
        return 0.0, self.factor * float(self.squares.max())

    def __call__(self, points: Array, mean: Array) -> Array | float:
        if not len(self.squares):
            return self.factor
        return self.factor * _local(self._sums(np.vstack([points, mean])), self._level)

    def without_own_run(self, points: Array, mean: Array) -> Array | float:
        """Return the widening at each of the runs that it was made from, using only the other runs' errors."""
        if not len(self.squares):
            return self.factor
        sums = self._sums(np.vstack([points, mean]))
        sums[:, -len(self.squares) :] -= [self.squares, self.squares**0]
        return self.factor * _local(np.maximum(sums, 0), self._level)

    def times(self, factor: float) -> "Widening":
        return replace(self, factor=self.factor * factor)


def _local(sums: Array, level: float) -> Array:
    """Return a variance's posterior mean under an inverse gamma prior, from sums of weighted squares and weights."""
    return (sums[0] + (PRIOR_RUNS - 1) * level) / (sums[1] + PRIOR_RUNS - 1)


def _log_score(squares: Array, variances: Array, freedom: float = 8.0) -> float:
    """Return the log score of squared errors under Student's t, which keeps one wild error from deciding it."""
    constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2)
    spread = variances * (freedom - 2) / freedom
    return float(np.sum(constant - np.log(spread) / 2 - (freedom + 1) / 2 * np.log1p(squares / spread / freedom)))


def local_widening(points: Array, mean: Array, errors: Array, relevance: Array) -> tuple[Widening, Array]:
    """Return the widening that best predicts each error's size from the others', and its value at each run."""
    squares = errors**2 + 1e-12
    best, factors = Widening(float(squares.mean())), np.full(len(squares), squares.mean())
    best_score = max(_log_score(squares, factors * shrink) for shrink in (1, 0.7, 0.5)) + LEAST_EVIDENCE
    places = np.vstack([points, mean])
    rows = slice(-MOST_RUNS, None)
    input_spread = 2 * float(relevance @ points.var(axis=1)) + 1e-300
    output_spread = float(np.subtract(*np.quantile(mean, [0.9, 0.1]))) ** 2 + 1e-300
    level = Widening(squares=squares[rows])._level
    for by_input, by_output in product((0, 4, 12, 40, 150), (0, 30, 300)):
        if not by_input + by_output:
            continue
        with np.errstate(divide="ignore", over="ignore"):
            lengths = 1 / np.append(by_input * relevance / input_spread, by_output / output_spread)
        candidate = Widening(1.0, 1.0, np.ascontiguousarray(places[:, rows]), squares[rows], lengths)
        vars(candidate)["_level"] = level
        predicted = np.asarray(candidate.without_own_run(points, mean))
        if (score := max(_log_score(squares, predicted * shrink) for shrink in (1, 0.7))) > best_score:
            best, factors, best_score = candidate, predicted, score
    return best, factors


def shortfall(errors: Array) -> float:
    """Return the factor on the variance that makes standardised errors as small as a normal's, in bulk and tail."""
    sizes = np.abs(errors)
    shoulder, tail = np.quantile(sizes, [0.95, 0.99])
    return float(max(np.mean(np.minimum(sizes, 1.5 * tail) ** 2), (shoulder / 1.96) ** 2, (tail / 2.8) ** 2))


def tail_shortfall(errors: Array, targets: int) -> float:
    """Return the factor on the variance at which errors are a normal's as far out as so many targets need them to be.

    The truth must pass every target, so each may miss it only a share of the time that all together may.
    """
    if targets <= FEW_TARGETS:
        return 0.0  # `shortfall` sees far enough.
    rare = JOINT_MISSES / targets
    return TAIL_MARGIN * float((np.quantile(np.abs(errors), 1 - rare) / ndtri(rare / 2)) ** 2)
