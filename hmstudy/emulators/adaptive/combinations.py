"""First guesses at a combination of inputs on which an output depends. `points` has a column for each point."""

import numpy as np
from numpy.polynomial.legendre import legder
from scipy.linalg import eigh

from hmstudy.emulators.gp.coordinates import DEGREE, PRODUCT_SPREADS, Coordinates, polynomials
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.problem import Array

STEP, SHRINKAGE = 0.05, 0.02
STARTS, SWEEPS = 24, 24
_DIFFERENTIATE = np.array([np.append(legder(unit), 0) for unit in np.eye(DEGREE + 1)])


def gradients_at_runs(posterior: Posterior) -> Array:
    """Return the gradient of the mean at each run, with its length drawn in so that no steep place decides alone."""
    points = posterior.training.points
    steps = STEP * np.eye(len(points))[:, :, None]
    gradients = np.array([posterior.mean(points + step) - posterior.mean(points - step) for step in steps])
    gradients /= np.abs(gradients).max() + 1e-300
    return gradients / np.sqrt(np.linalg.norm(gradients, axis=0) + 1e-100)


def with_sum(coordinates: Coordinates, points: Array, gradients: Array, spreads: Array) -> Coordinates:
    """Add the sum of polynomials whose gradient best follows those parts of `gradients` that earlier sums do not."""
    terms, dimension = polynomials(points), len(points)
    slopes, spreads = _DIFFERENTIATE @ terms, np.tile(spreads, (dimension, 1))
    for weights in coordinates.weights[coordinates.combine & ~coordinates.multiplies]:
        known = np.einsum("id,idp->ip", weights, slopes)
        gradients = gradients - known * (known * gradients).sum(axis=0) / ((known**2).sum(axis=0) + 1e-300)
    free, sizes = spreads > 0, (gradients**2).sum(axis=0) + 1e-100
    along, axes = (slopes * gradients[:, None])[free], np.nonzero(free)[0]
    lengths = (slopes[free] * sizes) @ slopes[free].T * (axes[:, None] == axes)
    weights = np.zeros_like(spreads)
    weights[free] = eigh(along @ along.T, lengths + np.diag(SHRINKAGE * sizes.sum() / spreads[free] ** 2))[1][:, -1]
    weights /= max(np.einsum("id,idp->p", weights, terms).std(), np.abs(weights).max() / 10)
    return coordinates.plus(weights, spreads)


def with_product(coordinates: Coordinates, points: Array, values: Array, rng: np.random.Generator) -> Coordinates:
    """Add the product of polynomials that fits the values best, by alternating least squares from several starts."""
    terms, values = polynomials(points), values / np.sqrt(np.mean(values**2))
    weights = rng.standard_normal((len(points), STARTS, DEGREE + 1)) * PRODUCT_SPREADS / 2
    weights[:, : STARTS // 3, 0] = 2  # A factor that keeps its sign is the likeliest.
    factors = _unit(weights @ terms)
    for sweep in range(SWEEPS):
        penalty = np.diag(3 * 0.7**sweep / PRODUCT_SPREADS**2)
        before, afters = np.ones_like(factors[0]), np.cumprod(factors[::-1], axis=0)[-2::-1]
        for axis, after in enumerate([*afters, 1]):
            columns = terms[axis] * _unit(before * after)[:, None]
            solved = np.linalg.solve(columns @ columns.swapaxes(1, 2) + penalty, (columns @ values)[..., None])[..., 0]
            weights[axis] = solved / (np.sqrt(np.mean((solved @ terms[axis]) ** 2, axis=1, keepdims=True)) + 1e-100)
            factors[axis] = weights[axis] @ terms[axis]
            before = before * factors[axis]
    best = np.argmax(np.abs(_unit(before) @ values))
    size = max(before[best].std(), 1e-3) ** (1 / len(points))
    return coordinates.plus(weights[:, best] / size, np.tile(PRODUCT_SPREADS, (len(points), 1)), multiplies=True)


def _unit(values: Array) -> Array:
    return values / (np.sqrt(np.mean(values**2, axis=-1, keepdims=True)) + 1e-100)
