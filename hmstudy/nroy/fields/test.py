"""One wave's test of points against all the observed fields together.

A point's misfit is the squared Mahalanobis distance between the observed features and its predicted ones.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, logsumexp, ndtr

from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.protocol import State
from hmstudy.problem import Array
from hmstudy.workers import blocks

POINTS_AT_ONCE = 4096


class Fit(NamedTuple):
    misfit: Array
    log_likelihood: Array


def fit_of(gaps: Array, covariances: Array, noises: Array) -> Fit:
    """Judge a gap for each point, whose covariance is that point's own plus any one of `noises`."""
    squares, spreads = np.empty((2, len(noises), len(gaps)))
    for number, noise in enumerate(noises):
        total = covariances + noise
        sds = np.sqrt(np.einsum("pii->pi", total))
        roots = np.linalg.cholesky(total / sds[:, :, None] / sds[:, None] + 1e-10 * np.eye(len(noise)))
        whitened = gaps / sds
        for row in range(len(noise)):
            whitened[:, row] -= np.einsum("pj,pj->p", roots[:, row, :row], whitened[:, :row])
            whitened[:, row] /= roots[:, row, row]
        squares[number] = np.minimum(np.abs(whitened), 1e100) ** 2 @ np.ones(len(noise))
        spreads[number] = np.log(sds * np.einsum("pii->pi", roots)).sum(axis=1)
    if len(noises) == 1:
        return Fit(squares[0], -squares[0] / 2 - spreads[0])
    logs = logsumexp(-squares / 2 - spreads, axis=0)
    return Fit(np.maximum(2 * (logsumexp(-spreads, axis=0) - logs), 0), logs)


@dataclass(frozen=True, kw_only=True, eq=False)
class FieldTest:
    """A point passes if its misfit is under `limit`, which keeps as much of the posterior as `cutoff` sds would."""

    model: FieldModel
    observed: Array
    """The features of the observations."""
    noises: Array
    """The covariance of the errors in those features, or several that are equally likely."""
    cutoff: float
    floor: float = 0.0
    """The least misfit that was found."""
    limit: float = 1.0
    outside: float = 0.0
    """How many times too far the observations lie from all that the runs can make, or 0. Above 0, no point passes."""
    widenings: dict[str, float]
    """The factor on each field's stated variances, which is 1 unless its observations show them to be too small."""
    shares: dict[str, list[Any]]
    """For each field, equally likely places in the priors of its discrepancy's sd and length."""
    easings: list[float]
    """The factor by which each earlier wave's test is eased, now that later runs have checked it."""
    losses: float = 0.0
    """The share of left-out runs that would fail if each were observed."""
    confirmed: bool = False
    """Whether this wave's runs bore out the last wave's emulators."""
    complaint: str = ""
    """Where the observations stray from what the runs can make, if they do."""

    def fit(self, gaps: Array, sds: Array) -> Fit:
        parts = [
            fit_of(gaps[rows], self.model.covariances(sds[rows]), self.noises)
            for rows in blocks(len(gaps), POINTS_AT_ONCE)
        ]
        return Fit(*np.hstack([np.empty((2, 0)), *parts]))

    def gaps(self, cube: Array) -> tuple[Array, Array]:
        """Return how far the observed features lie above those predicted, and the predictions' sds, a row a point."""
        gaps, sds = np.transpose([self.model.gap(at, cube, value) for at, value in enumerate(self.observed)], (1, 2, 0))
        return gaps, sds

    def at(self, cube: Array) -> Fit:
        return self.fit(*self.gaps(cube))

    def implausibility(self, misfit: Array) -> Array:
        """Return 0 for the least misfit and the cut-off for the limit. The scale is a distance, like any target's."""
        return self.cutoff * np.sqrt(np.maximum(misfit - self.floor, 0) / (self.limit - self.floor))

    def misfit_at(self, implausibility: float) -> float:
        return self.floor + (self.limit - self.floor) * (implausibility / self.cutoff) ** 2

    def if_exact(self) -> "FieldTest":
        """Return the test with about the limit that it would have if its emulators made no errors."""
        if len(self.noises) > 1:  # A learned discrepancy gives even their posterior a heavier tail than chi-square's.
            return self
        freedom = min(self.model.judged, self.model.space.dimension)
        return replace(self, limit=min(self.limit, self.floor + chdtri(freedom, 2 * ndtr(-self.cutoff))))

    def passes(self, cube: Array, implausibility: float) -> Array:
        """Return whether each point is under an implausibility. One feature alone settles most that are not."""
        most, rows = self.misfit_at(implausibility), np.arange(len(cube))
        (gaps, sds), verdicts = np.empty((2, len(cube), len(self.observed))), np.zeros(len(cube), bool)
        for at, (value, noise) in enumerate(zip(self.observed, self.noises.max(axis=0).diagonal(), strict=True)):
            if not len(rows):
                return verdicts
            gaps[rows, at], sds[rows, at] = gap, sd = self.model.gap(at, cube[rows], value)
            rows = rows[np.abs(gap) < np.sqrt(most * (sd**2 + noise))]
        verdicts[rows] = self.fit(gaps[rows], sds[rows]).misfit < most
        return verdicts

    def state(self) -> State:
        """Return all but the model."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "model"}
        arrays = {name: values.pop(name) for name in ("observed", "noises")}
        return values, arrays

    @classmethod
    def from_state(cls, model: FieldModel, meta: dict[str, Any], arrays: dict[str, Any]) -> "FieldTest":
        return cls(model=model, **meta | arrays)
