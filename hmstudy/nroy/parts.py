"""The search for separate parts of NROY space, from a uniform sample of it."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hmstudy.emulators.gp.posterior import column_squares
from hmstudy.nroy.screen import Screen
from hmstudy.problem import Array

MOST_POINTS = 1000
FEWEST_IN_A_PART, LEAST_SHARE = 8, 0.02
NEIGHBOURS = 7
# An empty slab counts when it is as wide as this many of the spacings on either side of it.
SLAB_SPACINGS = 60
ACROSS = np.linspace(0.15, 0.85, 5)


def _squared_distances(cube: Array) -> Array:
    squares = cube @ (-2 * cube.T)
    norms = column_squares(cube.T)
    squares += norms
    squares += norms[:, None]
    return squares


def _by_neighbours(cube: Array) -> Array:
    """Label the groups that no chain of near neighbours joins. This finds parts of any shape, in few dimensions."""
    nearest = np.argpartition(_squared_distances(cube), NEIGHBOURS)[:, : NEIGHBOURS + 1]
    ends = np.repeat(np.arange(len(cube)), NEIGHBOURS + 1), nearest.ravel()
    return connected_components(coo_array((np.ones(nearest.size), ends), shape=(len(cube),) * 2), directed=False)[1]


def _by_slab(cube: Array, axes: Array) -> Array:
    """Label the two sides of the clearest empty slab across an input or a principal direction.

    Every label is 0 if no slab is wide enough. Inputs that do nothing do not hide a slab.
    """
    directions = np.linalg.eigh(np.atleast_2d(np.cov(cube[:, axes].T)))[1]
    projections = np.hstack([cube[:, axes], cube[:, axes] @ directions])
    ordered, few = np.sort(projections, axis=0), FEWEST_IN_A_PART
    gaps = np.diff(ordered, axis=0)[few - 1 : 1 - few]
    spans = ordered[few - 1 :] - ordered[: 1 - few]
    ratios = gaps / (np.minimum(spans[:-few], spans[few:]) / (few - 1) + 1e-300)
    row, column = np.unravel_index(np.argmax(ratios), ratios.shape)
    return ((projections[:, column] > ordered[row + few - 1, column]) & (ratios[row, column] > SLAB_SPACINGS)).astype(
        int
    )


def _touch(screen: Screen, first: Array, second: Array) -> bool:
    """Return whether some straight path between the two groups' nearest points stays inside NROY space."""
    squares = _squared_distances(np.vstack([first, second]))[: len(first), len(first) :]
    starts = np.argsort(squares.min(axis=1))[:FEWEST_IN_A_PART]
    a, b = first[starts], second[squares[starts].argmin(axis=1)]
    paths = a + ACROSS[:, None, None] * (b - a)
    inside = screen.keeps(screen.space.snap(paths.reshape(-1, a.shape[1])))
    return bool(inside.reshape(len(ACROSS), -1).all(axis=0).any())


def _split(screen: Screen, cube: Array, rows: Array, axes: Array) -> list[Array]:
    if len(rows) < 4 * FEWEST_IN_A_PART:
        return [rows]
    fewest = max(FEWEST_IN_A_PART, LEAST_SHARE * len(cube))
    for labels in (_by_slab(cube[rows], axes), _by_neighbours(cube[rows][:, axes])):
        for label in np.flatnonzero(np.bincount(labels) >= fewest):
            group, rest = rows[labels == label], rows[labels != label]
            if len(rest) >= fewest and not _touch(screen, cube[group], cube[rest]):
                return _split(screen, cube, group, axes) + _split(screen, cube, rest, axes)
    return [rows]


def label_parts(screen: Screen, cube: Array) -> Array:
    """Return the part that each of the first `MOST_POINTS` points is in, numbered from 0 for the largest.

    The steps of an integer input are not gaps, so only the other inputs can part the space.
    """
    cube = cube[:MOST_POINTS]
    space = screen.space
    axes = np.flatnonzero([not limits.integer for limits in space.free.values()])
    axes = axes if space.is_box else np.setdiff1d(axes, space.feasible.settled)
    groups = _split(screen, cube, np.arange(len(cube)), axes) if len(axes) else [np.arange(len(cube))]
    labels = np.zeros(len(cube), int)
    for label, rows in enumerate(sorted(groups, key=len, reverse=True)):
        labels[rows] = label
    return labels
