"""Runs that were made under one problem, as a revised problem sees them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import APPROXIMATION, GIVEN, RESERVED_NAMES, Input, Problem
from hmstudy.problem.inputs import shown
from hmstudy.simulators.ensemble import read_ensemble
from hmstudy.simulators.runs import LACKS_OUTPUTS, RETRY, gathered, runs_table


def with_new_inputs(runs: pd.DataFrame, old: Problem, new: Problem, earlier: Mapping[str, Any]) -> pd.DataFrame:
    """Return the runs with a column for each added input: its stored values, or else its value in `earlier`."""
    for name in (name for name in old.inputs if name not in new.inputs and len(runs) and runs[name].nunique() > 1):
        raise InputError(
            f"the runs vary {name!r}, so it cannot be dropped or renamed. It can be fixed, as by hm.Input(1, 1)"
        )
    for name in (name for name in new.inputs if name not in old.inputs and len(runs)):
        stored = runs.get(name, pd.Series(np.nan, runs.index))
        if name in earlier and (stored.dropna() != earlier[name]).any():
            raise InputError(
                f"earlier has {name} = {earlier[name]!r}, but the runs came with other values under that name"
            )
        if stored.isna().any() and name not in earlier:
            raise InputError(
                f"the input {name!r} is new. Give the value that it had in the runs so far: "
                f"revise(problem, earlier={{{name!r}: ...}}), or a table [earlier] in the study file"
            )
        runs = runs.assign(**{name: [earlier[name] if pd.isna(value) else value for value in stored]})
    return runs


def require_same_earlier(earlier: Mapping[str, Any], old: Problem, given_before: Mapping[str, Any]) -> None:
    """Raise InputError if `earlier` has a value for an input that is not new, unless it was given when that was new."""
    for name in (
        name for name, value in earlier.items() if name in old.inputs and given_before.get(name, value) != value
    ):
        raise InputError(
            f"{name!r} was added with the earlier value {given_before[name]!r}; undo that revision to change it"
        )


def spans_of(runs: pd.DataFrame, old: Problem, new: Problem) -> dict[str, Input]:
    """Return each input's new range, stretched to hold the runs as far as its old range did."""
    return {name: _span(name, limits, old.space.free.get(name), runs[name]) for name, limits in new.inputs.items()}


def _span(name: str, limits: Input, was: Input | None, column: pd.Series) -> Input:
    values = column.unique().tolist()
    if any(isinstance(value, str) != bool(limits.choices) or value != value for value in values):
        kind = "a choice" if limits.choices else "a number"
        raise InputError(f"the input {name!r} is {kind}, but the runs so far have {shown(values[0])} for it")
    if limits.choices:
        return Input.choice([*limits.choices, *(value for value in values if not limits.has_choice(value))])
    least, most = (max(min(values), was.low), min(max(values), was.high)) if was else (min(values), max(values))
    low, high = min(limits.low, least), max(limits.high, most)
    if limits.low == limits.high and was:  # It keeps the kind of axis that its runs were spread along.
        limits = replace(was, integer=was.integer and not limits.low % 1, scale=was.scale if low > 0 else "linear")
    if limits.scale == "log" and min(values) <= 0:
        raise InputError(f"{name!r} cannot have a log scale, as it was {min(values):g} in a run")
    return (
        replace(limits, low=math.floor(low), high=math.ceil(high))
        if limits.integer
        else replace(limits, low=low, high=high)
    )


def require_same_cells(old: Problem, new: Problem) -> None:
    """Raise InputError if a field's stored arrays would be taken to lie at other coordinates than they do."""
    for name in old.fields.keys() & new.fields.keys():
        was, now = old.fields[name].cells, new.fields[name].cells
        if old.fields[name].layout.placed and not (np.array_equal(was.points, now.points) and was.labels == now.labels):
            raise InputError(
                f"the runs so far give {name!r} at other coordinates. To observe it elsewhere, keep those as the "
                "field's simulated_at"
            )


def under(new: Problem, runs: pd.DataFrame, old: Problem) -> pd.DataFrame:
    """Return runs that have all the new inputs, with their outputs and statuses as the new problem has them."""
    if runs.empty:
        return runs
    runs = runs.reset_index(drop=True)
    kept = runs[
        [name for name in runs if name in (*RESERVED_NAMES, RETRY, *[APPROXIMATION] * bool(old.approximations))]
    ]
    rest = runs.drop(columns=list(kept))
    for name in (name for name in old.outputs if old.missing and name + GIVEN in rest and rest[name].dtype == float):
        rest[name] = rest[name].fillna(rest.pop(name + GIVEN))  # What was `missing` may be so no longer.
    blank = [name for name in new.outputs if name in rest and rest[name].isna().all()]
    table = read_ensemble(replace(new.without_simulator, approximations={}), rest.drop(columns=blank), [], wider=True)
    given = {name: column.to_numpy() for name, column in table.items()}
    design = {"run": np.arange(len(runs))} | {name: given[name] for name in new.inputs}
    seen = gathered([runs_table(design, new, given)])
    errors = (kept["status"] == "failed") & ~kept["failure"].fillna("").str.startswith(LACKS_OUTPUTS)
    judged = {name: kept[name].where(errors, seen[name]) for name in ("status", "failure")}
    return seen.assign(**dict(kept.items()) | judged)
