"""What the runs themselves show of one target, apart from what its emulator claims."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, chdtri

from hmstudy.emulators.diagnostics import LEAVE_ONE_OUT, OUT_OF_SAMPLE, Check
from hmstudy.emulators.fitting import UsableRuns
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.nroy.rule import THREE_SIGMA
from hmstudy.problem import Problem, Target

FEWEST_UNSEEN, FAR_OFF, DENSE_LEVELS = 5, 5.0, 10
# The share of an output's variance that a very good emulator leaves unexplained.
GREAT_SKILL = 0.01
# The likelihood-ratio statistic that the best of many forms can reach on pure noise.
BY_CHANCE = 30.0
# Honest bars, with tails a little heavier than a normal's, miss by three standard deviations this often.
USUAL_MISSES, CHANCE = 0.02, 0.05
# They never miss by this many.
SURPRISE = 8.0


@dataclass(frozen=True)
class Findings:
    target: Target
    least: float
    most: float
    """The range of the output over all runs."""
    unexplained: float
    """The share of the output's variance, on the emulator's scale, that is left when each run is predicted unseen."""
    checked: int
    """The number of runs that this comes from."""
    dense: bool
    """Whether there are runs enough for ten levels of every input, and no blind spot."""
    confirmed: bool
    """Whether runs that an emulator had not seen fell inside its error bars."""
    most_noise: float | None
    """The largest noise variance, on the emulator's scale, that repeated runs or the user allow. None if unknown."""

    @classmethod
    def of(cls, problem: Problem, emulator: Emulator, runs: UsableRuns, checks: Mapping[str, Check]) -> "Findings":
        """Return the findings for an emulator's target, from all runs so far and its checked predictions."""
        output, scale = emulator.output, emulator.scale
        (cube, outputs, _), target = runs.of(output), problem.numbers[output]
        left_out, unseen = checks.get(LEAVE_ONE_OUT), checks.get(OUT_OF_SAMPLE)
        unexplained, confirmed = 0.0, False
        if left_out:
            observed, mean = scale.forward(left_out.observed), scale.forward(left_out.mean)
            unexplained = float(np.mean((observed - mean) ** 2) / (observed.var() + 1e-300))
        if unseen and len(unseen.error) >= FEWEST_UNSEEN:
            gaps, errors = np.abs(unseen.observed - unseen.mean), np.abs(unseen.error)
            misses = int(((gaps > target.variance**0.5) & (errors > THREE_SIGMA)).sum())
            surprise = (gaps > THREE_SIGMA * target.variance**0.5) & (errors > SURPRISE)
            confirmed = not misses or (bdtrc(misses - 1, len(errors), USUAL_MISSES) > CHANCE and not surprise.any())

        points, noise_sd = Training.of(cube, scale.forward(outputs)), problem.known_of(output).noise_sd
        most_noise = None if noise_sd is None else noise_sd**2
        if most_noise is None and (repeats := len(outputs) - len(points)):
            most_noise = float(points.scatter.sum() / chdtri(repeats, 1 - CHANCE))
        dense = len(points) >= DENSE_LEVELS**problem.space.dimension and not emulator.unseen_share
        return cls(
            target,
            float(outputs.min()),
            float(outputs.max()),
            unexplained,
            len(left_out.error) if left_out else 0,
            dense,
            bool(confirmed),
            most_noise,
        )

    @classmethod
    def of_fields(cls, test: FieldTest) -> "Findings":
        """Return the findings for the observed fields, by the feature that tells most."""
        lead, scores, errors = test.model.features[0], test.model.scores[:, 0], test.model.left_out[0, :, 0]
        unexplained = float(np.mean(errors**2) / (scores.var() + 1e-300))
        most_noise = np.inf if lead.lead.training.replicates else lead.noise_declared
        ends = float(scores.min()), float(scores.max())
        target = Target(float(np.clip(test.observed[0], *ends)), 1.0)  # The test itself says if they are out of reach.
        return cls(target, *ends, unexplained, len(scores), False, test.confirmed, most_noise)

    @property
    def varied(self) -> bool:
        return self.least < self.most

    @property
    def unskilled(self) -> bool:
        """Whether the emulator explains no more than a search among many forms would of pure noise."""
        return self.varied and self.unexplained > np.clip(np.exp(-BY_CHANCE / max(self.checked, 1)), 0.5, 0.9)

    @property
    def far_off(self) -> bool:
        """Whether the emulator is very good, and the target lies many times the runs' range beyond them."""
        return self._falls_short_by(FAR_OFF)

    @property
    def plainly_missed(self) -> bool:
        """Whether the emulator is very good, no run comes near, and the design leaves no room for a surprise."""
        return self.dense and self._falls_short_by(1.0)

    def _falls_short_by(self, ranges: float) -> bool:
        gap = max(self.target.low - self.most, self.least - self.target.high)
        return self.unexplained < GREAT_SKILL and gap > ranges * (self.most - self.least) > 0

    @property
    def reached(self) -> bool:
        """Whether some run matches the target, or runs lie on both sides of it."""
        slack = THREE_SIGMA * self.target.variance**0.5
        return self.least <= self.target.high + slack and self.most >= self.target.low - slack
