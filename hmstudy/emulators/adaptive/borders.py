"""The fitting of borders across which an output kinks or changes regime. `points` has a column for each point."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.posterior import Posterior, column_squares
from hmstudy.emulators.gp.ridges import Ridges, ridge
from hmstudy.problem import Array

MOST_AXES = 7
# A step is sharpened in stages, since a sharp one has no slope to follow.
STEEPNESS = (6.0, 20.0, 2000.0)
ENTRY_PRICE = 10.0


def _solve_normal(columns: Array, right: Array, damping: float = 1e-11) -> Array:
    gram = columns.T @ columns
    gram[np.diag_indices_from(gram)] += damping * np.diagonal(gram) + 1e-15 * np.trace(gram) + 1e-300
    return lapack.dposv(gram, right)[1]


@dataclass(frozen=True, eq=False)
class _Fit:
    weights: Array
    features: Array
    h: Array
    beta: Array
    residual: Array
    squares: float


class Borders:
    """A generalised least-squares fit of the borders' weights, with the coefficients projected out (Kaufman 1975).

    The posterior's kernel only weights the runs, and is held as it is.
    """

    def __init__(
        self, posterior: Posterior, basis: Basis, ridges: Ridges, points: Array, first_movable: int = 0
    ) -> None:
        self.posterior, self.basis, self.steps = posterior, basis, ridges.steps
        self.points = points
        self.movable = np.zeros(ridges.weights.shape, bool)
        self.movable[first_movable:] = True
        self.terms = ridges.basis(self.points)
        self.values = posterior.whiten(posterior.training.values[:, None] - posterior.beta[0])[:, 0]

    def fit(self, weights: Array, steepness: float) -> _Fit:
        norms = np.linalg.norm(weights[:, 1:], axis=1) + 1e-300
        limits = np.where(self.movable.any(axis=1), steepness, np.inf)
        weights = weights * (np.where(self.steps, np.minimum(norms, limits), 1) / norms)[:, None]
        features = np.vstack([self.points, *map(ridge, weights @ self.terms, self.steps)])
        h = self.posterior.whiten(self.basis(features).T)
        beta = _solve_normal(h, h.T @ self.values)
        residual = self.values - h @ beta
        return _Fit(weights, features, h, beta, residual, float(residual @ residual) + 1e-300)

    def jacobian(self, fit: _Fit, entries: Array) -> Array:
        slopes = []
        for number in np.flatnonzero(entries.any(axis=1)).tolist():
            axis = len(self.points) + number
            by_u = 1 - fit.features[axis] ** 2 if self.steps[number] else np.sign(fit.weights[number] @ self.terms)
            slopes.append(self.terms[entries[number]] * (by_u * self.basis.derivative(fit.features, fit.beta, axis)))
        jacobian = self.posterior.whiten(np.vstack(slopes).T)
        return jacobian - fit.h @ _solve_normal(fit.h, fit.h.T @ jacobian)

    def statistic(self, worse: _Fit, better: _Fit) -> float:
        """Return the likelihood-ratio statistic of one fit over another."""
        freedom = len(self.values) - len(self.basis) - np.count_nonzero(better.weights)
        return float(freedom * np.log(worse.squares / better.squares))

    def cost(self, fit: _Fit) -> float:
        return float(len(self.values) * np.log(fit.squares) + ENTRY_PRICE * np.count_nonzero(fit.weights))

    def descend(self, fit: _Fit, free: Array, steepness: float, steps: int = 8) -> _Fit:
        """Improve the `free` weights of a fit by Levenberg-Marquardt steps."""
        damping, jacobian = 1e-2, self.jacobian(fit, free)
        for _ in range(steps):
            weights = fit.weights.copy()
            weights[free] += _solve_normal(jacobian, jacobian.T @ fit.residual, damping)
            trial = self.fit(weights, steepness)
            if (gain := self.statistic(fit, trial)) > 0:
                fit, damping = trial, damping / 10
                if gain < 0.5:
                    break
                jacobian = self.jacobian(fit, free)
            elif (damping := max(30 * damping, 0.1)) > 10:
                break
        return fit

    def grow(self, fit: _Fit, steepness: float) -> _Fit:
        """Improve a fit's weights, then add terms to the borders one at a time while each is worth its price."""
        movable = self.movable
        fit = self.descend(fit, free := _used(fit.weights) & movable, steepness)
        while (movable & ~free).any():
            jacobian = self.jacobian(fit, movable)
            held, others = jacobian[:, free[movable]], jacobian[:, ~free[movable]]
            floor = 1e-6 * column_squares(others) + 1e-300
            others = others - held @ _solve_normal(held, held.T @ others)
            gains = (fit.residual @ others) ** 2 / (column_squares(others) + floor)
            if gains.max() * len(self.values) < ENTRY_PRICE / 2 * fit.squares:
                break
            free[tuple(np.argwhere(movable & ~free)[np.argmax(gains)])] = True
            if self.statistic(fit, trial := self.descend(fit, free, steepness)) < ENTRY_PRICE:
                break
            fit = trial
        return fit

    def prune(self, fit: _Fit) -> _Fit:
        """Drop each border's smallest weight, repeatedly, for as long as the fit does as well without it."""
        for number in range(len(fit.weights)):
            while np.count_nonzero(sizes := np.abs(fit.weights[number, 1:])) > 1:
                smallest, weights = np.argmin(np.where(sizes > 0, sizes, np.inf)), fit.weights.copy()
                if sizes[smallest] > 0.2 * sizes.max():
                    break
                weights[number, 1 + smallest] = 0
                trial = self.descend(self.fit(weights, STEEPNESS[-1]), _used(weights), STEEPNESS[-1], 3)
                if self.statistic(trial, fit) > 0.6 * ENTRY_PRICE:
                    break
                fit = trial
        return fit


