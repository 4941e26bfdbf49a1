"""The match that a report describes, and the helpers that the sections about it share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from hmstudy.analysis.calibration import InputPosterior, posterior
from hmstudy.analysis.subject import Subject
from hmstudy.analysis.targets import TargetVerdicts
from hmstudy.analysis.uncertainty import uncertainty
from hmstudy.emulators.protocol import Emulator
from hmstudy.matching.history import History, Wave
from hmstudy.problem import Field, Problem, Target
from hmstudy.problem.inputs import shown
from hmstudy.report import views
from hmstudy.report.charts.panels import thinned
from hmstudy.report.sections.effort import Effort, judging, prediction_seconds
from hmstudy.report.wording import digits_for, listed, number, percent

MAX_WAVES, MAX_PAGES = 5, 4


@dataclass(frozen=True)
class Match:
    history: History
    effort: Effort
    brief: bool = False
    """Whether the match is one of several in a study, so that only its first and last waves are shown."""

    @cached_property
    def subject(self) -> Subject:
        return Subject.of(self.history)

    @cached_property
    def colour(self) -> str:
        return views.colour_of(self.history)

    @cached_property
    def waves(self) -> list[int]:
        """The numbers of the waves that the reader can choose among, newest first."""
        return list(
            thinned(pd.Series([wave.number for wave in reversed(self.history.waves)]), 2 if self.brief else MAX_WAVES)
        )

    def afford(self, used: list[Emulator], least: int, most: int, function: str, times: float = 1) -> int:
        return self.effort.points(times * prediction_seconds(used), least, most, used, function)

    @cached_property
    def verdicts(self) -> TargetVerdicts:
        points = self.afford(judging(self.history), 500, 20_000, "hm.ruled_out_by_target")
        return TargetVerdicts.of(self.subject, None, points, 0)

    @cached_property
    def moves(self) -> int:
        """The number of moves that the posterior's sampler can afford at each stage."""
        # Each target sharpens the posterior, and so adds to the stages of tempering.
        times = self._draws * (1 + len(self.subject.judged) ** 0.5)
        return self.afford(judging(self.history), 1, 20, "hm.posterior", times=times)

    @property
    def _draws(self) -> int:
        stored = len(self.history.waves[-1].sample)
        return min(max(stored, 10), 1000) if stored else 500

    @cached_property
    def posterior(self) -> InputPosterior:
        return posterior(self.subject, n=self._draws, moves=self.moves)

    @cached_property
    def draws(self) -> pd.DataFrame:
        """What the simulator would give over NROY space, with a column for each forecast and then each target."""
        problem, emulators = self.history.problem, self.subject.emulators
        count = min(
            self.afford(list(emulators.values()), 300, 2000, "hm.uncertainty"), len(self.history.waves[-1].sample)
        )
        names = [name for name in (*problem.forecasts, *problem.targets) if name in emulators]
        return uncertainty(self.subject, outputs=list(emulators), n=count)[names]

    @cached_property
    def quantiles(self) -> pd.DataFrame:
        return self.draws.quantile([0.025, 0.5, 0.975]).set_axis(["low", "median", "high"]).T

    @cached_property
    def conflicts(self) -> pd.DataFrame:
        return self.verdicts.by_pair()


def pages_of(names: list[str]) -> dict[str, list[str]]:
    pages = [names[start : start + views.PANELS] for start in range(0, len(names), views.PANELS)][:MAX_PAGES]
    return {" to ".join(dict.fromkeys([page[0], page[-1]])): page for page in pages}


def left_out(shown: int, names: list[str], function: str) -> str:
    """Return a sentence that says how many of `names` are shown, or an empty string if all are."""
    return f" {shown} of the {len(names):,} are shown; {function} gives any other." if shown < len(names) else ""


def describe_target(target: Target | Field | None) -> str:
    if target is None:
        return "forecast"
    if isinstance(target, Field):
        return f"{len(target.seen):,} values, with mean {shown(target.values.mean())}"
    if target.low == target.high:
        return f"{target.value:.8g}"
    if target.high == float("inf"):
        return f"at least {target.low:.8g}"
    return f"at most {target.high:.8g}" if target.low == -float("inf") else f"{target.low:.8g} to {target.high:.8g}"


def choices_left(shares: dict[str, float]) -> str:
    return listed((f"{choice} {percent(share, 2)}" for choice, share in shares.items()), 8)


def on_failures(problem: Problem) -> str:
    if problem.crashes_rule_out:
        return "Inputs at which a run would clearly fail are ruled out."
    return "A failure alone rules nothing out."


def checked_outputs(wave: Wave) -> list[str]:
    """Return the names of the outputs that a wave checked, with those that fail validation first."""
    return [row.output for row in sorted(wave.diagnostics.itertuples(), key=lambda row: row.valid)]


def precise(column: str, low: str, high: str, row: Any) -> str:
    """Format a row's value in `column` with enough digits to tell its `low` and `high` columns apart."""
    value = getattr(row, column)
    return number(value, digits_for(value, getattr(row, high) - getattr(row, low)))
