"""What one wave rules out: its emulators against their targets, under a rule."""

from collections.abc import Mapping

import numpy as np

from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.judge import Judge
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Target


def take_points(cube: Array, rows: Array) -> Array:
    """Return `cube[rows]`, laid out so that each input's values are contiguous."""
    return cube if len(rows) == len(cube) else cube.T.take(rows, axis=1).T


class Cut:
    """One wave's test of points: a judge for each number, one for all fields, and the rule that joins them."""

    def __init__(self, judges: Mapping[str, Judge], rule: Rule, fields: FieldJudge | None = None) -> None:
        self.judges, self.rule, self.fields = dict(judges), rule, fields
        self._tests: list[Judge | FieldJudge] = [*self.judges.values(), *filter(None, [fields])]
        self._failure_rates = dict.fromkeys(self._tests, 1.0)

    @classmethod
    def plain(cls, targets: Mapping[str, Target], emulators: Mapping[str, Emulator], rule: Rule) -> "Cut":
        """Return a cut that judges each target that has an emulator by that emulator alone."""
        return cls({name: Judge(targets[name], emulators[name]) for name in targets if name in emulators}, rule)

    def scores(self, cube: Array) -> Array:
        """Return the implausibilities, with a row for each target and a column for each point."""
        return np.array([judge.score(cube) for judge in self._tests]).reshape(len(self._tests), len(cube))

    def survivors(self, cube: Array, slack: float = 1.0) -> Array:
        """Return the indices of the points whose implausibility is under `slack` times the cut-off.

        The target that ruled out the largest share when it was last tried is tried first.
        """
        rows, failures = np.arange(len(cube)), np.zeros(len(cube), np.int16)
        for judge in sorted(self._tests, key=self._failure_rates.__getitem__, reverse=True):
            failed = ~judge.passes(cube, slack * self.rule.cutoff)
            self._failure_rates[judge] = np.count_nonzero(failed) / len(failed)
            failures += failed
            alive = np.flatnonzero(failures < self.rule.nth)
            rows, failures, cube = rows[alive], failures[alive], take_points(cube, alive)
            if not len(rows):
                break
        return rows
