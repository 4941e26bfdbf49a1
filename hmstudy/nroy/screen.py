"""The cuts of all waves together, applied to points of the cube."""

from collections.abc import Sequence

import numpy as np

from hmstudy.emulators.protocol import BLOCK
from hmstudy.nroy.cut import Cut, take_points
from hmstudy.nroy.judge import Judge
from hmstudy.nroy.rule import THREE_SIGMA, Rule
from hmstudy.problem import Array, Space
from hmstudy.workers import blocks, one_thread


class Screen:
    """All that a point must pass to be in NROY space: the constraints, the cuts, and any judge of crashes."""

    def __init__(self, space: Space, cuts: Sequence[Cut], crashes: Judge | None = None) -> None:
        self.space, self.cuts, self.crashes = space, list(cuts), crashes
        # A crash rules a point out whatever the rule for the targets, so it is a cut of its own.
        self._all_cuts = [*self.cuts, *([Cut({"": crashes}, Rule())] if crashes else [])]
        self.cutoff = cuts[-1].rule.cutoff if cuts else THREE_SIGMA
        self.block = int(np.clip(32 * BLOCK // space.dimension, 4096, 2 * BLOCK))

    @property
    def cost(self) -> int:
        """The number of runs, over all emulators, that a point which passes is correlated with."""
        emulators = [judge.emulator for cut in self._all_cuts for judge in cut.judges.values()]
        emulators += [
            each for cut in self.cuts if cut.fields for test in cut.fields.tests for each in test.model.features
        ]
        return sum(emulator.correlated_runs for emulator in emulators)

    @one_thread
    def keeps(self, cube: Array, level: float | None = None) -> Array:
        """Return whether each point's `score` is below `level`, which by default is the cut-off."""
        kept = np.zeros(len(cube), bool)
        for block in blocks(len(cube), self.block):
            points, rows = cube[block], np.arange(block.start, block.stop)
            if not self.space.is_box:
                alive = np.flatnonzero(self.space.allows(points))
                points, rows = take_points(points, alive), rows[alive]
            for cut in self._all_cuts:
                if not len(rows):
                    break
                alive = cut.survivors(points, 1.0 if level is None else level / self.cutoff)
                points, rows = take_points(points, alive), rows[alive]
            kept[rows] = True
        return kept

    @one_thread
    def score(self, cube: Array) -> Array:
        """Return each point's highest implausibility over the waves, each rescaled to the last wave's cut-off.

        It is infinite where a constraint is broken.
        """
        scores = np.where(self.space.allows(cube), 0, np.inf)
        for block in blocks(len(cube), self.block):
            for cut in self._all_cuts:
                combined = cut.rule.combine(cut.scores(cube[block])) * (self.cutoff / cut.rule.cutoff)
                np.maximum(scores[block], combined, out=scores[block])
        return scores

    @one_thread
    def score_by_target(self, cube: Array) -> dict[str, Array]:
        """Return, for each target, each point's highest implausibility over the waves."""
        scores: dict[str, Array] = {}
        for cut in self.cuts:
            for output, judge in cut.judges.items():
                highest = scores.setdefault(output, np.zeros(len(cube)))
                for block in blocks(len(cube), self.block):
                    np.maximum(highest[block], judge.score(cube[block]), out=highest[block])
            scores |= cut.fields.score_by_field(cube) if cut.fields else {}
        return scores
