"""What is left of the input space: each input's range, and the view along each pair of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject, pick
from hmstudy.problem import Array, Input, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

BINS = 14
# An axis closes in on NROY space when that spans less than this share of the input's range.
ZOOM_BELOW = 0.4
SEARCH_ROUNDS = 5
LIMITS = {"low": 0.0, "p05": 0.05, "median": 0.5, "p95": 0.95, "high": 1.0}


def nroy_ranges(source: Any, wave: int | None = None, *, seed: int | None = 0) -> pd.DataFrame:
    """By input, in its own units: `low`, `p05`, `median`, `p95` and `high` of a sample of NROY space.

    `range_left` is the share of the input's range, on its own scale, from `low` to `high`. `constraint` is the
    Kolmogorov distance of its values from uniform: 0 if nothing was learnt of this input alone, towards 1 if much was.
    """
    subject = Subject.of(source, wave)
    space, cube = subject.space, subject.some_points(Seed.of(seed))
    table = space.from_cube(cube)[space.names].quantile(list(LIMITS.values()), interpolation="nearest").T.astype(float)
    table.columns = list(LIMITS)
    # An integer stands for the whole cell round it.
    cells = [_cell_limits(limits, cube[:, axis]) for axis, limits in enumerate(space.free.values())]
    table["range_left"] = [(upper.max() - lower.min()) / 2 if len(cube) else 0.0 for lower, upper in cells]
    table["constraint"] = [_distance_from_uniform(*cell) if len(cube) else np.nan for cell in cells]
    return table.rename_axis("input")


def _cell_limits(limits: Input, coordinates: Array) -> tuple[Array, Array]:
    if not limits.integer:
        return coordinates, coordinates
    values = limits.from_cube(coordinates)
    return limits.to_cube(values - 0.5), limits.to_cube(values + 0.5)


def _distance_from_uniform(lower: Array, upper: Array) -> float:
    steps = np.arange(len(lower) + 1) / len(lower)
    return max(((np.sort(lower) + 1) / 2 - steps[:-1]).max(), (steps[1:] - (np.sort(upper) + 1) / 2).max())


def most_constrained(source: Any, count: int) -> list[str]:
    """In the problem's order."""
    constraint = nroy_ranges(source)["constraint"].fillna(0)
    return list(constraint.index[constraint.rank(method="first", ascending=False) <= count])


@dataclass(frozen=True, eq=False)
class Projections:
    """Grids are keyed by a pair of names, and indexed by the first one's bin, then the second's."""

    edges: dict[str, Array]
    """Of the bins, in each input's own units."""
    marginals: dict[str, Array]
    """The share of NROY space in each bin, over what a uniform spread would put there."""
    density: dict[tuple[str, str], Array]
    """The share of the other inputs' space, behind each cell, that is not ruled out."""
    least: dict[tuple[str, str], Array]
    """The least implausibility found behind each cell, so an upper bound; NaN where no point was tried."""


@one_thread
def projections(
    source: Any,
    wave: int | None = None,
    names: Sequence[str] | None = None,
    *,
    points: int = 20_000,
    seed: int | None = 0,
) -> Projections:
    """NROY space seen along every pair of `names`. `points` is what the search for least implausibility may spend."""
    require_count("points", points, 10 * SEARCH_ROUNDS)
    subject, stream = Subject.of(source, wave), Seed.of(seed)
    space, sample = subject.space, subject.some_points(stream)
    names = space.names if names is None else [pick(space.names, name, "input") for name in names]
    axes = {name: space.names.index(name) for name in names}
    edges = {name: _edges(space.free[name], sample[:, axis]) for name, axis in axes.items()}
    grid = _Grid(axes, {name: space.free[name].to_cube(edges[name]) for name in names})
    shares = {name: np.diff(grid.edges[name]) / 2 for name in names}
    weight, volume = 1 / max(len(sample), 1), subject.region.volume().value
    density = {
        (a, b): np.minimum(volume * weight * grid.counts(sample, a, b) / np.outer(shares[a], shares[b]), 1)
        for a, b in grid.pairs
    }
    marginals = {name: weight * grid.counts(sample, name) / shares[name] for name in names}
    return Projections(edges, marginals, density, _least(subject, grid, sample, points, stream.child("search").rng()))


