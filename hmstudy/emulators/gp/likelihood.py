"""Estimation of a kernel's lengths and nugget by restricted maximum likelihood.

Newton steps on the average information (Gilmour, Thompson and Cullis 1995) cost little more than the gradient,
and need a handful of factorisations where a quasi-Newton method needs dozens.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.problem import Array

LONGEST_STEP = 2.5


class Derivatives(NamedTuple):
    gradient: Array
    information: Array
    """The average of the observed and the expected information."""
    moves: Array
    """How each parameter moves the whitened residual, in standard deviations, with a column for each."""


def objective(posterior: Posterior) -> float:
    """Return the restricted log likelihood plus the log of the kernel's prior."""
    return posterior.restricted_likelihood() + posterior.kernel.log_prior()[0]


def derivatives(posterior: Posterior) -> Derivatives:
    """Return the derivatives of `objective` by the kernel's parameters."""
    training, kernel, alpha = posterior.training, posterior.kernel, posterior.alpha
    nuggets, precision = kernel.nugget * training.nugget_weights, posterior.precision()
    nugget_trace = np.diagonal(precision) @ nuggets + training.replicates
    directions, traces = kernel.slopes(training.points, alpha, precision)
    directions = np.column_stack([posterior.share * directions, nuggets * alpha])
    traces = np.append(posterior.share * traces, nugget_trace)

    variance = posterior.squares / posterior.freedom
    from_replicates = training.replicate_scatter / kernel.nugget / variance
    fits = alpha @ directions / variance
    fits[-1] += from_replicates
    moves = blas.dtrmm(variance**-0.5, posterior.inverse_factor, directions, lower=True)
    moves -= posterior.q @ (posterior.q.T @ moves)
    information = moves.T @ moves - np.outer(fits, fits) / posterior.freedom
    information[-1, -1] += from_replicates
    _, prior_gradient, prior_information = kernel.log_prior()
    return Derivatives((fits - traces) / 2 + prior_gradient, information / 2 + prior_information, moves)


def maximise_likelihood(posterior: Posterior, steps: int = 25, tolerance: float = 0.2) -> Posterior:
    """Return the posterior with its kernel improved until a step gains less than `tolerance` in log likelihood."""
    (lower, upper), damping = posterior.kernel.limits, 0.05
    for _ in range(steps if posterior.squares > 0 else 0):
        here, score = posterior.kernel.parameters, objective(posterior)
        gradient, information, _ = derivatives(posterior)
        free = np.where(gradient < 0, here > lower + 1e-6, here < upper - 1e-6)
        for _attempt in range(5):
            step = np.zeros_like(here)
            # Damping in proportion to the gradient bounds each step where the likelihood is flat.
            brake = np.diag(damping + np.abs(gradient[free]) * damping**0.5 / LONGEST_STEP)
            step[free] = np.linalg.solve(information[np.ix_(free, free)] + brake, gradient[free])
            if gradient @ step < tolerance:
                return posterior
            moved = np.clip(here + np.clip(step, -LONGEST_STEP, LONGEST_STEP), lower, upper)
            trial = posterior.with_kernel(posterior.kernel.with_parameters(moved))
            if trial is not None and objective(trial) > score:
                posterior, damping = trial, max(damping / 4, 0.01)
                break
            damping *= 8
        if objective(posterior) - score < tolerance:
            break
    return posterior
