"""The chance of an event as the inputs vary: a Gaussian process on its log odds, by Laplace's approximation."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, log_expit

from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.problem import Array

SDS, LENGTHS, TREND_SD = (0.3, 1.0, 3.0), (0.3, 1.0, 3.0), 3.0
NEWTON_STEPS, MOST_POINTS = 30, 400


def _covariance(first: Array, second: Array, sd: float, length: float) -> Array:
    kernel = Kernel(np.full(first.shape[1], length * first.shape[1]), 0.0, "matern52")
    return sd**2 * kernel.matrix(first.T, second.T) + TREND_SD**2 * (1 + first @ second.T)


@dataclass(frozen=True, eq=False)
class Chances:
    """The posterior of the log odds, in the terms of Rasmussen and Williams (2006), section 3.4."""

    points: Array
    alpha: Array
    precision: Array
    """The inverse of the prior covariance plus the variance of each point's own evidence."""
    sd_and_length: Array

    @classmethod
    def of(cls, cube: Array, happened: Array) -> "Chances":
        points, place, counts = np.unique(cube.round(12), axis=0, return_inverse=True, return_counts=True)
        rows = np.argsort(-counts, kind="stable")[:MOST_POINTS]
        data = points[rows], np.bincount(place, happened)[rows], counts[rows]
        return max((cls._fitted(*data, *pair) for pair in product(SDS, LENGTHS)), key=lambda fit: fit[0])[1]

    @classmethod
    def _fitted(cls, points: Array, hits: Array, counts: Array, sd: float, length: float) -> tuple[float, "Chances"]:
        """Return the log evidence and the posterior under one prior."""
        covariance, odds = _covariance(points, points, sd, length), np.log((hits + 0.5) / (counts - hits + 0.5))
        for _ in range(NEWTON_STEPS):
            weights = counts * expit(odds) * expit(-odds) + 1e-9
            factor = cho_factor(covariance + np.diag(1 / weights))
            alpha = cho_solve(factor, odds + (hits - counts * expit(odds)) / weights)
            odds, step = odds + (step := np.clip(covariance @ alpha - odds, -2, 2)), np.abs(step).max()
            if step < 1e-3:
                break
        fit = hits @ log_expit(odds) + (counts - hits) @ log_expit(-odds) - alpha @ odds / 2
        evidence = fit - np.log(factor[0].diagonal() * np.sqrt(weights)).sum()
        return float(evidence), cls(points, alpha, cho_solve(factor, np.eye(len(points))), np.array([sd, length]))

    def log_odds(self, cube: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the log odds at each row of `cube`."""
        across = _covariance(cube, self.points, *self.sd_and_length)
        prior = self.sd_and_length[0] ** 2 + TREND_SD**2 * (1 + np.sum(cube**2, axis=1))
        return across @ self.alpha, np.maximum(prior - np.sum(across @ self.precision * across, axis=1), 0)

    def __call__(self, cube: Array) -> Array:
        """Return the chance at each row of `cube`, averaged over what is unknown of it (MacKay 1992)."""
        mean, variance = self.log_odds(cube)
        return expit(mean / np.sqrt(1 + np.pi * variance / 8))
