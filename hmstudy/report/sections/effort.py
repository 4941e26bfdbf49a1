"""The report's budget for evaluating emulators. Costs are estimated from their sizes, so reports are repeatable."""

from collections.abc import Iterable
from dataclasses import dataclass

from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import HmstudyError
from hmstudy.matching.history import History

# A step may overrun its share this many times to reach the fewest points that mean anything.
OVERRUN = 12
SECONDS_A_FLOP, SECONDS_A_CALL = 3e-11, 1e-4
# What a point of an emulator's realisations costs beyond three times its mean.
REALISATION_SECONDS = 1e-5
# In a panel of the matrix, about this many cells lack a good point.
SEARCHED_CELLS = 30


class TooCostlyError(HmstudyError):
    def __init__(self, function: str) -> None:
        super().__init__(f"With emulators this many or this large, this would hold up the report. {function} gives it.")


def judging(history: History) -> list[Emulator]:
    """Return the emulators that are needed to judge whether a point is in a match's NROY space."""
    tests = history.field_judge.tests if history.field_judge else []
    features = [feature for test in tests for feature in test.model.features[: test.model.judged]]
    return [judge.emulator for cut in history.nroy.screen.cuts for judge in cut.judges.values()] + features


def _mean_seconds(emulator: Emulator) -> float:
    return 2e-7 + emulator.correlated_runs * (2e-9 + 2 * emulator.space.dimension * SECONDS_A_FLOP)


def prediction_seconds(emulators: Iterable[Emulator]) -> float:
    return sum(_mean_seconds(emulator) + emulator.correlated_runs**2 * SECONDS_A_FLOP for emulator in emulators)


@dataclass(frozen=True)
class Effort:
    seconds: float
    """The time, roughly, that each step of the analysis may take on one core."""

    def points(self, each: float, least: int, most: int, using: Iterable[Emulator], function: str) -> int:
        """Return how many points, from `least` to `most`, a step can afford at `each` seconds a point.

        If even `least` would take too long, raise TooCostlyError, which names the `function` that the reader can call.
        """
        factorising = sum(emulator.correlated_runs**3 * SECONDS_A_FLOP for emulator in using)
        if factorising + least * each > OVERRUN * max(self.seconds, 0.5):
            raise TooCostlyError(function)
        return max(least, min(int(self.seconds / each), most))

    def search_steps(self, history: History, inputs: int, waves: int) -> int:
        """Return how many search steps a matrix of `inputs` inputs can afford in each of `waves` waves, or 0."""
        used, slopes = judging(history), history.problem.space.dimension + 2
        cell = slopes * sum(map(_mean_seconds, used)) + prediction_seconds(used) / 5
        panel = SEARCHED_CELLS * cell + 2 * SECONDS_A_CALL * len(used)
        try:
            return self.points(panel * inputs**2 / 2 * waves / 2, 4, 10, used, "hm.plot_pairs")
        except TooCostlyError:
            return 0

    def sensitivity_points(self, emulator: Emulator, outputs: int) -> tuple[int, int]:
        """Return how many points the Sobol indices and the main effects can afford, for each of `outputs` outputs."""
        mean, sharing = _mean_seconds(emulator), outputs**0.5
        drawn = 3 * mean + REALISATION_SECONDS * bool(emulator.correlated_runs)
        # Indices converge slowly, so they get four times a step's share.
        each = (2 * emulator.space.dimension + 2) * (mean + drawn / 32) / 4
        return (
            self.points(each * sharing, 1024, 4096, [emulator], "hm.sobol"),
            self.points(200 * drawn * sharing, 32, 128, [emulator], "hm.main_effects"),
        )
