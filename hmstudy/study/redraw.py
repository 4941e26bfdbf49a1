"""Appendix D of the paper: draw a wave's design, or its stepwise noise, many times, and repair the wave."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.truth import Score
from hmstudy.emulators.emulator import Emulator
from hmstudy.matching.design import design_wave
from hmstudy.matching.history import History, Wave
from hmstudy.matching.wave import analyse_wave
from hmstudy.store.records import REDRAWS
from hmstudy.study.events import Ran, simulate_rest
from hmstudy.workers import Workers

LEVEL = 0.75
"""A wave has levelled off if it keeps more than this share of the space; too early, if a repair keeps less of that."""

Scoring = Callable[[History], Score]


@dataclass(frozen=True)
class Trial:
    what: str
    draw: int
    runs: pd.DataFrame
    like: dict[str, Emulator] | None = None


@dataclass(frozen=True, eq=False)
class Draw:
    row: dict[str, Any]
    wave: Wave

    @classmethod
    def of(cls, what: str, draw: int, history: History, wave: Wave, scoring: Scoring) -> "Draw":
        volume, diagnostics = wave.volume, wave.diagnostics
        row = {"what": what, "draw": draw, "nroy": volume.value, "nroy_low": volume.low, "nroy_high": volume.high}
        row |= {count: int(diagnostics[count].sum()) for count in ("terms", "active_inputs")}
        row |= {"truth_kept": scoring(history.then(wave)).truth_kept, "valid": bool(diagnostics["valid"].all())}
        return cls(row, wave)

    @property
    def rank(self) -> tuple[bool, float]:
        """The smallest space alone would pick the most overconfident emulator, so validating comes first."""
        return not self.row["valid"], self.row["nroy"]


def _attempt(history: History, scoring: Scoring, trial: Trial) -> Draw:
    wave = analyse_wave(history, trial.runs, redraw=0 if trial.like else trial.draw, like=trial.like)
    return Draw.of(trial.what, trial.draw, history, wave, scoring)


def _design(history: History, count: int, draw: int) -> pd.DataFrame:
    return design_wave(history, count, redraw=draw)


@dataclass(frozen=True)
class Redrawing:
    history: History
    """Up to the wave before."""
    original: Wave
    repairs: dict[str, Any]
    scoring: Scoring
    workers: Workers

    def run(
        self, count: int, names: list[str], journal: dict[str, pd.DataFrame]
    ) -> Generator[Ran, None, tuple[Wave, pa.Table]]:
        """The wave to carry on from, and a row for each draw."""
        runs, draws, trials = self.original.runs.drop(columns="held_back"), range(1, self.repairs["draws"] + 1), []
        if "design" in self.repairs["what"]:
            for draw, design in enumerate(self.workers.map(partial(_design, self.history, count), draws), 1):
                made = yield from simulate_rest(self.history, design, names[draw], journal, self.workers, draw)
                trials.append(Trial("design", draw, made))
        if "fit" in self.repairs["what"]:
            trials += [Trial("fit", draw, runs) for draw in draws]

        tried = list(self._attempts(trials))
        best = min(tried, key=lambda draw: draw.rank)
        if best.row["valid"]:
            tried += self._attempts([Trial("refit", best.row["draw"], runs, best.wave.emulators)])
        original = Draw.of("original", 0, self.history, self.original, self.scoring)
        chosen = min([original, *(draw for draw in tried if draw.row["valid"])], key=lambda draw: draw.rank)
        wave = replace(chosen.wave, seconds=self.original.seconds | chosen.wave.seconds)
        return wave, self._table(original, tried, chosen)

    def _attempts(self, trials: list[Trial]) -> Iterator[Draw]:
        return self.workers.map(partial(_attempt, self.history, self.scoring), trials)

    def _table(self, original: Draw, tried: list[Draw], chosen: Draw) -> pa.Table:
        before = self.history.waves[-1].volume.value if self.history.waves else 1.0
        size, repaired = original.row["nroy"], chosen.row["nroy"]
        shared = {
            "original": self.repairs["branch"],
            "previous_nroy": before,
            "levelled_off": size > LEVEL * before and repaired < LEVEL * size,
        }
        rows = [draw.row | shared | {"chosen": draw is chosen} for draw in (original, *tried)]
        return pa.Table.from_pylist(rows, REDRAWS)
