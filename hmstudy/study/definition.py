"""A study, from Python or from a file, checked whole before any work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hmstudy.arguments import unknown, with_explanations
from hmstudy.errors import InputError
from hmstudy.examples.builtin import builtin
from hmstudy.matching.budget import USUAL_WAVES, Budget
from hmstudy.matching.driver import default_size
from hmstudy.problem import Problem
from hmstudy.simulators.running import all_runs_of
from hmstudy.simulators.shipping import Shipped, find_function, shipped
from hmstudy.store.manifest import Arm
from hmstudy.store.steps import TARGETS, under
from hmstudy.store.wave_tables import KEYS, WAVES
from hmstudy.strategies.names import BUILT_IN_NAMES, OPTIONS, settings_of, strategy_of
from hmstudy.strategies.own import FITS, Strategy
from hmstudy.strategies.protocol import BaseStrategy, Design, Lengths, Settings
from hmstudy.study.keys import first_mistake, naming
from hmstudy.study.perfect_model import require_drawable
from hmstudy.study.schema import BranchKeys, StudyKeys
from hmstudy.study.stated_problems import problems_of
from hmstudy.study.sweeps import varied

TAKEN_BY_SUMMARIES = (
    "survived",
    "size",
    "reached",
    "empty",
    "ended",
    "replicates",
    "total_seconds",
    "noise",
    "waves",
    "truth",
)


@dataclass(frozen=True)
class DatabasePlan:
    """A database to match on, built from `source`'s simulator when it is absent."""

    path: Path | None
    runs: int
    source: Problem
    columns: Mapping[str, str]


@with_explanations
class Study:
    """A replicated comparison of strategies on problems, for `hm.run_study`. It takes every key of a study file.

    `problems` maps names to an `hm.Problem` or to a built-in problem's name, and `branches` to an `hm.Strategy` or a
    built-in strategy's name. Either may be a list of built-in names. `sweep` maps settings to lists of values, and
    `scores` maps names to functions of a match. With `perfect_model`, each replicate draws its own true input.
    """

    def __init__(
        self,
        *,
        problems: Mapping[str, Any] | Sequence[str] | None = None,
        branches: Mapping[str, Any] | Sequence[str] | None = None,
        replicates: int | None = None,
        waves: int | None = None,
        runs_per_wave: int | Sequence[int] | None = None,
        seed: int | None = None,
        name: str | None = None,
        sweep: Mapping[str, Any] | None = None,
        scores: Mapping[str, Any] | None = None,
        perfect_model: bool | None = None,
        max_runs: int | None = None,
        max_hours: float | None = None,
        until_converged: bool | None = None,
        until_size: float | None = None,
        cutoff: float | None = None,
        nth: int | None = None,
        design: Design | None = None,
        repeats: int | None = None,
        survivors: int | None = None,
        degree: int | None = None,
        lengths: Lengths | None = None,
        redraw: Mapping[str, Any] | None = None,
        database: Mapping[str, Any] | None = None,
        earlier: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        targets: Mapping[str, Any] | None = None,
        simulator: Mapping[str, Any] | None = None,
        forecasts: Sequence[str] | None = None,
        missing: Sequence[float] | None = None,
        declared: Mapping[str, Any] | None = None,
        deterministic: bool | None = None,
        constraints: Sequence[str] | None = None,
        crashes_rule_out: bool | None = None,
        approximations: Mapping[str, Any] | None = None,
        truth: str | None = None,
        priors: Mapping[str, Any] | None = None,
        candidates: Mapping[str, float] | None = None,
        **respelled: Any,
    ) -> None:
        keys = {key: value for key, value in locals().items() if key in StudyKeys.model_fields} | respelled
        self._read({key: value for key, value in keys.items() if value is not None}, "", Path.cwd(), "study", True)

    @classmethod
    def of_keys(cls, typed: dict[str, Any], text: str, folder: Path, default_name: str, open_code: bool) -> "Study":
        """Return the study that a file's keys state. Its simulators are opened only if `open_code`."""
        study = cls.__new__(cls)
        study._read(typed, text, folder, default_name, open_code)
        return study

    def _read(self, typed: dict[str, Any], text: str, folder: Path, default_name: str, open_code: bool) -> None:
        try:
            keys = StudyKeys.model_validate(typed)
        except ValidationError as error:
            raise InputError(first_mistake(error)) from None
        self.name, self.text, self.folder = keys.name or default_name, text, folder
        self.seed, self.replicates, self.runs_per_wave = keys.seed, keys.replicates, keys.runs_per_wave
        self.budget = Budget(**keys.model_dump(include={each.name for each in fields(Budget)}))
        self.waves, self.perfect_model = self.budget.waves(keys.waves, USUAL_WAVES), keys.perfect_model
        self.earlier, self.sweep, self.redraw = keys.earlier, keys.sweep.grid(), keys.redraw
        self.options = keys.model_dump(include=set(OPTIONS), exclude_none=True)
        self.problems = problems_of(keys, self.name, folder, open_code)
        self.builtins = {name: given for name, given in keys.problems.items() if isinstance(given, str)}
        self.strategies = {name: _strategy(name, given, folder) for name, given in keys.branches.items()}
        self.scores = {name: _score(name, code, folder) for name, code in keys.scores.items()}
        self.database = _database_plan(keys, self.problems, folder)
        _check_settings(self)
        _check_variations(self)

    @property
    def branches(self) -> tuple[str, ...]:
        return tuple(self.strategies)

    def sizes_for(self, name: str) -> list[int]:
        """Return the size of each of a problem's first waves. The last stands for all later ones too."""
        known = builtin(self.builtins[name]).runs_per_wave if name in self.builtins else None
        return list(self.runs_per_wave) or [known or default_size(self.problems[name])]

    def settings(self, branch: str, swept: Mapping[str, Any] = {}) -> Settings:
        """Return a branch's settings, under one condition of the sweep."""
        strategy = self.strategies[branch].with_parameters(under(f"branches.{branch}.", swept))
        return settings_of(strategy, **self.options | {key: value for key, value in swept.items() if key in OPTIONS})

    def has_code_for(self, arm: Arm) -> bool:
        """Return whether a stored arm has parts of the user's own, and this study has that branch."""
        branch = arm.repairs["branch"] if arm.repairs else arm.branch
        return bool(arm.plugins and arm.waves) and branch in self.strategies

    def settings_for(self, arm: Arm) -> Settings:
        return self.settings(arm.repairs["branch"] if arm.repairs else arm.branch, arm.swept)

    def __repr__(self) -> str:
        branches, problems = ", ".join(self.branches), ", ".join(self.problems)
        return f"<Study {self.name!r}: {branches} on {problems}, {self.replicates:,} replicate(s)>"


