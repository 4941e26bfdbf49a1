"""The history of a match: its waves so far, from which everything else follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.domains import Box, Domain
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.region import NROY
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Problem
from hmstudy.seeds import Seed
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.running import domain_of
from hmstudy.simulators.runs import no_runs, unmarked
from hmstudy.strategies.protocol import Judgement, Settings

Status = Literal["shrinking", "converged", "emulator-limited", "searching", "empty"]
MAKING_STEPS = ("design", "simulate")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The runs of one wave, with what is known of how they came about."""

    runs: pd.DataFrame
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Wave(Judgement):
    kind: str
    runs: pd.DataFrame
    """`run`, the inputs, the outputs, `status`, `failure`, any further columns, and `held_back`."""
    volume: Volume
    sample: pd.DataFrame
    """Uniform points of NROY space, with their `implausibility`."""
    validation: pd.DataFrame
    """A row for each checked prediction: `output`, `check`, `observed`, `mean`, `variance` and `error`."""
    diagnostics: pd.DataFrame
    """A row for each emulator, with the fields of `emulators.diagnostics.Diagnostics`."""
    status: Status
    message: str
    """Why NROY space is as it is, in plain sentences."""
    wants_repeats: bool = False
    """Whether the status turns on noise that only repeated runs could show."""
    wants_search: bool = False
    """Whether a space that is called empty should still be searched once."""
    parts: int = 1
    notes: tuple[str, ...] = ()
    ensemble_notes: tuple[str, ...] = ()
    """Those of the notes that came with the runs, and that could not be worked out from them again."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each step took: `design`, `simulate`, `fit` and `screen`."""

    @property
    def making_seconds(self) -> dict[str, float]:
        return {step: spent for step, spent in self.seconds.items() if step in MAKING_STEPS}

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.runs.drop(columns="held_back"), self.ensemble_notes, self.making_seconds)


@dataclass(frozen=True, eq=False)
class History:
    """One match. It never changes: each step gives a new history."""

    problem: Problem
    settings: Settings
    seed: Seed
    domain: Domain
    waves: tuple[Wave, ...] = ()
    unfinished: pd.DataFrame = field(default_factory=no_runs)
    """The runs that the next wave has already."""
    size: int | None = None
    """How many points were last asked for in a wave."""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    """That of the simulator which made the runs, as far as it is known."""

    @classmethod
    def start(cls, problem: Problem, settings: Settings, seed: int | None, replicate: int = 1) -> "History":
        """Return a match with no waves. Its random numbers do not depend on its settings, so comparisons are paired."""
        return cls(problem, settings, Seed.of(seed).child(*problem.inputs, replicate), domain_of(problem))

    @property
    def replicate(self) -> int:
        return self.seed.key[-1]

    def then(self, wave: Wave) -> "History":
        return replace(self, waves=(*self.waves, wave), unfinished=no_runs())

    def until(self, wave: int) -> "History":
        return replace(self, waves=self.waves[:wave], unfinished=no_runs())

    def for_sending(self) -> "History":
        """Return a copy that is light enough to go to a worker: the sizes, and the runs' single targets."""
        kept = ["run", *self.problem.inputs, *self.problem.numbers, "status"]
        bare: dict[str, Any] = {"emulators": {}, "field_models": (), "field_test": None}
        bare |= dict.fromkeys(("sample", "validation"), pd.DataFrame())
        waves = [replace(wave, runs=wave.runs[kept], **bare) for wave in self.waves]
        return History(self.problem.without_simulator, self.settings, self.seed, Box(self.problem.space), tuple(waves))

    @property
    def next_wave(self) -> int:
        return len(self.waves) + 1

    @property
    def emulators(self) -> dict[str, Emulator]:
        """The newest emulator of each output that is a single number."""
        return {output: emulator for wave in self.waves for output, emulator in wave.emulators.items()}

    @cached_property
    def field_judge(self) -> FieldJudge | None:
        return _field_judge(self.waves, self.problem)

    @cached_property
    def field_emulators(self) -> dict[str, FieldEmulator]:
        """The emulator of each output that is a series or a map."""
        models: dict[str, list[tuple[int, FieldModel]]] = {}
        for number, wave in enumerate(self.waves):
            stage = sum(earlier.field_test is not None for earlier in self.waves[:number])
            for model in wave.field_models:
                for name in model.patterns:
                    models.setdefault(name, []).append((stage, model))
        return {name: FieldEmulator(name, each, self.field_judge) for name, each in models.items()}

    @property
    def runs(self) -> pd.DataFrame:
        """The runs of the finished waves, each with its `wave`."""
        if not self.waves:
            return pd.DataFrame(columns=["run", *self.problem.inputs, *self.problem.outputs, "status", "wave"])
        return pd.concat([wave.runs.assign(wave=wave.number) for wave in self.waves], ignore_index=True)

    @property
    def every_run(self) -> pd.DataFrame:
        """The runs of the finished waves, and then those of the next."""
        if self.unfinished.empty:
            return self.runs
        begun = unmarked(self.unfinished).assign(held_back=False, wave=self.next_wave)
        return pd.concat([self.runs, begun], ignore_index=True) if self.waves else begun

    @cached_property
    def nroy(self) -> NROY:
        if not self.waves:
            return NROY.of_cuts(self.domain, [], self.seed.child("nroy", 0))
        return self.until(len(self.waves) - 1).nroy_after(self.waves[-1]).with_volume(self.waves[-1].volume)

    def nroy_after(self, judgement: Judgement) -> NROY:
        """Return what would be left if the next wave judged so."""
        cuts = self.settings.strategy.region([*self.waves, judgement])
        if fields := _field_judge([*self.waves, judgement], self.problem):
            cuts[-1] = Cut(cuts[-1].judges, cuts[-1].rule, fields)
        return NROY.of_cuts(self.domain, cuts, self.seed.child("nroy", len(self.waves)))


def _field_judge(waves: Sequence[Judgement], problem: Problem) -> FieldJudge | None:
    tests = [wave.field_test for wave in waves if wave.field_test]
    return FieldJudge(tests, problem.fields) if tests else None
