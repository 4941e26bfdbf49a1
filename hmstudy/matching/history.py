"""The history of a match: its waves so far, from which everything else follows."""

from collections.abc import Mapping, Sequence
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
from hmstudy.nroy.judge import Judge
from hmstudy.nroy.region import NROY
from hmstudy.nroy.volume import Volume
from hmstudy.problem import APPROXIMATION, Problem, Target
from hmstudy.seeds import Seed
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.running import domain_of
from hmstudy.simulators.runs import joined, no_runs, unmarked
from hmstudy.strategies.protocol import Judgement, Settings

Status = Literal["shrinking", "converged", "emulator-limited", "searching", "empty"]
MAKING_STEPS = ("design", "simulate")
REVISION = "revision"
"""The kind of a wave that judges the earlier runs under a revised problem."""
NO_CRASH = Target(0.0, 0.05)
"""What the true input gives for the output that is 1 if a run fails and 0 if it works."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The runs of one wave, with what is known of how they came about."""

    runs: pd.DataFrame
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Wave(Judgement):
    """One finished wave of a match, with its runs, its emulators and what it left of the input space.

    Its `volume` is the size of NROY space after it, which `status` and `message` explain.
    """

    kind: str
    runs: pd.DataFrame
    """`run`, the inputs, the outputs, `status`, `failure`, any further columns, and `held_back`."""
    cheap_runs: pd.DataFrame = field(default_factory=no_runs)
    """The runs of the approximations, each with its model's name in the column `approximation`."""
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
    """The notes that came with the runs, and that could not be worked out from them again."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each step took: `design`, `simulate`, `fit` and `screen`."""

    @property
    def making_seconds(self) -> dict[str, float]:
        return {step: spent for step, spent in self.seconds.items() if step in MAKING_STEPS}

    @property
    def cost(self) -> float:
        """What its runs cost, in runs of the simulator."""
        return len(self.runs) + sum(
            self.problem.approximations[name].cost for name in self.cheap_runs.get(APPROXIMATION, ())
        )

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.every_run.drop(columns="held_back"), self.ensemble_notes, self.making_seconds)

    @property
    def every_run(self) -> pd.DataFrame:
        return joined([self.runs, self.cheap_runs]) if len(self.cheap_runs) else self.runs


@dataclass(frozen=True, eq=False)
class Revision:
    """A change of problem. The waves before it stay as they were judged, and their runs are carried over."""

    before: "History"
    earlier: Mapping[str, Any]
    """The value that each added input had until then."""
    date: str
    runs: pd.DataFrame
    """The simulator's runs of all earlier waves, as the new problem sees them."""
    cheap_runs: pd.DataFrame


