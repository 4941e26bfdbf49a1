"""A study file, read and checked whole before any work starts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pydantic import ValidationError

from hmstudy.errors import InputError
from hmstudy.examples.builtin import BUILT_IN, builtin
from hmstudy.files.decoding import open_text
from hmstudy.matching.budget import USUAL_WAVES, Budget
from hmstudy.matching.driver import default_size
from hmstudy.problem import Approximation, Field, Problem, Target
from hmstudy.simulators.command import Command
from hmstudy.simulators.database import Database
from hmstudy.simulators.function import Function
from hmstudy.simulators.protocol import Simulator
from hmstudy.simulators.running import all_runs_of
from hmstudy.simulators.shipping import find_function
from hmstudy.strategies.names import OPTIONS, settings_of
from hmstudy.strategies.protocol import Settings
from hmstudy.study.forgiving_toml import parse_toml
from hmstudy.study.keys import first_mistake, unknown
from hmstudy.study.schema import Redraw, SimulatorKeys, StudyKeys, prior_of

MAX_BYTES = 10**6
TABLES_OF_NAMES = ("inputs", "targets", "declared", "simulator", "priors", "candidates", "earlier")


@dataclass(frozen=True)
class DatabasePlan:
    """A database to match on, built from `source`'s simulator when it is absent."""

    path: Path | None
    runs: int
    source: Problem
    columns: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Study:
    """What a study file asks for."""

    name: str
    text: str
    folder: Path
    seed: int
    waves: int
    replicates: int
    branches: tuple[str, ...]
    runs_per_wave: tuple[int, ...]
    budget: Budget
    earlier: Mapping[str, Any]
    """The value that an input had in the runs before it was added, for a revision."""
    options: Mapping[str, Any]
    """The keys of `Settings` that were given."""
    problems: Mapping[str, Problem]
    builtins: Mapping[str, str]
    sweep: Mapping[str, tuple[Any, ...]]
    redraw: Redraw | None
    database: DatabasePlan | None

    def sizes_for(self, name: str) -> list[int]:
        """Return the size of each of a problem's first waves. The last stands for all later ones too."""
        known = builtin(self.builtins[name]).runs_per_wave if name in self.builtins else None
        return list(self.runs_per_wave) or [known or default_size(self.problems[name])]

    def settings(self, branch: str, **overrides: Any) -> Settings:
        return settings_of(branch, **{**self.options, **overrides})


def load_study(path: str | PathLike[str], *, simulator: bool = True) -> Study:
    """Read a study file. With `simulator=False` its function or command, which may be elsewhere, is not opened."""
    path = Path(path)
    with _naming(str(path)):
        if not path.is_file():
            raise InputError("there is no such study file; `hmstudy init` writes one to start from")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"this is past the limit of {MAX_BYTES / 1e6:g} MB for a study file")
        with open_text(path) as file:
            return parse_study(file.read(), path.absolute().parent, path.stem, simulator=simulator)


def parse_study(text: str, folder: Path, default_name: str = "study", *, simulator: bool = True) -> Study:
    typed = parse_toml(normalize("NFC", text))
    _refuse_stray_keys(typed)
    try:
        keys = StudyKeys.model_validate(typed)
    except ValidationError as error:
        raise InputError(first_mistake(error)) from None
    name = keys.name or default_name
    problems = _builtin_problems(keys, folder) if keys.problems else {name: _own_problem(keys, folder, simulator)}
    budget = Budget(**keys.model_dump(include={each.name for each in fields(Budget)}))
    study = Study(
        **keys.model_dump(include={"seed", "replicates", "branches", "runs_per_wave", "earlier"}),
        waves=budget.waves(keys.waves, USUAL_WAVES),
        budget=budget,
        name=name,
        text=text,
        folder=folder,
        options=keys.model_dump(include=set(OPTIONS), exclude_none=True),
        problems=problems,
        builtins={name: name for name in keys.problems},
        sweep=keys.sweep.model_dump(exclude_unset=True),
        redraw=keys.redraw,
        database=_database_plan(keys, problems, folder),
    )
    _check_settings(study)
    return study


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error.__cause__


def _refuse_stray_keys(typed: dict[str, Any]) -> None:
    """Name a top-level key that was added at the end of the file, where TOML puts it in the last table."""
    for table, entries in typed.items():
        if table.lower() in TABLES_OF_NAMES and isinstance(entries, dict):
            for key, value in entries.items():
                is_range = isinstance(value, dict) or (
                    table.lower() == "inputs" and isinstance(value, list) and key != "constraints"
                )
                if key in StudyKeys.model_fields and key not in SimulatorKeys.model_fields and not is_range:
                    raise InputError(f"{key} is under [{table}]; move it to the top of the file, above every table")


def _targets(keys: StudyKeys, folder: Path) -> dict[str, Target | Field]:
    targets = {}
    for name, target in keys.targets.items():
        with _naming(f"targets.{name}"):
            targets[name] = target.build(folder)
    return targets


