"""A problem as plain data, and back. Its simulator is left out."""

import math
from dataclasses import asdict
from typing import Any

from hmstudy.problem import Input, Output, Problem, Target
from hmstudy.simulators.running import all_runs_of


def describe(problem: Problem) -> dict[str, Any]:
    declared = {name: _plain(output) for name, output in problem.declared.items()}
    known = {"missing": list(problem.missing), "declared": declared, "deterministic": problem.deterministic}
    return {key: value for key, value in known.items() if value} | {
        "inputs": {name: _plain(limits) for name, limits in problem.inputs.items()},
        "targets": {name: _plain(target) for name, target in problem.targets.items()},
        "forecasts": list(problem.forecasts),
        "database": all_runs_of(problem) is not None,
    }


def _plain(member: Input | Target | Output) -> dict[str, Any]:
    # JSON has no infinity, which is how an interval is left open.
    return {key: str(value) if value in (math.inf, -math.inf) else value for key, value in asdict(member).items()}


def _numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: float(value) if value in ("inf", "-inf") else value for key, value in fields.items()}


def restore(described: dict[str, Any], simulator: Any = None) -> Problem:
    return Problem(
        inputs={name: Input(**fields) for name, fields in described["inputs"].items()},
        targets={name: Target(**_numbers(fields)) for name, fields in described["targets"].items()},
        simulator=simulator,
        forecasts=described["forecasts"],
        missing=described.get("missing", ()),
        declared={name: Output(**_numbers(fields)) for name, fields in described.get("declared", {}).items()},
        deterministic=described.get("deterministic", False),
    )
