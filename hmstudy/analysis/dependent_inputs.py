"""Sensitivity over a region in which the inputs depend on each other, as Kucherenko and others (2012) define it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject
from hmstudy.analysis.surfaces import SCRAMBLES, Surfaces, with_limits
from hmstudy.errors import InputError
from hmstudy.problem import Array, Space
from hmstudy.seeds import Seed

FEWEST_POINTS, CURVE_POINTS = 8 * SCRAMBLES, 12
# A redraw of one input tries its whole range so often, and then closes in on the point, which always ends.
FREE_TRIES, MOST_TRIES = 6, 60


@dataclass(frozen=True, eq=False)
class Region:
    space: Space
    cube: Array
    """A uniform sample, which is cut into `SCRAMBLES` equal parts."""
    inside: Callable[[Array], Array]
    seed: Seed

    @classmethod
    def of(cls, subject: Subject, within_nroy: bool, points: int, seed: Seed) -> "Region":
        """Return NROY space, or else all the feasible inputs."""
        space = subject.space
        cube = subject.sample(points, seed) if within_nroy else space.uniform(points, seed.rng())
        if len(cube) < FEWEST_POINTS:
            raise InputError(f"this needs {FEWEST_POINTS} points of the space, and there are {len(cube)}")
        inside = subject.region.keeps if within_nroy else space.allows
        return cls(space, cube[: len(cube) - len(cube) % SCRAMBLES], inside, seed)

    def indices(self, mean: Surfaces, with_draws: Surfaces) -> Array:
        """Return rows of first-order and then total indices, with columns of the value and its limits."""
        parts, moved = (
            np.split(np.arange(len(self.cube)), SCRAMBLES),
            list(map(self._redrawn, range(self.space.dimension))),
        )

        def of(surfaces: Surfaces, rows: Array) -> Array:
            outputs = np.atleast_3d(surfaces(self.cube[rows]))
            variance, bins = outputs.var(axis=0, ddof=1).sum(axis=1) + 1e-300, int(len(rows) ** 0.5 / 1.5)
            left = [_variance_within(_bins(column, bins), outputs) for column in self.cube[rows].T]
            changes = [
                np.mean((np.atleast_3d(surfaces(each[rows])) - outputs) ** 2, axis=0).sum(axis=1) for each in moved
            ]
            return np.vstack([1 - np.array(left) / variance, np.array(changes) / 2 / variance]) * (variance > 1e-299)

        drawn = of(with_draws, parts[0])
        table = with_limits(np.hstack([of(mean, rows) for rows in parts]), drawn - drawn[:, :1])
        for name in () if self.space.is_box else self.space.feasible.tied & set(self.space.varying):
            table[self.space.dimension + self.space.names.index(name)] = np.nan
        return table

    def _redrawn(self, axis: int) -> Array:
        """Return the sample with one input drawn again, given the others, from where the point stays inside."""
        rng, moved, rows = self.seed.child("redraw", axis).rng(), self.cube.copy(), np.arange(len(self.cube))
        low, high = -np.ones(len(rows)), np.ones(len(rows))
        for tries in range(MOST_TRIES):
            proposals = self.cube[rows]
            proposals[:, axis] = values = rng.uniform(low[rows], high[rows])
            found = self.inside(proposals := self.space.snap(proposals))
            moved[rows[found]] = proposals[found]
            if tries >= FREE_TRIES:
                below = values < self.cube[rows, axis]
                low[rows[below]], high[rows[~below]] = values[below], values[~below]
            if not len(rows := rows[~found]):
                break
        return moved

    def effects(self, mean: Surfaces, with_draws: Surfaces) -> Callable[[int], tuple[Array, Array]]:
        """Return a function from an axis to places along it, and to the output's mean and its limits at each."""
        means, draws = mean(self.cube)[:, 0], with_draws(self.cube[: len(self.cube) // 4])

        def along(axis: int) -> tuple[Array, Array]:
            bins = _bins(self.cube[:, axis], CURVE_POINTS)
            table = pd.DataFrame({"bin": bins, "place": self.cube[:, axis], "mean": means})
            table["part"] = table.groupby("bin").cumcount() % SCRAMBLES
            by_part = table.pivot_table("mean", "bin", "part").dropna()
            drawn = (
                pd.DataFrame(draws - draws[:, :1]).groupby(bins[: len(draws)]).mean().reindex(by_part.index).fillna(0)
            )
            places = table.groupby("bin")["place"].mean()[by_part.index]
            return places.to_numpy(), with_limits(by_part.to_numpy(), drawn.to_numpy())

        return along


def _bins(values: Array, count: int) -> Array:
    """Number the values by bins of about equal counts, or by their own levels if those are few."""
    levels, labels = np.unique(values, return_inverse=True)
    if len(levels) <= 2 * count:
        return labels
    return np.unique(np.searchsorted(np.quantile(values, np.arange(1, count) / count), values), return_inverse=True)[1]


def _variance_within(bins: Array, outputs: Array) -> Array:
    """Return each surface's pooled variance about its bins' means, summed over its parts."""
    means = np.zeros((bins.max() + 1, *outputs.shape[1:]))
    np.add.at(means, bins, outputs / np.bincount(bins)[bins, None, None])
    return np.sum((outputs - means[bins]) ** 2, axis=(0, 2)) / max(len(bins) - len(means), 1)
