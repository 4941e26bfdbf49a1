"""Designs that fill the whole cube, and ways to choose well-spread points from given candidates."""

import numpy as np
from scipy.cluster.vq import vq

from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.nroy.domains import nearest_rows
from hmstudy.problem import Array

SWAPS_PER_POINT = 40
MOST_WORK = 2e9
CLUSTERING_ROUNDS = 6


def latin_hypercube(count: int, dimension: int, rng: np.random.Generator) -> Array:
    cells = rng.permuted(np.tile(np.arange(count), (dimension, 1)), axis=1)
    return ((cells + rng.random(cells.shape)) * (2 / count) - 1).T


@jit
def _closeness(square: float) -> float:
    """Return distance^-16, given the squared distance."""
    power = 1 / max(square, 1e-12)
    for _ in range(3):
        power *= power
    return power


@jit
def _improve(points: Array, swaps: Array) -> None:
    """Exchange two points' values of one input wherever that lowers the sum of `_closeness` over all pairs.

    Here `points` has a column for each point.
    """
    count = points.shape[1]
    to_first, to_second = np.empty(count), np.empty(count)
    for swap in range(len(swaps)):
        first, second, axis = swaps[swap, 0], swaps[swap, 1], swaps[swap, 2]
        to_first[:], to_second[:] = 0, 0
        for dimension in range(len(points)):
            values = points[dimension]
            a, b = values[first], values[second]
            for other in range(count):
                to_first[other] += (values[other] - a) ** 2
                to_second[other] += (values[other] - b) ** 2
        values = points[axis]
        a, b = values[first], values[second]
        for other in range(count):
            shift = (values[other] - b) ** 2 - (values[other] - a) ** 2
            after = _closeness(to_first[other] + shift) + _closeness(to_second[other] - shift)
            to_first[other] = after - _closeness(to_first[other]) - _closeness(to_second[other])
        to_first[first] = to_first[second] = 0
        if to_first.sum() < 0:
            values[first], values[second] = b, a


def maximin_hypercube(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Return a Latin hypercube improved by the criterion of Morris and Mitchell (1995), with p = 16."""
    points = np.ascontiguousarray(latin_hypercube(count, dimension, rng).T)
    swaps = int(min(SWAPS_PER_POINT * count, MOST_WORK / (count * (dimension + 8))))
    _improve(points, rng.integers([count, count, dimension], size=(swaps, 3)))
    return points.T


def sobol_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    from scipy.stats import qmc  # slow to import, and seldom wanted

    return 2 * qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count] - 1


def farthest_first(candidates: Array, count: int, taken: Array | None = None) -> Array:
    """Return the indices of up to `count` candidates, each as far as can be from those before it and those `taken`."""
    nearest = np.full(len(candidates), np.inf) if taken is None else vq(candidates, taken)[1] ** 2
    chosen = [int(np.argmax(nearest))] if len(candidates) else []
    while len(chosen) < min(count, len(candidates)):
        np.minimum(nearest, ((candidates - candidates[chosen[-1]]) ** 2).sum(axis=1), out=nearest)
        nearest[chosen[-1]] = -1
        chosen.append(int(np.argmax(nearest)))
    return np.array(chosen[:count], int)


def cluster_centres(candidates: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return the indices of the candidates nearest the centres of weighted k-means, started from a weighted draw."""
    centres = candidates[rng.choice(len(candidates), count, replace=False, p=weights / weights.sum())]
    for _ in range(CLUSTERING_ROUNDS):
        labels = vq(candidates, centres, check_finite=False)[0]
        totals, sums = np.bincount(labels, weights, count), np.zeros_like(centres)
        np.add.at(sums, labels, candidates * weights[:, None])
        np.divide(sums, totals[:, None], out=centres, where=totals[:, None] > 0)
    return nearest_rows(candidates, centres)
