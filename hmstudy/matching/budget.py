"""How large a match's waves are, and when it stops making them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Any

from hmstudy.errors import InputError
from hmstudy.matching.history import MAKING_STEPS, History
from hmstudy.problem import require_count, require_positive

MAX_WAVES, WAVES_TO_GET_THERE, USUAL_WAVES = 100, 10, 4


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The limits of a whole match, which count its earlier waves too. It stops at the first that it reaches."""

    max_runs: int | None = None
    max_hours: float | None = None
    until_converged: bool = False
    until_size: float | None = None

    def __post_init__(self) -> None:
        if self.max_runs is not None:
            require_count("max_runs", self.max_runs)
        if self.max_hours is not None:
            require_positive("max_hours", self.max_hours)
        if not isinstance(self.until_converged, bool):
            raise InputError(f"until_converged must be True or False, not {self.until_converged!r}")
        if self.until_size is not None:
            require_positive("until_size", self.until_size)
            if self.until_size >= 1:
                raise InputError(f"until_size is a share of the input space, such as 0.01, not {self.until_size}")

    def plain(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name)}

    def waves(self, asked: int | None, usual: int) -> int:
        """Return the most waves to make: as many as were `asked` for or, with a limit, enough to reach that."""
        if asked is not None:
            require_count("waves", asked)
            return asked
        return MAX_WAVES if self.max_runs or self.max_hours else WAVES_TO_GET_THERE if self.plain() else usual

    def waves_to_spend(self, schedule: Sequence[int], repeats: int, most: int) -> int:
        """Return how many waves of a schedule, up to `most`, it takes to spend `max_runs`."""
        costs = accumulate(repeats * schedule[min(wave, len(schedule) - 1)] for wave in range(most))
        return next((wave for wave, cost in enumerate(costs, 1) if cost >= (self.max_runs or math.inf)), most)

    def sure_sizes(self, sizes: Sequence[int]) -> Sequence[int]:
        """Return those of some planned sizes that can be checked against the limits beforehand."""
        return [min(size, self.max_runs or size) for size in sizes[:1]] if self.plain() else sizes

    def next_size(self, history: History, planned: int) -> int:
        if self.max_runs is None:
            return planned
        return min(planned, int((self.max_runs - history.cost) / history.settings.repeats + 1e-9))

    def seconds_left(self, history: History) -> float:
        """Return the time that the next wave's runs may take, which leaves as long to judge them as the last took."""
        if self.max_hours is None:
            return math.inf
        waves = history.every_wave
        judging = sum(spent for wave in waves[-1:] for step, spent in wave.seconds.items() if step not in MAKING_STEPS)
        return 3600 * self.max_hours - sum(sum(wave.seconds.values()) for wave in waves) - judging

    def why_stop(self, history: History) -> str:
        """Say which limit the match has reached, or nothing."""
        last = history.waves[-1] if history.waves else None
        if self.next_size(history, 1) < 1:
            return f"the budget of {self.max_runs:,} runs is spent"
        if self.seconds_left(history) <= 0:
            return f"the budget of {self.max_hours:g} hours is spent"
        if last and (self.until_converged or self.until_size) and last.status == "converged":
            return "the match has converged"
        # A space that is empty only because nothing has been found yet is not small enough.
        if last and self.until_size and 0 < last.volume.value <= self.until_size:
            return f"NROY space is no larger than the {100 * self.until_size:g}% that was asked for"
        return ""


def next_in(schedule: Sequence[int], history: History) -> int:
    """Return the size that a schedule gives a match's next wave."""
    return schedule[min(history.waves_of_runs, len(schedule) - 1)]


def schedule_of(runs_per_wave: Any) -> list[int]:
    """Return a list with the size of each wave, whose last stands for all later ones too, from it or from one size."""
    sizes = (
        list(runs_per_wave)
        if isinstance(runs_per_wave, Iterable) and not isinstance(runs_per_wave, str)
        else [runs_per_wave]
    )
    for size in sizes or [runs_per_wave]:
        require_count("runs_per_wave", size)
    return [int(size) for size in sizes]
