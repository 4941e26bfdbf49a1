"""Estimation of a kernel's lengths and nugget by restricted maximum likelihood.

Newton steps on the average information (Gilmour, Thompson and Cullis 1995) cost little more than the gradient,
and need a handful of factorisations where a quasi-Newton method needs dozens.
"""

import numpy as np

from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.problem import Array

# The parameters are log(1 / length) for each axis, then the log odds of the nugget.
LONGEST, SHORTEST = 1e7, 2e-3
LEAST_NUGGET_ODDS, MOST_NUGGET_ODDS = 1e-10, 1e3
LONGEST_STEP = 2.5
# The weight of an exponential prior on length^-1/2, which keeps an input out until the runs speak for it.
SPARSITY = 1.0


def _parameters(kernel: Kernel) -> Array:
    return np.log(np.append(1 / np.minimum(kernel.lengths, LONGEST), kernel.nugget / (1 - kernel.nugget)))


def _kernel(parameters: Array, like: Kernel) -> Kernel:
    lengths = np.exp(-parameters[:-1])
    lengths[lengths > 0.99 * LONGEST] = np.inf
    return Kernel(lengths, float(1 / (1 + np.exp(-parameters[-1]))), like.family)


def objective(posterior: Posterior) -> float:
    """Return the restricted log likelihood plus the log of the prior that favours leaving inputs out."""
    return posterior.restricted_likelihood() - SPARSITY * float(np.sum(posterior.kernel.lengths**-0.5))


def derivatives(posterior: Posterior) -> tuple[Array, Array]:
    """Return the gradient of `objective`, and the average of its observed and expected information."""
    training, kernel, alpha = posterior.training, posterior.kernel, posterior.alpha
    roughness = np.minimum(kernel.lengths, LONGEST) ** -0.5
    x = training.points.T * roughness
    slopes = kernel.matrix(training.points, training.points, slopes=True)
    np.fill_diagonal(slopes, 0)
    dimension, nuggets = len(roughness), kernel.nugget * training.nugget_weights

    # dA/dparameter is -share * slopes * (x - x')^2; expanding the square leaves only matrix products.
    sums = slopes @ (np.column_stack([np.ones(len(x)), x, x * x]) * alpha[:, None])
    by_length = x * x * sums[:, :1] - 2 * x * sums[:, 1 : dimension + 1] + sums[:, dimension + 1 :]
    directions = np.column_stack([-posterior.share * by_length, nuggets * alpha])

    precision = posterior.precision().T
    nugget_trace = np.diagonal(precision) @ nuggets
    precision *= slopes
    spread = (precision.sum(axis=0) + precision.sum(axis=1)) @ (x * x) - 2 * np.einsum("ij,ij->j", x, precision @ x)
    traces = np.append(-2 * posterior.share * spread, nugget_trace + training.replicates)

    variance = posterior.squares / posterior.freedom
    from_replicates = training.replicate_scatter / kernel.nugget / variance
    fits = alpha @ directions / variance
    fits[-1] += from_replicates
    whitened = posterior.whiten(directions)
    whitened -= posterior.q @ (posterior.q.T @ whitened)
    information = whitened.T @ whitened / variance - np.outer(fits, fits) / posterior.freedom
    information[-1, -1] += from_replicates
    prior = np.append(SPARSITY * roughness, 0)
    return (fits - traces - prior) / 2, information / 2 + np.diag(prior / 4)


def maximise_likelihood(posterior: Posterior, steps: int = 25, tolerance: float = 0.2) -> Posterior:
    """Return the posterior with its kernel improved until a step gains less than `tolerance` in log likelihood."""
    dimension = len(posterior.kernel.lengths)
    lower = np.log(np.append(np.full(dimension, 1 / LONGEST), LEAST_NUGGET_ODDS))
    upper = np.log(np.append(np.full(dimension, 1 / SHORTEST), MOST_NUGGET_ODDS))
    damping = 0.05
    for _ in range(steps if posterior.squares > 0 else 0):
        here, score = _parameters(posterior.kernel), objective(posterior)
        gradient, information = derivatives(posterior)
        free = np.where(gradient < 0, here > lower + 1e-6, here < upper - 1e-6)
        for _attempt in range(5):
            step = np.zeros_like(here)
            # Damping in proportion to the gradient bounds each step where the likelihood is flat.
            brake = np.diag(damping + np.abs(gradient[free]) * damping**0.5 / LONGEST_STEP)
            step[free] = np.linalg.solve(information[np.ix_(free, free)] + brake, gradient[free])
            if gradient @ step < tolerance:
                return posterior
            moved = np.clip(here + np.clip(step, -LONGEST_STEP, LONGEST_STEP), lower, upper)
            trial = posterior.with_kernel(_kernel(moved, posterior.kernel))
            if trial is not None and objective(trial) > score:
                posterior, damping = trial, max(damping / 4, 0.01)
                break
            damping *= 8
        if objective(posterior) - score < tolerance:
            break
    return posterior
