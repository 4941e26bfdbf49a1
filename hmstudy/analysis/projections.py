"""Projections of NROY space onto pairs of inputs: how much lies behind each cell, and its least implausibility."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from hmstudy.analysis.descent import Descent
from hmstudy.analysis.subject import Subject, pick_each
from hmstudy.problem import Array, Input, Space, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

BINS, FEASIBLE_POINTS = 12, 30_000
# In bins. A sample has only a few points for each cell, and their noise would read as structure.
BLUR = 0.7
# An axis closes in on NROY space when that spans less than this share of the input's range.
ZOOM_BELOW = 0.4
# A cell with a point this good is not searched further.
GOOD_ENOUGH = 1.0


@dataclass(frozen=True, eq=False)
class Projections:
    """NROY space projected onto single inputs and onto pairs of them.

    Each grid is keyed by a pair of names, and indexed by the first input's bin and then the second's.
    """

    edges: dict[str, Array]
    """The edges of each input's bins, in its own units."""
    marginals: dict[str, Array]
    """The share of NROY space in each bin of each input, divided by the share that a uniform spread would put there."""
    density: dict[tuple[str, str], Array]
    """The share of the other inputs' space, behind each cell, that is not ruled out."""
    least: dict[tuple[str, str], Array]
    """The least implausibility found behind each cell, which bounds the true least from above. Empty if `steps` is 0.
    """


@one_thread
def projections(
    source: Any,
    wave: int | None = None,
    names: Sequence[str] | None = None,
    *,
    steps: int = 10,
    seed: int | None = 0,
) -> Projections:
    """Project NROY space onto every pair of the inputs in `names`. `steps` limits the search in each cell."""
    require_count("steps", steps, 0)
    subject, stream = Subject.of(source, wave), Seed.of(seed)
    space, sample = subject.space, subject.some_points(stream)
    names = pick_each(space.varying, names, "input")
    axes = {name: space.names.index(name) for name in names}
    # Fewer for a small sample, whose gaps would read as holes in the space.
    bins = int(np.clip((len(sample) / 4) ** 0.5, 4, BINS)) if len(sample) else BINS
    bins *= 1 if len(names) > 1 else 5
    edges = {name: _edges(space, axis, sample[:, axis], bins) for name, axis in axes.items()}
    grid = _Grid(axes, {name: space.free[name].to_cube(edges[name]) for name in names})
    shares = partial(_shares, grid, None if space.is_box else space.uniform(FEASIBLE_POINTS, stream.child("all").rng()))
    weight, volume = 1 / max(len(sample), 1), subject.region.volume().value
    blur = {name: 0 if space.free[name].integer else BLUR for name in names}
    density = {
        (a, b): np.minimum(
            volume * weight * _smoothed(grid.counts(sample, a, b) / shares(a, b), [blur[a], blur[b]]),
            1,
        )
        for a, b in grid.pairs
    }
    marginals = {name: weight * grid.counts(sample, name) / shares(name) for name in names}
    return Projections(
        edges, marginals, density, _least(subject, grid, sample, steps, stream) if grid.pairs and steps else {}
    )


def _shares(grid: "_Grid", feasible: Array | None, *names: str) -> Array:
    """Return the share of the input space behind each cell, from a sample of it unless it is the whole cube."""
    if feasible is None:
        return reduce(np.multiply.outer, [np.diff(grid.edges[name]) / 2 for name in names])
    return np.maximum(grid.counts(feasible, *names), 1) / len(feasible)


def _smoothed(cells: Array, widths: list[float]) -> Array:
    """Blur a grid among only the cells that have points, so that the edge of NROY space stays sharp."""
    occupied = cells > 0
    return occupied * gaussian_filter(cells, widths) / np.maximum(gaussian_filter(1.0 * occupied, widths), 1e-9)


def _edges(space: Space, axis: int, coordinates: Array, bins: int) -> Array:
    limits = space.free[space.names[axis]]
    low, high = (-1.0, 1.0) if space.is_box else (space.feasible.low[axis] + 1e-9, space.feasible.high[axis] - 1e-9)
    if len(coordinates) > 1 and 0 < np.ptp(coordinates) < (high - low) * ZOOM_BELOW:
        margin = np.ptp(coordinates) / 5
        low, high = max(coordinates.min() - margin, low), min(coordinates.max() + margin, high)
    return bin_edges(limits, low, high, bins)


