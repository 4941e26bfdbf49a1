"""The errors between a field's observations and the simulator at the true input: of measurement, and discrepancy."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.special import softmax

from hmstudy.emulators.field.covariances import Root, Term
from hmstudy.problem import Array, Field
from hmstudy.problem.fields import Prior

GRID, ZOOMS, NEGLIGIBLE = 7, 3, 7.0
DRAWS = 16


@dataclass(frozen=True, eq=False)
class Errors:
    """A field's errors, with its discrepancy's sd and length at these `shares` of their priors, if they have any.

    Arrays of values have a row for each observed cell.
    """

    field: Field
    shares: tuple[float, float] = (0.5, 0.5)

    @property
    def discrepancy(self) -> Term:
        """The discrepancy, over all the cells of `observed`. Gaps that have no sd of their own take the mean."""
        sd, length = (
            np.array(given.at(share)) if isinstance(given, Prior) else given
            for given, share in zip(
                (self.field.discrepancy_sd, self.field.discrepancy_length), self.shares, strict=True
            )
        )
        assert sd is not None
        sds = np.broadcast_to(sd, self.field.observed.shape).ravel()
        return Term(np.where(np.isnan(sds), np.nanmean(sds), sds), length)

    @property
    def _terms(self) -> list[Term]:
        measurement = Term(np.broadcast_to(self.field.sd, self.field.observed.shape).ravel(), self.field.length)
        terms = (Term(sds[self.field.seen], lengths) for sds, lengths in (measurement, self.discrepancy))
        return [term for term in terms if term.sds.any()]

    @cached_property
    def merging(self) -> sparse.csr_array | None:
        """The matrix that averages values at one place, if they have the very same error and so count only once."""
        field = self.field
        if field.covariance is not None or any(term.lengths is None for term in self._terms):
            return None
        _, place, counts = np.unique(field.places.points[field.seen], axis=0, return_inverse=True, return_counts=True)
        return sparse.csr_array((1 / counts[place], (place, np.arange(len(place))))) if counts.max() > 1 else None

    def merged(self, values: Array) -> Array:
        return values if self.merging is None else self.merging @ values

    @cached_property
    def root(self) -> Root:
        """The root of the covariance of the `merged` values."""
        terms = [Term(self.merged(sds), lengths) for sds, lengths in self._terms]
        return Root.of(self.merged(self.field.places.points[self.field.seen]), terms, self.field.covariance)

    def whiten(self, values: Array) -> Array:
        """Return combinations of the values whose errors are independent, with an sd of 1."""
        return self.root.inverse_times(self.merged(values))

    def weights_of(self, directions: Array) -> Array:
        """Return the weights on the values that give the same as these directions do on the whitened values."""
        weights = self.root.inverse_times(directions, transposed=True)
        return weights if self.merging is None else self.merging.T @ weights

    def covariance_of(self, weights: Array) -> Array:
        """Return the covariance of the errors in weighted sums of the values. `weights` has a column for each sum."""
        spread = self.root.times(weights if self.merging is None else (self.merging > 0) @ weights, transposed=True)
        return spread.T @ spread

    def log_likelihood(self, residual: Array, patterns: Array) -> float:
        """Return the log density of the part of a residual that no sum of the columns of `patterns` can explain."""
        triangle = np.linalg.qr(self.whiten(np.column_stack([patterns, residual]))).R.diagonal()
        return float(-self.root.log_determinant - np.log(np.abs(triangle[:-1])).sum() - triangle[-1] ** 2 / 2)


def likely_errors(field: Field, residual: Array, patterns: Array) -> list[Errors]:
    """Return equally likely draws of the errors, given what the simulator's `patterns` leave of a residual.

    The likeliest comes first. A field whose errors are all stated gives just those.
    """
    if not field.learns:
        return [Errors(field)]
    counts = [GRID if isinstance(given, Prior) else 1 for given in (field.discrepancy_sd, field.discrepancy_length)]
    low, high = np.zeros(2), np.ones(2)
    for _ in range(ZOOMS):
        steps = (high - low) / counts
        grid = low + steps * (np.array(list(product(*map(range, counts)))) + 0.5)
        logs = np.array([Errors(field, (sd, length)).log_likelihood(residual, patterns) for sd, length in grid])
        likely = grid[logs > logs.max() - NEGLIGIBLE]
        if len(likely) > len(grid) / 2:
            break
        low, high = np.maximum(likely.min(axis=0) - steps, 0), np.minimum(likely.max(axis=0) + steps, 1)
    drawn = np.searchsorted(softmax(logs).cumsum(), (np.arange(DRAWS) + 0.5) / DRAWS)
    return [Errors(field, tuple(grid[row].tolist())) for row in drawn[np.argsort(-logs[drawn])]]
