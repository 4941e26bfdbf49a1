"""The class through which users query, measure and sample NROY space."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.emulators.protocol import Emulator, as_emulator
from hmstudy.errors import InputError
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.domains import MAX_SAMPLE, Box, Domain, Survey
from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.judge import Judge
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.screen import Screen
from hmstudy.nroy.subset import moved_from
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Array, Field, Problem, Target, require_count
from hmstudy.progress import counted, stage
from hmstudy.seeds import Seed
from hmstudy.workers import IN_PROCESS, Workers, blocks, one_thread

SURVIVORS = 1000
FEWEST_TO_MOVE, MOST_COPIES = 100, 20
"""A tiny space is not searched for again if so many of its points are known, and so few copies of each are needed."""
EDGE = 1 + 2e-6
"""The edge of the cube, with room for the rounding of a saved number."""


@with_explanations
class NROY:
    """The inputs that are not ruled out yet (NROY), given a problem and emulators of its targets.

    A match has one as `HistoryMatch.nroy`. Make your own to judge with emulators that were fitted elsewhere.

    Args:
        problem: The `hm.Problem`, for its inputs and targets.
        emulators: An emulator for some or all of the targets that are single numbers, by name. Any object serves whose
            `predict(points)` takes a DataFrame and gives a mean and a variance for each row.
        cutoff: The implausibility at which an input is ruled out. The default is 3. Unless `nth` is given, it is raised
            where so many targets would together lose the true input more than 1% of the time.
        nth: Judge an input by the n-th largest of its implausibilities over the targets. The default is the largest.

    Raises:
        InputError: If no target has an emulator, or a name is that of a field or of no output.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> nroy = hm.NROY(problem, match.emulators, cutoff=2)
        >>> points = nroy.sample(100, seed=1)
        >>> bool(nroy.contains(points).all()), bool(nroy.implausibility(points).max() < 2)
        (True, True)
    """

    def __init__(
        self, problem: Problem, emulators: Mapping[str, Any], *, cutoff: float | None = None, nth: int | None = None
    ) -> None:
        unknown = [name for name in emulators if name not in problem.outputs]
        if fields := [name for name in emulators if name in problem.fields]:
            raise InputError(f"{fields[0]!r} is a field, which is judged from its runs. Add them to an hm.HistoryMatch")
        judged = {
            name: as_emulator(each, problem.space, name) for name, each in emulators.items() if name in problem.targets
        }
        if unknown or not judged:
            what = f"{unknown[0]!r} is not a target" if unknown else "no target has an emulator"
            raise InputError(f"{what}; the targets are {', '.join(problem.targets)}")
        rule = Rule.choose(len(judged), cutoff, nth)
        rule.require_targets(len(judged))
        self._set(Box(problem.space), Screen(problem.space, [Cut.plain(problem.numbers, judged, rule)]), Seed(0))

    @classmethod
    def of_cuts(cls, domain: Domain, cuts: Sequence[Cut], seed: Seed, crashes: Judge | None = None) -> "NROY":
        """Return the part of a domain that passes every cut. A match makes its NROY space in this way.

        Args:
            domain: The points that may be drawn, which are a box or the rows of a database.
            cuts: The tests that a point must pass, oldest first.
            seed: The default seed of `volume`.
            crashes: The judge of whether a run would fail, if that rules its inputs out.
        """
        nroy = cls.__new__(cls)
        nroy._set(domain, Screen(domain.space, cuts, crashes), seed)
        return nroy

    def _set(self, domain: Domain, screen: Screen, seed: Seed) -> None:
        self.domain, self.space, self.screen, self._seed = domain, domain.space, screen, seed
        self._volume: Volume | None = None
        self._found = pd.DataFrame()

    def as_measured(self, volume: Volume, sample: pd.DataFrame) -> "NROY":
        """Return the same space with its `volume` known, and a uniform `sample` from which to draw more points."""
        measured = copy(self)
        measured._volume, measured._found = volume, sample if volume.method == "subset simulation" else sample.head(0)
        return measured

    @property
    def rule(self) -> Rule:
        """The newest rule by which points are judged, with its `cutoff` and `nth`."""
        return self.screen.cuts[-1].rule if self.screen.cuts else Rule()

    @property
    def targets(self) -> dict[str, Target]:
        """The single numbers that some wave has judged, by name."""
        return {output: judge.target for cut in self.screen.cuts for output, judge in cut.judges.items()}

    @property
    def fields(self) -> FieldJudge | None:
        """The judge of the observed fields, if any has been judged."""
        return self.screen.cuts[-1].fields if self.screen.cuts else None

    @property
    def judged(self) -> dict[str, Target | Field]:
        """The numbers and the fields that some wave has judged, by name."""
        return self.targets | (self.fields.targets if self.fields else {})

    @property
    def emulators(self) -> dict[str, Emulator]:
        """The newest emulator of each of `targets`, by name."""
        return {output: judge.emulator for cut in self.screen.cuts for output, judge in cut.judges.items()}

    def keeps(self, cube: Array) -> Array:
        """Return whether each row of `cube`, a point in [-1, 1]^d, is in NROY space."""
        return self.screen.keeps(cube)

    def score(self, cube: Array) -> Array:
        """Return the implausibility of each row of `cube`, a point in [-1, 1]^d."""
        return self.screen.score(cube)

    @one_thread
    def _by_block(self, function: Any, points: pd.DataFrame, outside: bool | float) -> Array:
        columns = self.space.columns(points)
        results = np.full(len(points), outside)
        for block in counted("screening blocks", list(blocks(len(points), self.screen.block))):
            cube = self.space.columns_to_cube(columns, block)
            inside = slice(None) if max(cube.max(), -cube.min()) <= EDGE else np.abs(cube).max(axis=1) <= EDGE
            results[block][inside] = function(cube[inside])
        return results

    def contains(self, points: pd.DataFrame) -> Array:
        """Return whether each point is in NROY space.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            A boolean array of shape `(len(points),)`. It is false for a point that breaks a range or a constraint.
        """
        return self._by_block(self.screen.keeps, points, False)

    def implausibility(self, points: pd.DataFrame) -> Array:
        """Return each point's implausibility, with those of the targets joined by the `rule`.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            An array of shape `(len(points),)`. It is infinite for a point that breaks a range or a constraint.
        """
        return self._by_block(self.screen.score, points, np.inf)

    def implausibility_by_target(self, points: pd.DataFrame) -> pd.DataFrame:
        """Return each point's implausibility for each target alone.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            A DataFrame with the index of `points` and a column for each target that has been judged.
        """
        return pd.DataFrame(self.screen.score_by_target(self.space.to_cube(points)), index=points.index)

    def volume(
        self,
        survivors: int | None = None,
        *,
        points: int | None = None,
        seed: int | Seed | None = None,
        workers: Workers = IN_PROCESS,
    ) -> Volume:
        """Estimate the share of the input space that is left, with a 95% interval.

        With no arguments, a match's space gives the estimate that its last wave made.

        Args:
            survivors: Sample until so many points are found inside the space. The default is 1,000.
            points: Judge exactly so many points instead, however few survive.
            seed: The seed of the sample. The default is fixed, so that asking again gives the same.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            A `Volume`, whose `value`, `low` and `high` are shares from 0 to 1.
        """
        stream = self._seed if seed is None else Seed.of(seed)
        if points is not None:
            require_count("points", points)
            return self.domain.measure(self.screen, points, stream, workers)
        if survivors is not None or seed is not None:
            require_count("survivors", survivors := SURVIVORS if survivors is None else survivors, 2)
            return self.survey(survivors, stream, workers).volume
        if self._volume is None:
            self._volume = self.survey(SURVIVORS, stream, workers).volume
        return self._volume

    def sample(self, count: int, seed: int | Seed | None = None, *, workers: Workers = IN_PROCESS) -> pd.DataFrame:
        """Draw points uniformly from NROY space.

        Args:
            count: The number of points.
            seed: The seed of the sample. By default, each call draws a new one.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            A DataFrame with `count` rows and a column for each input, in your own units. An empty space gives no rows,
            and a database at most those that are left.
        """
        require_count("count", count, 0)
        if not count or (self._volume is not None and self._volume.value == 0):
            return self.space.from_cube(np.empty((0, self.space.dimension)))
        if len(self._found) >= FEWEST_TO_MOVE and count <= MOST_COPIES * len(self._found):
            with stage("sampling NROY space"):
                cube = moved_from(self.screen, self.space.to_cube(self._found), count, Seed.of(seed))
            return self.space.from_cube(cube)
        return self.survey(count, Seed.of(seed), workers).points

    def candidates(self, count: int, seed: Seed, workers: Workers, runs: pd.DataFrame) -> pd.DataFrame:
        """Draw up to `count` uniform points that can still be run after `runs`, from `seed` and on `workers`."""
        if len(self._found) or not self.volume().value:
            return self.sample(count, seed, workers=workers)
        return self.domain.candidates(self.screen, count, seed, workers, runs)

    def survey(self, count: int, seed: Seed, workers: Workers = IN_PROCESS) -> Survey:
        """Return the volume together with a sample of up to `count` points, drawn from `seed` on `workers`."""
        if count > MAX_SAMPLE:
            raise InputError(f"a sample of {count:,} is past the limit of {MAX_SAMPLE:,}")
        return self.domain.survey(self.screen, count, seed, workers)

    def __repr__(self) -> str:
        return f"<NROY space: {self.rule}" + (f"; {self._volume}>" if self._volume else ">")