def _used(weights: Array) -> Array:
    return (weights != 0) | (np.arange(weights.shape[1]) == 0)


def relevant_axes(posterior: Posterior, ridges: Ridges, dimension: int) -> list[int]:
    axes = [axis for term in posterior.basis.terms + ridges.basis.terms for axis in term]
    uses = np.sqrt(np.bincount(axes, minlength=dimension)[:dimension])
    roughness = posterior.kernel.lengths[:dimension] ** -0.5
    return sorted(np.argsort(-roughness / (roughness.max() + 1e-300) - uses / max(uses.max(), 1))[:MOST_AXES].tolist())


def with_room(ridges: Ridges, axes: list[int]) -> Ridges:
    """Return the ridges with zero weights for every linear, quadratic and pure cubic term in `axes`."""
    quadratic = [term for degree in (1, 2) for term in combinations_with_replacement(axes, degree)]
    return ridges.over(Basis((*quadratic, *((axis,) * 3 for axis in axes))))


def polish(posterior: Posterior, ridges: Ridges) -> Ridges:
    """Return the ridges with their borders moved and bent to where the posterior's terms fit best."""
    dimension = len(posterior.training.points) - len(ridges)
    ridges = with_room(ridges, relevant_axes(posterior, ridges, dimension))
    borders = Borders(posterior, posterior.basis, ridges, posterior.training.points[:dimension])
    best = borders.grow(borders.fit(ridges.weights, STEEPNESS[-1]), STEEPNESS[-1])
    # Only a softened step feels the runs that are on its wrong side.
    sharp = ridges.steps & (np.linalg.norm(best.weights[:, 1:], axis=1) > 2 * STEEPNESS[1])
    if sharp.any() and np.abs(best.residual).max() > 4 * np.sqrt(best.squares / len(best.residual)):
        fit = best
        for steepness in (STEEPNESS[1], 4 * STEEPNESS[1], STEEPNESS[-1]):
            fit = borders.grow(borders.fit(fit.weights, steepness), steepness)
        best = min(best, fit, key=lambda each: each.squares)
    return replace(ridges, weights=borders.prune(best).weights).compact()
