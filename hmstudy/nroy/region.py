"""NROY space as users see it."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.posterior import blocks
from hmstudy.errors import InputError
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.rejection import SHARD, count_survivors, reject
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.screen import Screen
from hmstudy.nroy.subset import subset_simulation
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Array, Problem, Space, Target, numeric_columns, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import IN_PROCESS, Workers, one_thread

SURVIVORS = 1000
MAX_SAMPLE = 10_000_000


@dataclass(frozen=True, eq=False)
class Survey:
    volume: Volume
    cube: Array
    """Uniform points; for an empty space, the one least implausible point found."""
    rows: Array | None = None
    """Which rows of a database they are."""


class NROY:
    """The inputs that are not ruled out yet. Unless `cutoff` or `nth` is given, the cut-off allows for the number of
    targets; `rule` says what is used."""

    def __init__(
        self, problem: Problem, emulators: Mapping[str, Any], *, cutoff: float | None = None, nth: int | None = None
    ) -> None:
        unknown = [name for name in emulators if name not in problem.outputs]
        judged = [name for name in emulators if name in problem.targets]
        if unknown or not judged:
            what = f"{unknown[0]!r} is not a target" if unknown else "no target has an emulator"
            raise InputError(f"{what}; the targets are {', '.join(problem.targets)}")
        rule = Rule.choose(len(judged), cutoff, nth)
        if rule.nth > len(judged):
            raise InputError(f"nth = {rule.nth} needs that many targets, and there are {len(judged)}")
        self._set(problem.space, [Cut(problem.space, problem.targets, emulators, rule)], None, Seed(0))

    @classmethod
    def of_cuts(cls, space: Space, cuts: Sequence[Cut], rows: pd.DataFrame | None, seed: Seed) -> "NROY":
        """With `rows`, the input space is those runs of a database."""
        nroy = cls.__new__(cls)
        nroy._set(space, cuts, rows, seed)
        return nroy

    def _set(self, space: Space, cuts: Sequence[Cut], rows: pd.DataFrame | None, seed: Seed) -> None:
        self.space, self.screen, self._rows, self._seed = space, Screen(space, cuts), rows, seed
        self._volume: Volume | None = None

    def with_volume(self, volume: Volume) -> "NROY":
        measured = copy(self)
        measured._volume = volume
        return measured

    @property
    def rule(self) -> Rule:
        return self.screen.cuts[-1].rule if self.screen.cuts else Rule()

    @property
    def targets(self) -> dict[str, Target]:
        """Those that some wave has judged."""
        return {output: judge.target for cut in self.screen.cuts for output, judge in cut.judges.items()}

    @property
    def emulators(self) -> dict[str, Any]:
        """The newest for each of `targets`."""
        return {output: judge.emulator for cut in self.screen.cuts for output, judge in cut.judges.items()}

    def keeps(self, cube: Array) -> Array:
        return self.screen.keeps(cube)

    def score(self, cube: Array) -> Array:
        return self.screen.score(cube)

    @one_thread
    def _by_block(self, function: Any, points: pd.DataFrame, dtype: type) -> Array:
        columns = numeric_columns(points, self.space.names)
        results: Array = np.empty(len(points), dtype)
        for block in blocks(len(points), self.screen.block):
            results[block] = function(self.space.columns_to_cube(columns, block))
        return results

    def contains(self, points: pd.DataFrame) -> Array:
        """Booleans. A point outside the ranges is judged like any other, by extrapolation."""
        return self._by_block(self.screen.keeps, points, bool)

    def implausibility(self, points: pd.DataFrame) -> Array:
        return self._by_block(self.screen.score, points, float)

    def implausibility_by_target(self, points: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(self.screen.score_by_target(self.space.to_cube(points)), index=points.index)

    def volume(
        self,
        survivors: int | None = None,
        *,
        points: int | None = None,
        seed: int | Seed | None = None,
        workers: Workers = IN_PROCESS,
    ) -> Volume:
        """The share of the input space that is left: from `survivors` points inside it, or from `points` in all."""
        stream = self._seed if seed is None else Seed.of(seed)
        if points is not None and self._rows is None:
            require_count("points", points)
            return count_survivors(self.screen, points, stream, workers)
        if survivors is not None or seed is not None:
            require_count("survivors", survivors := SURVIVORS if survivors is None else survivors, 2)
            return self.survey(survivors, stream, workers).volume
        if self._volume is None:
            self._volume = self.survey(SURVIVORS, stream, workers).volume
        return self._volume

    def sample(self, count: int, seed: int | Seed | None = None, *, workers: Workers = IN_PROCESS) -> pd.DataFrame:
        """Uniform points. An empty space gives none, and a database no more than it has left."""
        require_count("count", count, 0)
        if not count or (self._volume is not None and self._volume.value == 0):
            return self.space.from_cube(np.empty((0, self.space.dimension)))
        return self.points_of(self.survey(count, Seed.of(seed), workers))

    def points_of(self, survey: Survey) -> pd.DataFrame:
        if survey.rows is not None and self._rows is not None:
            return self._rows[list(self.space.inputs)].iloc[survey.rows].reset_index(drop=True)
        return self.space.from_cube(survey.cube if survey.volume.value else survey.cube[:0])

    def survey(self, count: int, seed: Seed, workers: Workers = IN_PROCESS) -> Survey:
        """The volume and a sample together, by whichever method suits."""
        if count > MAX_SAMPLE:
            raise InputError(f"a sample of {count:,} is past the limit of {MAX_SAMPLE:,}")
        if self._rows is not None:
            return self._survey_rows(count, seed, workers)
        volume, cube = reject(self.screen, count, seed, workers)
        if volume is None:
            pilot = cube
            volume, cube = subset_simulation(self.screen, count, seed, workers)
            if len(pilot) and not volume.value:  # a needle with no slope towards it, which only luck finds
                return Survey(count_survivors(self.screen, MAX_SAMPLE, seed, workers), pilot)
        return Survey(volume, cube)

    @cached_property
    def _row_cube(self) -> Array:
        return self.space.to_cube(self._rows)

    def _survey_rows(self, count: int, seed: Seed, workers: Workers) -> Survey:
        cube = self._row_cube
        shards = (cube[block] for block in blocks(len(cube), SHARD))
        inside = np.flatnonzero(np.concatenate(list(workers.map(partial(Screen.keeps, self.screen), shards))))
        share = len(inside) / len(cube)
        rows = seed.rng().permutation(inside)[:count]
        points = cube[rows] if len(rows) else cube[[np.argmin(self.score(cube))]]
        return Survey(Volume(share, share, share, "database", len(cube)), points, rows)

    def __repr__(self) -> str:
        return f"<NROY space: {self.rule}" + (f"; {self._volume}>" if self._volume else ">")
