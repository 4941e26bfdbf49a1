"""The record of a match: its waves so far, from which everything else follows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pandas as pd

from hmstudy.emulators.emulator import Emulator
from hmstudy.matching.settings import Kind, Settings
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.region import NROY
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Problem
from hmstudy.seeds import Seed
from hmstudy.simulators.database import Database

Status = Literal["shrinking", "converged", "emulator-limited", "empty"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Wave:
    number: int
    kind: Kind
    runs: pd.DataFrame
    """`run`, inputs, outputs, `status`, `failure` and `held_back`."""
    emulators: dict[str, Emulator]
    """By output, forecasts included. An output that could not be emulated is absent, and named in `notes`."""
    rule: Rule
    volume: Volume
    sample: pd.DataFrame
    """Uniform over NROY space: inputs and `implausibility`."""
    validation: pd.DataFrame
    """A row a prediction: `output`, `check`, `observed`, `mean`, `variance`, `error` (standardised)."""
    diagnostics: pd.DataFrame
    """A row an emulator; see `emulators.diagnostics.Diagnostics`."""
    status: Status
    message: str
    """Why NROY space is as it is, in plain sentences."""
    parts: int = 1
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    """By step: `design`, `simulate`, `fit`, `screen`."""


def match_seed(seed: int | None, problem: Problem, replicate: int = 1) -> Seed:
    """Branches and sweep conditions are left out of the key, so that comparisons between them are paired."""
    return Seed.of(seed).child(*problem.inputs, replicate)


@dataclass(frozen=True, eq=False)
class History:
    problem: Problem
    settings: Settings
    seed: Seed
    waves: tuple[Wave, ...] = ()

    def then(self, wave: Wave) -> "History":
        return replace(self, waves=(*self.waves, wave))

    def until(self, wave: int) -> "History":
        return replace(self, waves=self.waves[:wave])

    def for_sending(self, emulators: bool = False) -> "History":
        """Light enough to go to a worker: the runs and sizes, and on request the newest emulators."""
        empty = pd.DataFrame()
        waves = [replace(wave, emulators={}, sample=empty, validation=empty) for wave in self.waves]
        if emulators:
            waves[-1] = replace(waves[-1], emulators=self.emulators)
        return replace(self, problem=replace(self.problem, simulator=None), waves=tuple(waves))

    @property
    def next_wave(self) -> int:
        return len(self.waves) + 1

    @property
    def emulators(self) -> dict[str, Emulator]:
        """The newest emulator of each output."""
        return {output: emulator for wave in self.waves for output, emulator in wave.emulators.items()}

    @property
    def runs(self) -> pd.DataFrame:
        tables = [wave.runs.assign(wave=wave.number) for wave in self.waves]
        if not tables:
            return pd.DataFrame(columns=["run", *self.problem.inputs, *self.problem.outputs, "status", "wave"])
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def nroy(self) -> NROY:
        if not self.waves:
            return self.nroy_of([])
        last = self.waves[-1]
        nroy = self.until(last.number - 1).nroy_after(last.emulators, last.rule)
        return nroy.with_volume(last.volume)

    def nroy_after(self, emulators: dict[str, Emulator], rule: Rule) -> NROY:
        """What would be left if the next wave had these emulators.

        In the paper each wave's cut is final. An adaptive emulator has seen all runs, so it judges every point anew.
        """
        space, targets = self.problem.space, self.problem.targets_at
        if self.settings.strategy == "adaptive":
            newest = self.emulators | emulators
            return self.nroy_of([Cut(space, targets(self.next_wave), newest, rule, True, last=self.emulators)])
        stages = [*((wave.emulators, wave.rule) for wave in self.waves), (emulators, rule)]
        return self.nroy_of([Cut(space, targets(number), *stage) for number, stage in enumerate(stages, 1)])

    def nroy_of(self, cuts: list[Cut]) -> NROY:
        simulator = self.problem.simulator
        rows = simulator.rows(self.problem) if isinstance(simulator, Database) else None
        return NROY.of_cuts(self.problem.space, cuts, rows=rows, seed=self.seed.child("nroy", len(self.waves)))