def _further_arguments(keys: StudyKeys) -> dict[str, Any]:
    """Return the arguments of `Problem` that a built-in problem may be given too, apart from the targets."""
    declared = {}
    for name, output in keys.declared.items():
        with _naming(f"declared.{name}"):
            declared[name] = output.build()
    plain = keys.model_dump(include={"forecasts", "missing", "deterministic", "crashes_rule_out", "candidates"})
    return plain | {"declared": declared, "priors": {name: prior_of(each) for name, each in keys.priors.items()}}


def _builtin_problems(keys: StudyKeys, folder: Path) -> dict[str, Problem]:
    for name in keys.problems:
        if name not in BUILT_IN:
            raise InputError(f"problems: {unknown('built-in problem', name, BUILT_IN)}")
    if keys.constraints or keys.approximations:
        raise InputError("problems: a built-in problem takes no constraints or approximations")
    if keys.inputs or keys.simulator:
        raise InputError("problems: built-in problems bring their own [inputs] and [simulator]; give one or the other")
    problems = {name: builtin(name).problem for name in keys.problems}
    if len(problems) > 1 and (keys.targets or keys.forecasts):
        raise InputError("problems: [targets] and forecasts can go with one built-in problem, not several")
    return {
        name: replace(problem, targets=_targets(keys, folder) or problem.targets, **_further_arguments(keys))
        for name, problem in problems.items()
    }


def _own_problem(keys: StudyKeys, folder: Path, open_simulator: bool) -> Problem:
    if not (keys.inputs and keys.targets):
        lacking = "targets" if keys.inputs else "inputs"
        raise InputError(f'there is no [{lacking}]. A study needs [inputs] and [targets], or problems = ["f1", ...]')
    inputs = {}
    for name, limits in keys.inputs.items():
        with _naming(f"inputs.{name}"):
            inputs[name] = limits.build()
    problem = Problem(inputs, _targets(keys, folder), constraints=keys.constraints, **_further_arguments(keys))
    approximations = {}
    for name, each in keys.approximations.items():
        with _naming(f"approximations.{name}"):
            runnable = open_simulator and each.model_fields_set != {"cost"}
            approximations[name] = Approximation(
                _simulator(each, problem, folder) if runnable else None, cost=each.cost
            )
    problem = replace(problem, approximations=approximations)
    if keys.simulator is None or not (open_simulator or keys.simulator.database):
        return problem
    return replace(problem, simulator=_simulator(keys.simulator, problem, folder))


def _simulator(keys: SimulatorKeys, problem: Problem, folder: Path) -> Simulator:
    given = keys.model_dump(exclude_unset=True, exclude={"cost"})
    if keys.function:
        with _naming("simulator.function"):
            function = find_function(given.pop("function"), folder, [folder / name for name in given.pop("files", ())])
            simulator = Function(function, **given)
            simulator.check(problem)
            return simulator
    if keys.database:
        with _naming("simulator.database"):
            database = Database(folder / Path(keys.database).expanduser(), keys.columns)
            database.check(problem)
            return database
    with _naming("simulator.command"):
        command = Command(given.pop("command"), base=folder, **given)
        command.check(problem)
        return command


def _database_plan(keys: StudyKeys, problems: dict[str, Problem], folder: Path) -> DatabasePlan | None:
    if keys.database is None:
        return None
    [source, *others] = problems.values()
    if others or all_runs_of(source) is not None:
        raise InputError("database: this table is for one problem, whose function or command can build it")
    path = folder / Path(keys.database.path).expanduser() if keys.database.path else None
    return DatabasePlan(path, keys.database.runs, source, keys.database.columns)


def _check_settings(study: Study) -> None:
    for branch in study.branches:
        with _naming("branches"):
            settings_of(branch)
    fewest_targets = min(problem.tests for problem in study.problems.values())
    study.settings(study.branches[0]).rule(1).require_targets(fewest_targets)
    for key in study.sweep.keys() & OPTIONS:
        for value in study.sweep[key]:
            with _naming(f"sweep.{key}"):
                study.settings(study.branches[0], **{key: value}).rule(1).require_targets(fewest_targets)
    if redraw := study.redraw:
        if study.budget.plain() or any(problem.approximations for problem in study.problems.values()):
            raise InputError("redraw: this needs waves of fixed sizes, so no budget and no approximations")
        for branch in set(redraw.branches or ()) - set(study.branches):
            raise InputError(f"redraw.branches: {unknown('branch', branch, study.branches)}")
        if max(redraw.waves or [0]) > study.waves:
            raise InputError(f"redraw.waves: must be from 1 to {study.waves}, the study's waves")
    if "noise" in study.sweep and (not study.builtins or study.database):
        raise InputError(
            "sweep.noise: this scales the noise of built-in problems, so it needs problems and no database"
        )
