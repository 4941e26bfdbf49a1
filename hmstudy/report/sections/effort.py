"""How many points the report can afford to give emulators. Costs come from their sizes, so reports are repeatable."""

from collections.abc import Iterable
from dataclasses import dataclass

from hmstudy.emulators.emulator import Emulator
from hmstudy.errors import HmstudyError

# A step may overrun its share this many times to reach the fewest points that mean anything.
OVERRUN = 12
SECONDS_A_FLOP = 3e-11


class TooCostlyError(HmstudyError):
    def __init__(self, function: str) -> None:
        super().__init__(f"With emulators this many or this large, this would hold up the report. {function} gives it.")


def _runs(emulator: Emulator) -> int:
    return len(emulator.training) * emulator.kernel.correlated


def mean_seconds(emulator: Emulator) -> float:
    return 2e-7 + _runs(emulator) * (2e-9 + 2 * emulator.space.dimension * SECONDS_A_FLOP)


def prediction_seconds(emulators: Iterable[Emulator]) -> float:
    return sum(mean_seconds(emulator) + _runs(emulator) ** 2 * SECONDS_A_FLOP for emulator in emulators)


@dataclass(frozen=True)
class Effort:
    seconds: float
    """Roughly what each step of the analysis may take on one core."""

    def points(self, each: float, least: int, most: int, using: Iterable[Emulator], function: str) -> int:
        """`each` is the seconds a point, and `function` what the reader can call if the report cannot afford it."""
        factorising = sum(_runs(emulator) ** 3 * SECONDS_A_FLOP for emulator in using)
        if factorising + least * each > OVERRUN * max(self.seconds, 0.5):
            raise TooCostlyError(function)
        return max(least, min(int(self.seconds / each), most))