def _edges(limits: Input, coordinates: Array) -> Array:
    low, high = -1.0, 1.0
    if len(coordinates) > 1 and 0 < np.ptp(coordinates) < 2 * ZOOM_BELOW:
        margin = np.ptp(coordinates) / 5
        low, high = max(coordinates.min() - margin, low), min(coordinates.max() + margin, high)
    return bin_edges(limits, low, high)


def bin_edges(limits: Input, low: float, high: float) -> Array:
    """In the input's own units, for bins of equal width between two coordinates of the cube."""
    edges = limits.from_cube(np.linspace(low, high, BINS + 1))
    if not limits.integer:
        return edges
    # Bins hold whole numbers of integers, so that none is empty for want of a value.
    return np.append(np.unique(edges) - 0.5, edges[-1] + 0.5)


@dataclass(frozen=True)
class _Grid:
    axes: dict[str, int]
    edges: dict[str, Array]
    """In the cube."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(combinations(self.axes, 2))

    def shape(self, *names: str) -> tuple[int, ...]:
        return tuple(len(self.edges[name]) - 1 for name in names)

    def cells(self, cube: Array, *names: str) -> tuple[Array, Array]:
        """The rows that fall on the grid of these inputs, and the cell of each."""
        on_grid, bins = np.ones(len(cube), bool), []
        for name in names:
            values, edges = cube[:, self.axes[name]], self.edges[name]
            on_grid &= (values >= edges[0] - 1e-12) & (values <= edges[-1] + 1e-12)
            bins.append(np.searchsorted(edges[1:-1], values))
        return np.flatnonzero(on_grid), np.ravel_multi_index(tuple(bins), self.shape(*names))[on_grid]

    def counts(self, cube: Array, *names: str) -> Array:
        shape = self.shape(*names)
        return np.bincount(self.cells(cube, *names)[1], minlength=np.prod(shape)).reshape(shape)

    def best_rows(self, ranked: Array, pair: tuple[str, str]) -> tuple[Array, Array]:
        """The cells that hold a point, and the first such row of each."""
        rows, cells = self.cells(ranked, *pair)
        cells, first = np.unique(cells, return_index=True)
        return cells, rows[first]


def _least(
    subject: Subject, grid: _Grid, sample: Array, budget: int, rng: np.random.Generator
) -> dict[tuple[str, str], Array]:
    """One cloud of points serves every pair, and each round varies the best point of every cell (MAP-Elites)."""
    if not grid.pairs:
        return {}
    space, batch = subject.space, budget // SEARCH_ROUNDS
    cloud = space.uniform(batch, rng)
    for name, axis in grid.axes.items():
        cloud[:, axis] = rng.uniform(grid.edges[name][0], grid.edges[name][-1], batch)
    cloud = np.vstack([sample[:batch], space.snap(cloud)])
    scores = subject.region.score(cloud)
    for remaining in reversed(range(SEARCH_ROUNDS)):
        order = np.argsort(scores, kind="stable")
        cloud, scores = cloud[order], scores[order]
        best = {pair: grid.best_rows(cloud, pair) for pair in grid.pairs}
        if remaining:
            elite = cloud[np.concatenate([rows for _, rows in best.values()])]
            children = space.snap(_vary(elite, grid, batch, rng))
            cloud, scores = np.vstack([cloud, children]), np.concatenate([scores, subject.region.score(children)])
    least = {pair: np.full(grid.shape(*pair), np.nan) for pair in grid.pairs}
    for pair, (cells, rows) in best.items():
        least[pair].flat[cells] = scores[rows]
    return least


def _vary(elite: Array, grid: _Grid, count: int, rng: np.random.Generator) -> Array:
    parents, first, second = (elite[rng.integers(len(elite), size=count)] for _ in range(3))
    sizes = 10 ** rng.uniform(-1.5, 0, (count, 1))
    children = parents + sizes * (first - second) * (rng.random(parents.shape) < 0.5)
    # Some leap along one shown input: where that input hardly matters, a good point is as good in a far cell.
    leaps = rng.integers(2 * len(grid.axes), size=count)
    for number, (name, axis) in enumerate(grid.axes.items()):
        rows = leaps == number
        children[rows] = parents[rows]
        children[rows, axis] = rng.uniform(grid.edges[name][0], grid.edges[name][-1], rows.sum())
    return children.clip(-1, 1)