def _strategy(name: str, given: Any, folder: Path) -> BaseStrategy:
    with naming("branches" if given == name else f"branches.{name}"):
        if isinstance(given, BranchKeys):
            code = {role: each for role in ("emulator", "design") if (each := getattr(given, role))}
            loaded: dict[str, Any] = {
                role: each if each in FITS else find_function(each, folder) for role, each in code.items()
            }
            given = Strategy(**given.model_dump() | loaded) if given.model_fields_set else name
        strategy = strategy_of(given)
        if re.fullmatch(BUILT_IN_NAMES, name) and strategy.name != name:
            raise InputError("this is the name of a built-in strategy; choose another for your own")
        return strategy.ready_to_send()


def _score(name: str, code: Any, folder: Path) -> Shipped:
    with naming(f"scores.{name}"):
        if not name.isidentifier() or name in (*KEYS.names, *WAVES.names, *OPTIONS, *TAKEN_BY_SUMMARIES):
            raise InputError("a score's name must be one word, and not that of a column of the table of waves")
        return shipped(code, folder)


def _database_plan(keys: StudyKeys, problems: dict[str, Problem], folder: Path) -> DatabasePlan | None:
    if keys.database is None:
        return None
    [source, *others] = problems.values()
    if others or all_runs_of(source) is not None:
        raise InputError("database: this table is for one problem, whose function or command can build it")
    path = folder / Path(keys.database.path).expanduser() if keys.database.path else None
    return DatabasePlan(path, keys.database.runs, source, keys.database.columns)


def _check_settings(study: Study) -> None:
    fewest_targets = min(problem.tests for problem in study.problems.values())
    study.settings(study.branches[0]).rule(1).require_targets(fewest_targets)
    for key in study.sweep.keys() & OPTIONS:
        for value in study.sweep[key]:
            with naming(f"sweep.{key}"):
                study.settings(study.branches[0], {key: value}).rule(1).require_targets(fewest_targets)
    if redraw := study.redraw:
        if study.budget.plain() or any(problem.approximations for problem in study.problems.values()):
            raise InputError("redraw: this needs waves of fixed sizes, so no budget and no approximations")
        for branch in set(redraw.branches or ()) - set(study.branches):
            raise InputError(f"redraw.branches: {unknown('branch', branch, study.branches)}")
        if max(redraw.waves or [0]) > study.waves:
            raise InputError(f"redraw.waves: must be from 1 to {study.waves}, the study's waves")
    if "noise" in study.sweep and (study.builtins.keys() != study.problems.keys() or study.database):
        raise InputError(
            "sweep.noise: this scales the noise of built-in problems, so it needs problems and no database"
        )


def _check_variations(study: Study) -> None:
    """Check the sweep's keys that have dots in them, and that a perfect-model experiment can be made."""
    for key, values in study.sweep.items():
        with naming(f"sweep.{key}"):
            target = key.removeprefix(TARGETS).rpartition(".")[0] if key.startswith(TARGETS) else ""
            if target and not any(target in problem.targets for problem in study.problems.values()):
                raise InputError(f"no problem has a target {target!r}")
            if key.startswith("branches.") and not any(under(f"branches.{name}.", {key: 0}) for name in study.branches):
                raise InputError(f"write branches.NAME.PARAMETER, where NAME is one of {', '.join(study.branches)}")
            if study.perfect_model and key.startswith(TARGETS) and key.endswith(".value"):
                raise InputError("a perfect-model experiment draws its own observations, so these would not be used")
            for name, strategy in study.strategies.items() if key in ("degree", "lengths") else ():
                if isinstance(strategy, Strategy) and strategy.takes(key):
                    raise InputError(
                        f"this may be the paper's setting or the parameter of {name}. For that, write "
                        f"branches.{name}.{key}; for the paper's, sweep it in a study without {name}"
                    )
            for value in values if "." in key else ():
                for branch in study.branches:
                    study.settings(branch, {key: value})
                for problem in study.problems.values():
                    varied(problem, {key: value})
    for problem in study.problems.values() if study.perfect_model else ():
        with naming("perfect_model"):
            require_drawable(problem)
