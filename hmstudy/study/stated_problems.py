"""The problems that a study's keys state."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hmstudy.arguments import unknown
from hmstudy.errors import InputError
from hmstudy.examples.builtin import BUILT_IN, builtin
from hmstudy.problem import Approximation, Field, Problem, Target
from hmstudy.simulators.command import Command
from hmstudy.simulators.database import Database
from hmstudy.simulators.function import Function
from hmstudy.simulators.protocol import Simulator
from hmstudy.simulators.running import ready_to_send
from hmstudy.simulators.shipping import find_function
from hmstudy.study.keys import naming
from hmstudy.study.schema import ProblemKeys, SimulatorKeys, StudyKeys, prior_of


def problems_of(keys: StudyKeys, name: str, folder: Path, open_simulator: bool) -> dict[str, Problem]:
    """Return a study's problems by name. One that its top-level keys state has the study's `name`."""
    if not keys.problems:
        return {name: _own_problem(keys, folder, open_simulator)}
    stated = keys.model_fields_set & set(ProblemKeys.model_fields)
    if stated and not all(isinstance(each, str) for each in keys.problems.values()):
        raise InputError(f"{min(stated)}: a study that lists problems of its own must give this to each of them")
    problems = {}
    for label, given in keys.problems.items():
        with naming("problems" if isinstance(given, str) else f"problems.{label}"):
            if isinstance(given, Problem):
                problems[label] = ready_to_send(given)
            else:
                problems[label] = (
                    _builtin(given, keys, folder)
                    if isinstance(given, str)
                    else _own_problem(given, folder, open_simulator)
                )
    return problems


def _builtin(name: str, keys: StudyKeys, folder: Path) -> Problem:
    if name not in BUILT_IN:
        raise InputError(unknown("built-in problem", name, BUILT_IN))
    if keys.constraints or keys.approximations or keys.truth:
        raise InputError("a built-in problem takes no constraints, approximations or truth")
    if keys.inputs or keys.simulator:
        raise InputError("built-in problems bring their own [inputs] and [simulator]; give one or the other")
    if len(keys.problems) > 1 and (keys.targets or keys.forecasts):
        raise InputError("[targets] and forecasts can go with one built-in problem, not several")
    problem = builtin(name).problem
    return replace(problem, targets=_targets(keys, folder) or problem.targets, **_further_arguments(keys))


def _targets(keys: ProblemKeys, folder: Path) -> dict[str, Target | Field]:
    targets = {}
    for name, target in keys.targets.items():
        with naming(f"targets.{name}"):
            targets[name] = target.build(folder)
    return targets


def _further_arguments(keys: ProblemKeys) -> dict[str, Any]:
    """Return the arguments of `Problem` that a built-in problem may be given too, apart from the targets."""
    declared = {}
    for name, output in keys.declared.items():
        with naming(f"declared.{name}"):
            declared[name] = output.build()
    plain = keys.model_dump(include={"forecasts", "missing", "deterministic", "crashes_rule_out", "candidates"})
    return plain | {"declared": declared, "priors": {name: prior_of(each) for name, each in keys.priors.items()}}


def _own_problem(keys: ProblemKeys, folder: Path, open_simulator: bool) -> Problem:
    if not (keys.inputs and keys.targets):
        lacking = "targets" if keys.inputs else "inputs"
        raise InputError(f'there is no [{lacking}]. A study needs [inputs] and [targets], or problems = ["f1", ...]')
    inputs = {}
    for name, limits in keys.inputs.items():
        with naming(f"inputs.{name}"):
            inputs[name] = limits.build()
    problem = Problem(inputs, _targets(keys, folder), constraints=keys.constraints, **_further_arguments(keys))
    approximations = {}
    for name, each in keys.approximations.items():
        with naming(f"approximations.{name}"):
            runnable = open_simulator and each.model_fields_set != {"cost"}
            approximations[name] = Approximation(
                _simulator(each, problem, folder) if runnable else None, cost=each.cost
            )
    with naming("truth"):
        truth = Function(find_function(keys.truth, folder)) if keys.truth else None
    problem = replace(problem, approximations=approximations, truth=truth)
    if keys.simulator is None or not (open_simulator or keys.simulator.database):
        return problem
    return replace(problem, simulator=_simulator(keys.simulator, problem, folder))


def _simulator(keys: SimulatorKeys, problem: Problem, folder: Path) -> Simulator:
    given = keys.model_dump(exclude_unset=True, exclude={"cost"})
    if keys.function:
        with naming("simulator.function"):
            function = find_function(given.pop("function"), folder, [folder / name for name in given.pop("files", ())])
            simulator = Function(function, **given)
            simulator.check(problem)
            return simulator
    if keys.database:
        with naming("simulator.database"):
            database = Database(folder / Path(keys.database).expanduser(), keys.columns)
            database.check(problem)
            return database
    with naming("simulator.command"):
        command = Command(given.pop("command"), base=folder, **given)
        command.check(problem)
        return command