@dataclass(frozen=True, eq=False)
class History:
    """One match as it stands, as `Results.history` returns it. It never changes, as each step gives a new history.

    Attributes:
        problem: The `hm.Problem`, as it was last revised.
        settings: The strategy, and settings such as `cutoff`.
        seed: The stream from which the match's random numbers follow.
        domain: The points at which runs can be made.
        waves: The waves that were judged under this problem, each with its `runs`, `volume`, `sample` and `status`.
            After a revision, the first of them judges all the earlier runs.
        unfinished: A DataFrame of the runs that the next wave has already.
        size: The number of points that were last asked for in a wave.
        fingerprint: The fingerprint of the simulator that made the runs, as far as it is known.
        revision: The latest revision of the problem, if there has been one.
    """

    problem: Problem
    settings: Settings
    seed: Seed
    domain: Domain
    waves: tuple[Wave, ...] = ()
    unfinished: pd.DataFrame = field(default_factory=no_runs)
    size: int | None = None
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    revision: Revision | None = None

    @classmethod
    def start(cls, problem: Problem, settings: Settings, seed: int | None, replicate: int = 1) -> "History":
        """Return a match of a `problem` that has no waves yet.

        Its random numbers follow from `seed` and `replicate`, and not from its `settings`, so that comparisons are
        paired.
        """
        return cls(problem, settings, Seed.of(seed).child(*problem.inputs, replicate), domain_of(problem))

    @property
    def replicate(self) -> int:
        """The match's number among the replicates of a study, counted from 1."""
        return self.seed.key[-1]

    def then(self, wave: Wave) -> "History":
        """Return the match with one more finished `wave`."""
        return replace(self, waves=(*self.waves, wave), unfinished=no_runs())

    def until(self, wave: int) -> "History":
        """Return the match as it stood after the `wave` of this number, under the problem of that time."""
        if self.revision and wave < self.first_wave:
            return replace(self.revision.before.until(wave), size=self.size, fingerprint=self.fingerprint)
        return self.with_waves(wave + 1 - self.first_wave)

    def with_waves(self, count: int) -> "History":
        """Return the match with only the first `count` of the waves that were judged under this problem."""
        return replace(self, waves=self.waves[:count], unfinished=no_runs())

    @property
    def stages(self) -> list["History"]:
        """The match as it stood just before each revision, and then as it is."""
        return [*(self.revision.before.stages if self.revision else ()), self]

    @property
    def every_wave(self) -> list[Wave]:
        """All the finished waves in order, including those before any revision."""
        return [wave for stage in self.stages for wave in stage.waves]

    @property
    def first_wave(self) -> int:
        """The number of the first wave under this problem."""
        return self.revision.before.next_wave if self.revision else 1

    @property
    def waves_of_runs(self) -> int:
        """How many waves there are, not counting revisions."""
        return sum(len(stage.waves[bool(stage.revision) :]) for stage in self.stages)

    @property
    def cost(self) -> float:
        """What the finished waves' runs have cost, in runs of the simulator."""
        return sum(wave.cost for wave in self.every_wave)

    def with_code_of(self, problem: Problem) -> "History":
        """Return the match with the simulator, priors and candidates of a `problem` that is otherwise its own."""
        problem = replace(problem, spans=self.problem.spans) if self.revision else problem
        return replace(self, problem=problem, domain=domain_of(problem))

    def for_sending(self) -> "History":
        """Return a copy that is light enough to go to a worker: the sizes, and the runs' single targets."""
        kept = ["run", *self.problem.inputs, *self.problem.numbers, "status"]
        bare: dict[str, Any] = {"emulators": {}, "field_models": (), "field_test": None, "crashes": None}
        bare |= dict.fromkeys(("sample", "validation", "cheap_runs"), pd.DataFrame())
        waves = [replace(wave, runs=wave.runs.reindex(columns=kept), **bare) for wave in self.waves]
        return History(self.problem.without_simulator, self.settings, self.seed, Box(self.problem.space), tuple(waves))

    @property
    def next_wave(self) -> int:
        """The number that the next wave will have."""
        return self.first_wave + len(self.waves)

    @property
    def emulators(self) -> dict[str, Emulator]:
        """The newest emulator of each output that is a single number."""
        return {output: emulator for wave in self.waves for output, emulator in wave.emulators.items()}

    @cached_property
    def field_judge(self) -> FieldJudge | None:
        """The judge of the observed fields, or None if no wave has judged any."""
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
        """The simulator's runs of the finished waves, each with its `wave`."""
        none = pd.DataFrame(columns=["run", *self.problem.inputs, *self.problem.outputs, "status", "wave"])
        carried = [self.revision.runs] if self.revision else []
        return joined([none, *carried, *(wave.runs.assign(wave=wave.number) for wave in self.waves)])

    @property
    def cheap_runs(self) -> pd.DataFrame:
        """The approximations' runs of the finished waves, including those of any that a revision has dropped."""
        carried = [self.revision.cheap_runs] if self.revision else []
        return joined([*carried, *(wave.cheap_runs.assign(wave=wave.number) for wave in self.waves)])

    @property
    def every_run(self) -> pd.DataFrame:
        """The runs of the finished waves, and then those of the next. The approximations' are among them."""
        begun = unmarked(self.unfinished).assign(held_back=False, wave=self.next_wave)
        return joined([self.runs, self.cheap_runs, begun]).sort_values("wave", kind="stable", ignore_index=True)

    @cached_property
    def nroy(self) -> NROY:
        """The inputs that are not ruled out yet, as an `hm.NROY`."""
        if not self.waves:
            return NROY.of_cuts(self.domain, [], self.seed.child("nroy", 0))
        last = self.waves[-1]
        return self.with_waves(len(self.waves) - 1).nroy_after(last).as_measured(last.volume, last.sample)

    def nroy_after(self, judgement: Judgement) -> NROY:
        """Return the NROY space that would be left if the next wave made this `judgement`."""
        cuts = self.settings.strategy.region([*self.waves, judgement])
        if fields := _field_judge([*self.waves, judgement], self.problem):
            cuts[-1] = Cut(cuts[-1].judges, cuts[-1].rule, fields)
        crashes = Judge(NO_CRASH, judgement.crashes) if judgement.crashes else None
        return NROY.of_cuts(self.domain, cuts, self.seed.child("nroy", len(self.waves)), crashes)


def _field_judge(waves: Sequence[Judgement], problem: Problem) -> FieldJudge | None:
    tests = [wave.field_test for wave in waves if wave.field_test]
    return FieldJudge(tests, problem.fields) if tests else None
