"""Where points may lie: anywhere in the box of the inputs' ranges, or only at the rows of a database."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from hmstudy.nroy.rejection import SHARD, count_survivors, reject
from hmstudy.nroy.screen import Screen
from hmstudy.nroy.subset import subset_simulation, towards_least_implausible
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Array, Space
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import Workers, blocks

MAX_SAMPLE = 10_000_000


@dataclass(frozen=True, eq=False)
class Survey:
    """The size of an NROY space, and a uniform sample of it."""

    volume: Volume
    cube: Array
    """The sample in the cube or, if the space is empty, the one least implausible point that was found."""
    points: pd.DataFrame
    """The sample in the user's units."""


class Domain(ABC):
    """The set of points at which the simulator can be run."""

    space: Space
    size: float
    """The number of distinct points that can be run."""

    @abstractmethod
    def survey(self, screen: Screen, count: int, seed: Seed, workers: Workers) -> Survey:
        """Measure the share of the domain that a screen keeps, and draw up to `count` uniform points of it."""

    @abstractmethod
    def measure(self, screen: Screen, points: int, seed: Seed, workers: Workers) -> Volume:
        """Measure the share of the domain that a screen keeps, by judging `points` points, or every row of a table."""

    @abstractmethod
    def candidates(self, screen: Screen, count: int, seed: Seed, workers: Workers, runs: pd.DataFrame) -> pd.DataFrame:
        """Draw up to `count` uniform points that a screen keeps, and that can still be run after `runs`."""

    @abstractmethod
    def least_implausible(self, screen: Screen, count: int, seed: Seed, runs: pd.DataFrame) -> pd.DataFrame:
        """Return up to `count` points that can still be run after `runs`, where a screen comes nearest to keeping."""

    @abstractmethod
    def nearest(self, cube: Array) -> pd.DataFrame:
        """Return points of the domain that stand in for these points of the cube."""

    @abstractmethod
    def to_run(self, points: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Return these points or, where they cannot be run, the nearest that can and that are not among `runs`."""


class Box(Domain):
    """The domain of every point inside the inputs' ranges that meets the constraints."""

    def __init__(self, space: Space) -> None:
        self.space, self.size = space, math.inf

    @stage("sampling NROY space")
    def survey(self, screen: Screen, count: int, seed: Seed, workers: Workers) -> Survey:
        volume, cube = reject(screen, count, seed, workers)
        if volume is None:
            pilot = cube
            volume, cube = subset_simulation(screen, count, seed, workers)
            if len(pilot) and not volume.value:  # a needle with no slope towards it, which only luck finds
                volume, cube = self.measure(screen, int(MAX_SAMPLE / self.space.draw_cost), seed, workers), pilot
        return Survey(volume, cube, self.space.from_cube(cube if volume.value else cube[:0]))

    def measure(self, screen: Screen, points: int, seed: Seed, workers: Workers) -> Volume:
        return count_survivors(screen, points, seed, workers)

    def candidates(self, screen: Screen, count: int, seed: Seed, workers: Workers, runs: pd.DataFrame) -> pd.DataFrame:
        return self.survey(screen, count, seed, workers).points

    def least_implausible(self, screen: Screen, count: int, seed: Seed, runs: pd.DataFrame) -> pd.DataFrame:
        return self.space.from_cube(towards_least_implausible(screen, count, seed))

    def nearest(self, cube: Array) -> pd.DataFrame:
        return self.space.from_cube(cube)

    def to_run(self, points: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        return points


class Rows(Domain):
    """The domain made of the rows of a table of inputs. Sizes are counted exactly, and no row is run twice."""

    def __init__(self, space: Space, rows: pd.DataFrame) -> None:
        self.space, self.size, self._rows = space, len(rows), rows[list(space.inputs)]

    @cached_property
    def _cube(self) -> Array:
        return self.space.to_cube(self._rows)

    def survey(self, screen: Screen, count: int, seed: Seed, workers: Workers) -> Survey:
        cube = self._cube
        shards = (cube[block] for block in blocks(len(cube), SHARD))
        inside = np.flatnonzero(np.concatenate(list(workers.map(partial(Screen.keeps, screen), shards))))
        share = len(inside) / len(cube)
        rows = seed.rng().permutation(inside)[:count]
        points = cube[rows] if len(rows) else cube[[np.argmin(screen.score(cube))]]
        volume = Volume(share, share, share, "database", len(cube))
        return Survey(volume, points, self._rows.iloc[rows].reset_index(drop=True))

    def measure(self, screen: Screen, points: int, seed: Seed, workers: Workers) -> Volume:
        return self.survey(screen, 1, seed, workers).volume

    def candidates(self, screen: Screen, count: int, seed: Seed, workers: Workers, runs: pd.DataFrame) -> pd.DataFrame:
        rows = self.survey(screen, len(self._rows), seed, workers).points
        return rows[~at_points_of(rows, runs, self.space)].drop_duplicates().head(count)

    def least_implausible(self, screen: Screen, count: int, seed: Seed, runs: pd.DataFrame) -> pd.DataFrame:
        rows = self._rows.iloc[np.argsort(screen.score(self._cube), kind="stable")]
        return rows[~at_points_of(rows, runs, self.space)].drop_duplicates().head(count)

    def nearest(self, cube: Array) -> pd.DataFrame:
        rows = self._rows.drop_duplicates()
        return rows.iloc[nearest_rows(self.space.to_cube(rows), cube)]

    def to_run(self, points: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        return Rows(self.space, self._rows[~at_points_of(self._rows, runs, self.space)]).nearest(
            self.space.to_cube(points)
        )


def at_points_of(points: pd.DataFrame, others: pd.DataFrame, space: Space) -> Array:
    """Return whether each row of `points` has exactly the inputs of some row of `others`."""
    ours, theirs = (pd.MultiIndex.from_frame(space.as_numbers(table)) for table in (points, others))
    return ours.isin(theirs)


def nearest_rows(cube: Array, wanted: Array) -> Array:
    """Return, for each wanted point in turn, the index of the nearest row of `cube` that is not yet taken."""
    squares, taken = (cube**2).sum(axis=1), []
    for point in wanted[: len(cube)]:
        taken.append(int(np.argmin(squares - 2 * (cube @ point))))
        squares[taken[-1]] = np.inf
    return np.array(taken)
