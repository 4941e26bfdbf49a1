"""What one wave rules out: its emulators against their targets, under a rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hmstudy.emulators.emulator import Emulator
from hmstudy.nroy.judge import ForeignJudge, Judge, RetrialJudge
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Space, Target


def take_points(cube: Array, rows: Array) -> Array:
    """`cube[rows]`, with each coordinate kept contiguous."""
    return cube if len(rows) == len(cube) else cube.T.take(rows, axis=1).T


class Cut:
    """`own_scale` is as for `Judge`. Where `last` has the emulator that one follows, see `RetrialJudge`."""

    def __init__(
        self,
        space: Space,
        targets: Mapping[str, Target],
        emulators: Mapping[str, Any],
        rule: Rule,
        own_scale: bool = False,
        last: Mapping[str, Emulator] | None = None,
    ) -> None:
        def judge(output: str, emulator: Any) -> Judge | ForeignJudge:
            if type(emulator) is not Emulator or emulator.space != space:
                return ForeignJudge(space, output, targets[output], emulator)
            if last and last.get(output, emulator) is not emulator:
                return RetrialJudge(targets[output], emulator, last[output])
            return Judge(targets[output], emulator, own_scale)

        self.rule = rule
        self.judges = {output: judge(output, emulators[output]) for output in targets if output in emulators}
        self._failure_rates = dict.fromkeys(self.judges, 1.0)

    def scores(self, cube: Array) -> Array:
        """A row for each target."""
        return np.array([judge.score(cube) for judge in self.judges.values()]).reshape(len(self.judges), len(cube))

    def survivors(self, cube: Array, slack: float = 1.0) -> Array:
        """The rows that stay under `slack` times the cut-off. The target that has ruled out most goes first."""
        rows, failures = np.arange(len(cube)), np.zeros(len(cube), np.int16)
        for output in sorted(self.judges, key=self._failure_rates.__getitem__, reverse=True):
            failed = ~self.judges[output].passes(cube, slack * self.rule.cutoff)
            self._failure_rates[output] = np.count_nonzero(failed) / len(failed)
            failures += failed
            alive = np.flatnonzero(failures < self.rule.nth)
            rows, failures, cube = rows[alive], failures[alive], take_points(cube, alive)
            if not len(rows):
                break
        return rows
