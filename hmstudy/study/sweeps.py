"""What the keys of a sweep that have dots in them change: a target, the simulator, or one branch's own parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hmstudy.errors import InputError
from hmstudy.problem import Field, Problem, Target
from hmstudy.simulators.function import takes
from hmstudy.simulators.running import as_simulator
from hmstudy.store.steps import SIMULATOR, TARGETS, under

OF_A_TARGET = ("value", "sd", "discrepancy_sd", "length", "discrepancy_length")


def varied(problem: Problem, swept: Mapping[str, Any]) -> Problem:
    """Return the problem under one condition. `targets.sd` is for every target, and `targets.NAME.sd` for one."""
    targets = dict(problem.targets)
    for key, value in under(TARGETS, swept).items():
        which, _, what = key.rpartition(".")
        targets |= {name: _target(name, targets[name], what, value) for name in targets if which in ("", name)}
    if not (parameters := under(SIMULATOR, swept)):
        return problem if targets == problem.targets else replace(problem, targets=targets)
    simulator, truth = problem.simulator, problem.truth
    if simulator is not None:
        (simulator := as_simulator(simulator).with_parameters(parameters)).check(problem)
    if truth is not None:  # It may well lack a parameter that sets only the noise.
        truth = truth.with_parameters(
            {key: each for key, each in parameters.items() if takes(truth.shipped.load(), key)}
        )
    return replace(problem, targets=targets, simulator=simulator, truth=truth)


def _target(name: str, target: Target | Field, what: str, value: Any) -> Target | Field:
    if (
        what not in OF_A_TARGET
        or not hasattr(target, what)
        or (what == "value" and getattr(target, "upper", None) is not None)
    ):
        raise InputError(f"the target {name!r} has no {what!r} to sweep; there are {', '.join(OF_A_TARGET)}")
    return replace(target, **{what: value})
