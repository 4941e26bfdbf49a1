"""Appendix B's search for lengths and nugget: the narrowest leave-one-out error bars that still validate."""

from collections.abc import Callable

import numpy as np

from hmstudy.emulators.diagnostics import coverage_band, inside_95
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array

LENGTH_STEP, LONGEST = 0.1, 100.0
NUGGET_STEP, FIRST_NUGGET = 0.0005, 0.05
# Stands for a nugget of 0, which a deterministic simulator wants and rounding does not allow.
LEAST_NUGGET = 1e-9
LEAST_GAIN = 1e-4

_LENGTH_MOVES, _NUGGET_MOVES = (LENGTH_STEP, LENGTH_STEP, LONGEST), (NUGGET_STEP, LEAST_NUGGET, 1 - NUGGET_STEP)

Score = tuple[float, float]


def first_guess(basis: Basis, dimension: int) -> Kernel:
    """Return a starting kernel, with shorter lengths for the inputs in which the mean has a higher order.

    What such a mean leaves unexplained varies faster along those inputs.
    """
    return Kernel(np.maximum(np.round(dimension / (basis.orders(dimension) + 1), 1), 0.5), FIRST_NUGGET)


def _outside_band(errors: Array) -> int:
    low, high = coverage_band(len(errors))
    inside = int(inside_95(errors).sum())
    return max(low - inside, inside - high, 0)


def score(posterior: Posterior, validation: Training | None) -> Score:
    """Return a pair that ranks kernels, lowest first.

    It holds by how many the predictions inside their error bars are too many or too few, then the mean standard error.
    """
    errors, variances = posterior.leave_one_out()
    misses = _outside_band(errors / np.sqrt(variances))
    if validation is not None:
        mean, variance = posterior.moments(validation.points)
        variance += posterior.nugget_variance * validation.nugget_weights
        misses += _outside_band((validation.values - mean) / np.sqrt(variance))
    return misses, float(np.sqrt(variances).mean())


def _walk(
    value: float, best: Score, step: float, least: float, most: float, evaluate: Callable[[float], Score]
) -> tuple[float, Score]:
    """Move one parameter in whole steps while that lowers the score, and return its value and the score.

    The stride doubles after each gain, which saves most of the fits.
    """
    for direction in (1, -1):
        start, stride = value, 1
        while stride >= 1:
            trial = min(max(round(value + direction * stride * step, 6), least), most)
            result = evaluate(trial) if trial != value else best
            if result < (best[0], best[1] * (1 - LEAST_GAIN * step * stride / most)):
                value, best, stride = trial, result, stride * 2
            else:
                stride //= 8
        if value != start:
            break
    return value, best


def search_kernel(start: Posterior, validation: Training | None) -> Posterior:
    """Return the posterior under the kernel found by one pass over the lengths and then the nugget."""
    if start.squares == 0:
        return start
    parameters, best = np.append(start.kernel.lengths, start.kernel.nugget), score(start, validation)
    for index in range(len(parameters)):

        def evaluate(value: float, index: int = index) -> Score:
            trial = parameters.copy()
            trial[index] = value
            posterior = start.with_kernel(Kernel(trial[:-1], trial[-1]))
            return score(posterior, validation) if posterior else (np.inf, np.inf)

        moves = _LENGTH_MOVES if index < len(parameters) - 1 else _NUGGET_MOVES
        parameters[index], best = _walk(parameters[index], best, *moves, evaluate)
    return Posterior(start.training, start.basis, Kernel(parameters[:-1], float(parameters[-1])))
