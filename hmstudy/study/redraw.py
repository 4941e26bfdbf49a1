"""Appendix D of the paper: draw a wave's design, or its stepwise noise, many times, and repair the wave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.truth import Score
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.protocol import Emulator
from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.driver import design_wave, run_design
from hmstudy.matching.history import Ensemble, History, Wave
from hmstudy.store.wave_tables import REDRAWS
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
        """Lower is better. The smallest space alone would pick the most overconfident emulator, so validity leads."""
        return not self.row["valid"], self.row["nroy"]


def _attempt(history: History, scoring: Scoring, trial: Trial) -> Draw:
    draw, fit = (0, partial(_refit, trial.like)) if trial.like else (trial.draw, None)
    wave = analyse_wave(history, Ensemble(trial.runs), draw=draw, fit=fit)
    return Draw.of(trial.what, trial.draw, history, wave, scoring)


def _refit(like: dict[str, Any], request: FitRequest) -> Emulator:
    return like[request.output].refitted(request.cube, request.outputs)


def _design(history: History, size: int, draw: int) -> pd.DataFrame:
    return design_wave(history, size, draw=draw)


@dataclass(frozen=True)
class Redrawing:
    history: History
    """The match up to the wave before."""
    original: Wave
    repairs: dict[str, Any]
    scoring: Scoring
    workers: Workers

    def run(
        self, size: int, ensembles: list[str], begun: dict[str, pd.DataFrame], record: Callable[[str, pa.Table], None]
    ) -> tuple[Wave, pa.Table]:
        """Return the wave to carry on from, and a row for each draw. `ensembles` names each draw's runs."""
        runs, draws, trials = self.original.ensemble.runs, range(1, self.repairs["draws"] + 1), []
        if "design" in self.repairs["what"]:
            for draw, design in enumerate(self.workers.map(partial(_design, self.history, size), draws), 1):
                history = replace(self.history, unfinished=begun.get(ensembles[draw], self.history.unfinished))
                made = run_design(history, design, partial(record, ensembles[draw]), self.workers, draw)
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