def bin_edges(limits: Input, low: float, high: float, bins: int = BINS) -> Array:
    """Return the edges, in the input's own units, of bins of equal width between two coordinates of the cube."""
    edges = limits.from_cube(np.linspace(low, high, bins + 1))
    if not limits.integer:
        return edges
    # Bins hold whole numbers of integers, so that none is empty for want of a value.
    return np.append(np.unique(edges) - 0.5, edges[-1] + 0.5)


@dataclass(frozen=True)
class _Grid:
    axes: dict[str, int]
    edges: dict[str, Array]
    """The edges of each input's bins, as coordinates of the cube."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(combinations(self.axes, 2))

    def shape(self, *names: str) -> tuple[int, ...]:
        return tuple(len(self.edges[name]) - 1 for name in names)

    def cells(self, cube: Array, *names: str) -> tuple[Array, Array]:
        """Return the indices of the points that fall on the grid of these inputs, and the cell of each."""
        on_grid, bins = np.ones(len(cube), bool), []
        for name in names:
            values, edges = cube[:, self.axes[name]], self.edges[name]
            on_grid &= (values >= edges[0] - 1e-12) & (values <= edges[-1] + 1e-12)
            bins.append(np.searchsorted(edges[1:-1], values))
        return np.flatnonzero(on_grid), np.ravel_multi_index(tuple(bins), self.shape(*names))[on_grid]

    def counts(self, cube: Array, *names: str) -> Array:
        shape = self.shape(*names)
        return np.bincount(self.cells(cube, *names)[1], minlength=np.prod(shape)).reshape(shape)

    def lowest(self, cube: Array, scores: Array, pair: tuple[str, str]) -> Array:
        """Return the lowest score in each cell of a pair's grid, or infinity where a cell has no point."""
        (rows, cells), lowest = self.cells(cube, *pair), np.full(self.shape(*pair), np.inf)
        np.minimum.at(lowest.reshape(-1), cells, scores[rows])
        return lowest

    def boxes(self, bins: tuple[Array, ...], pair: tuple[str, str], dimension: int) -> tuple[Array, Array]:
        """Return the lower and upper corners of the part of the cube behind each of these cells."""
        low, high = np.full((len(bins[0]), dimension), -1.0), np.full((len(bins[0]), dimension), 1.0)
        for name, index in zip(pair, bins, strict=True):
            lower, upper = self.edges[name][index], self.edges[name][index + 1]
            margin = 1e-6 * (upper - lower)
            low[:, self.axes[name]], high[:, self.axes[name]] = lower + margin, upper - margin
        return low, high


def _least(subject: Subject, grid: _Grid, sample: Array, steps: int, seed: Seed) -> dict[tuple[str, str], Array]:
    """Return the least implausibility found in each cell of each pair's grid.

    Each cell that lacks a good point is searched from the nearest good point. What is found serves every pair.
    """
    nroy, random = subject.region, subject.space.uniform(50 * steps, seed.child("search").rng())
    if subject.stored is None:
        cloud = np.vstack([sample, random])
        scores = nroy.score(cloud)
    else:
        cloud = np.vstack([subject.space.to_cube(subject.stored), random])
        scores = np.concatenate([subject.stored["implausibility"].to_numpy(float), nroy.score(random)])
    descent = Descent(subject, cloud[:30], subject.region.judged)
    for pair in grid.pairs:
        low, high = grid.boxes(np.nonzero(grid.lowest(cloud, scores, pair) > GOOD_ENOUGH), pair, cloud.shape[1])
        if len(low):
            good = cloud[scores <= max(np.quantile(scores, 0.05, method="lower"), subject.rule.cutoff)]
            shown = [grid.axes[name] for name in pair]
            _, nearest = KDTree(good[:, shown]).query((low + high)[:, shown] / 2)
            found = descent.run(good[nearest], low, high, steps)
            cloud, scores = np.vstack([cloud, found]), np.concatenate([scores, nroy.score(found)])
    return {pair: grid.lowest(cloud, scores, pair) for pair in grid.pairs}
