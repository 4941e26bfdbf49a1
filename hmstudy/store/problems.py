"""A problem as plain data, and back. Its simulator is left out."""

import math
from base64 import b64decode, b64encode
from dataclasses import asdict
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np

from hmstudy.problem import Approximation, Field, Input, Output, Problem, Target
from hmstudy.problem.coordinates import Coordinates
from hmstudy.problem.fields import Prior
from hmstudy.problem.priors import InputPrior
from hmstudy.simulators.running import all_runs_of


def describe(problem: Problem) -> dict[str, Any]:
    declared = {name: _plain(output) for name, output in problem.declared.items()}
    known = {"missing": list(problem.missing), "declared": declared, "deterministic": problem.deterministic}
    known |= {
        "constraints": list(problem.constraints),
        "crashes_rule_out": problem.crashes_rule_out,
        "approximations": {name: {"cost": each.cost} for name, each in problem.approximations.items()},
        "priors": {name: asdict(prior) for name, prior in problem.priors.items()},
        "candidates": dict(problem.candidates),
    }
    return {key: value for key, value in known.items() if value} | {
        "inputs": {name: limits.plain() for name, limits in problem.inputs.items()},
        "targets": {name: _plain_target(target) for name, target in problem.targets.items()},
        "forecasts": list(problem.forecasts),
        "database": all_runs_of(problem) is not None,
    }


def _plain(member: Target | Output) -> dict[str, Any]:
    # JSON has no infinity, which is how an interval is left open.
    return {key: str(value) if value in (math.inf, -math.inf) else value for key, value in asdict(member).items()}


@lru_cache(maxsize=8)
def _packed(field: Field) -> dict[str, Any]:
    return {key: _pack(value) for key, value in field.arguments().items()}


def _plain_target(target: Target | Field) -> dict[str, Any]:
    return dict(_packed(target)) if isinstance(target, Field) else _plain(target)


def _pack(value: Any) -> Any:
    """Write a field's argument as plain data. An array of many numbers is a `.npy` file in base 64."""
    if isinstance(value, Coordinates):
        plain = {name: list(getattr(value, name)) for name in ("shape", "names", "dated")} | {"grid": value.grid}
        return plain | {"columns": [*map(_pack, value.columns)], "labels": [*map(list, value.labels)]}
    if isinstance(value, Prior):
        return {"quantiles": _pack(value.quantiles)}
    if isinstance(value, np.ndarray):
        return b64encode(npy_bytes(np.ascontiguousarray(value))).decode() if value.ndim else float(value)
    return value


def _unpack(value: Any) -> Any:
    match value:
        case {"quantiles": quantiles}:
            return Prior(_unpack(quantiles))
        case {"shape": shape, "columns": columns, "grid": grid, "names": names, "labels": labels, "dated": dated}:
            columns, labels = tuple(map(_unpack, columns)), tuple(map(tuple, labels))
            return Coordinates(tuple(shape), columns, grid, tuple(names), labels, tuple(dated))
    return from_npy(b64decode(value)) if isinstance(value, str) else value


def npy_bytes(array: Any) -> bytes:
    file = BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def from_npy(content: bytes) -> Any:
    return np.load(BytesIO(content), allow_pickle=False)


def _target(fields: dict[str, Any]) -> Target | Field:
    if "observed" in fields:
        return Field(**{key: _unpack(value) for key, value in fields.items()})
    return Target(**_numbers(fields))


def _numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: float(value) if value in ("inf", "-inf") else value for key, value in fields.items()}


def restore(described: dict[str, Any], simulator: Any = None) -> Problem:
    return Problem(
        inputs={name: Input(**fields) for name, fields in described["inputs"].items()},
        targets={name: _target(fields) for name, fields in described["targets"].items()},
        simulator=simulator,
        forecasts=described["forecasts"],
        missing=described.get("missing", ()),
        declared={name: Output(**_numbers(fields)) for name, fields in described.get("declared", {}).items()},
        deterministic=described.get("deterministic", False),
        constraints=described.get("constraints", ()),
        crashes_rule_out=described.get("crashes_rule_out", False),
        approximations={name: Approximation(**fields) for name, fields in described.get("approximations", {}).items()},
        priors={name: InputPrior(**fields) for name, fields in described.get("priors", {}).items()},
        candidates=described.get("candidates", {}),
    )
