"""Covariance matrices of a field's errors, held as square roots so that large ones stay cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve_triangular
from scipy.spatial import KDTree

from hmstudy.problem.checks import Array

MOST_EXACT, FIRST_CELLS, NEIGHBOURS, BLOCK = 2500, 200, 30, 2000
JITTER = 1e-10


class Term(NamedTuple):
    """Errors with an sd for each cell, that correlate as exp(-distance / length) or, with no length, not at all."""

    sds: Array
    lengths: Array | None

    def between(self, points: Array, cells: Array) -> Array:
        """Return the covariance among `cells`, or one such matrix for each row of them."""
        sds = self.sds[cells]
        if self.lengths is None:
            return sds[..., None] ** 2 * np.eye(cells.shape[-1])
        squares = sum((axis[..., None] - axis[..., None, :]) ** 2 for axis in (points / self.lengths).T[:, cells])
        return sds[..., None] * sds[..., None, :] * np.exp(-np.sqrt(squares))


@dataclass(frozen=True, eq=False)
class Root:
    """A matrix L for which L L' is a covariance. Its methods act on arrays with a row for each cell.

    `matrix` is a vector of sds, or L itself, or the sparse and triangular inverse of L for the cells taken in `order`.
    """

    matrix: Any
    order: Array | None = None

    @classmethod
    def of(cls, points: Array, terms: Sequence[Term], matrix: Array | None = None) -> "Root":
        """Return the root of the sum of the terms and of `matrix`."""
        if matrix is None and all(term.lengths is None for term in terms):
            return cls(np.sqrt(sum(term.sds**2 for term in terms)))
        if matrix is None and len(points) > MOST_EXACT:
            return cls(*_nearest_neighbour_inverse(points, terms))
        total = sum(term.between(points, np.arange(len(points))) for term in terms) + (0 if matrix is None else matrix)
        return cls(linalg.cholesky(_steadied(np.asarray(total)), lower=True, overwrite_a=True, check_finite=False))

    def inverse_times(self, columns: Array, transposed: bool = False) -> Array:
        """Return L^-1 `columns`, which makes errors independent with an sd of 1, or else L'^-1 `columns`."""
        if self.order is not None:
            return (self.matrix.T @ columns)[self._back] if transposed else self.matrix @ columns[self.order]
        if self.matrix.ndim == 1:
            return columns / self.matrix[:, None]
        return linalg.solve_triangular(self.matrix, columns, lower=True, trans=int(transposed), check_finite=False)

    def times(self, columns: Array, transposed: bool = False) -> Array:
        """Return L `columns`, which makes errors of standard normal draws, or else L' `columns`."""
        if self.order is not None:
            if transposed:
                return spsolve_triangular(self.matrix.T, columns[self.order], lower=False)
            return spsolve_triangular(self.matrix, columns)[self._back]
        if self.matrix.ndim == 1:
            return columns * self.matrix[:, None]
        return (self.matrix.T if transposed else self.matrix) @ columns

    @cached_property
    def _back(self) -> Array:
        assert self.order is not None
        return np.argsort(self.order)

    @property
    def log_determinant(self) -> float:
        """The log of the determinant of L."""
        logs = np.log(self.matrix if self.matrix.ndim == 1 else self.matrix.diagonal()).sum()
        return float(logs if self.order is None else -logs)


def _steadied(matrices: Array) -> Array:
    """Raise the diagonals by a hair, in place, so that rounding cannot make a matrix singular."""
    diagonal = np.einsum("...ii->...i", matrices)
    diagonal += JITTER * diagonal + 1e-300
    return matrices


def _nearest_neighbour_inverse(points: Array, terms: Sequence[Term]) -> tuple[Any, Array]:
    """Approximate L^-1 by predicting each cell's error from its nearest earlier cells, in a shuffle (Vecchia 1988)."""
    count, order = len(points), np.random.default_rng(0).permutation(len(points))
    stretched = points[order] / next(term.lengths for term in terms if term.lengths is not None)
    first = np.linalg.cholesky(_steadied(np.asarray(sum(term.between(points, order[:FIRST_CELLS]) for term in terms))))
    head = sparse.csr_array(linalg.solve_triangular(first, np.eye(len(first)), lower=True))
    head.resize(len(first), count)
    parts, start = [head], len(first)
    while start < count:
        stop = min(start + start // 6, count)
        tree = KDTree(stretched[:stop])
        for rows in np.array_split(np.arange(start, stop), -(-(stop - start) // BLOCK)):
            near = tree.query(stretched[rows], 2 * NEIGHBOURS + 10)[1]
            near = np.take_along_axis(near, np.argsort(near >= rows[:, None], axis=1, kind="stable"), 1)
            cells = np.column_stack([near[:, :NEIGHBOURS], rows])
            blocks = _steadied(np.asarray(sum(term.between(points, order[cells]) for term in terms)))
            weights = np.linalg.solve(blocks, np.eye(NEIGHBOURS + 1)[-1])
            weights /= np.sqrt(weights[:, -1:])
            starts = np.arange(len(rows) + 1) * (NEIGHBOURS + 1)
            parts.append(sparse.csr_array((weights.ravel(), cells.ravel(), starts), (len(rows), count)))
        start = stop
    root = sparse.vstack(parts, "csr")
    root.indices, root.indptr = sparse.safely_cast_index_arrays(root)  # SciPy 1.16 solves only with 32-bit indices.
    return root, order
