"""Runs that were made elsewhere, read and checked against a problem."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.header import locate
from hmstudy.files.numbers import as_numbers_or_text
from hmstudy.problem import APPROXIMATION, GIVEN, MAX_RUNS, Array, Input, Problem, Space, name_key
from hmstudy.problem.cells import has_array
from hmstudy.problem.feasible import ROUNDING
from hmstudy.simulators.joining import refuse_reordered, with_outputs
from hmstudy.simulators.run_tables import Wanted, run_table
from hmstudy.simulators.runs import refuse_mixed_models

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

FAR_OUTSIDE = 2.0
"""An input may miss its range by so many widths of it. Further out, the units are probably wrong."""
FEW_RUNS = 3
NARROWING = "If they are, add the runs under the ranges that they were made in, and then narrow those with revise"
UNNAMED = "Unnamed: "
"""How the name of a column with no heading begins, as in pandas."""


def read_ensemble(
    problem: Problem,
    source: Source,
    needed: Sequence[str],
    *,
    outputs: Any = None,
    columns: Mapping[str, str] | None = None,
    max_rows: int = MAX_RUNS,
    wider: bool = False,
) -> pd.DataFrame:
    """Return a table's inputs, its outputs, and then its other columns, with `run` among them if it has one.

    The table may lack fixed inputs, and outputs that are not `needed`. Those outputs are absent from the result.
    If `outputs` is given, the source need hold only the inputs. A `wider` table, which has some rows within the
    ranges, may have others anywhere.
    """
    space = problem.space
    spelled = {name: name for name in (*problem.inputs, *problem.outputs)} | dict(columns or {})
    required = [spelled[name] for name in (*space.varying, *needed)]
    labels = [APPROXIMATION] * bool(problem.approximations)
    optional = [label for label in spelled.values() if label not in required] + labels
    wanted = Wanted(
        required=required,
        optional=optional,
        layouts={spelled[name]: layout for name, layout in problem.layouts.items()},
        inputs=[spelled[name] for name in problem.inputs],
        switches=[spelled[name] for name, limits in problem.inputs.items() if limits == Input.switch()],
        max_rows=max_rows,
        texts=[spelled[name] for name, limits in problem.inputs.items() if limits.choices] + labels,
    )
    if outputs is None:
        table = run_table(source, wanted)
    else:
        refuse_reordered(source, outputs)
        free = [spelled[name] for name in space.varying]
        design = run_table(source, replace(wanted, required=free, optional=[n for n in wanted.names if n not in free]))
        table = with_outputs(design, outputs, wanted)
        locate([str(label) for label in table], required, [])
    if not (problem.approximations or APPROXIMATION in spelled):
        refuse_mixed_models(table, "Give the problem those approximations, or leave their runs out")
    where = f"{source}: " * isinstance(source, str | PathLike)

    fixed = {name: np.full(len(table), float(limits.low)) for name, limits in problem.inputs.items()}
    given = {name: table[label].rename_axis("row") for name, label in spelled.items() if label in table}
    ensemble = fixed | {name: _values(column) for name, column in given.items() if spelled[name] not in wanted.texts}
    for name in problem.inputs:
        if (limits := space.axis(name)).choices and name in given:
            ensemble[name] = _choice_numbers(limits, given[name], spelled[name], where)
        values = ensemble[name]
        for cause, wrong in _faults(limits, values, wider).items():
            if len(rows := np.flatnonzero(wrong)):
                more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
                cell = f"column {spelled[name]!r}, row {table.index[rows[0]]}{more}"
                raise InputError(f"{where}{cell}: {values[rows[0]]:g} {cause}")
        if limits.integer:
            ensemble[name] = limits.as_given(np.rint(values).astype(np.int64))
    return pd.DataFrame(problem.without_missing(ensemble | _other_columns(table, spelled)))


def _choice_numbers(limits: Input, column: pd.Series, label: str, where: str) -> Array:
    try:
        return limits.numbers_of(column, label)
    except InputError as error:
        raise InputError(f"{where}{error}") from None


def _values(column: pd.Series) -> Array:
    return column.to_numpy() if has_array(column).any() else column.to_numpy(float, na_value=np.nan)


def _other_columns(table: pd.DataFrame, spelled: dict[str, str]) -> dict[str, Array]:
    others: dict[str, Array] = {}
    for place, (label, column) in enumerate(table.items(), 1):
        if label not in spelled.values() and (label or column.astype("str").str.strip().any()):
            name = "run" if name_key(label) == "run" and "run" not in table else label or f"{UNNAMED}{place}"
            while name in others or name in spelled:
                name += GIVEN
            others[name] = as_numbers_or_text(column)
    return others


def excess(limits: Input, values: Array) -> Array:
    """Return how far each value lies outside the range, in widths of it."""
    return (np.abs(limits.to_cube(values)) - 1) / 2


def within_problem(space: Space, runs: pd.DataFrame) -> Array:
    """Return whether each run is within the ranges, but for rounding, and meets the constraints."""
    cube = space.to_cube(runs)
    within = (np.abs(cube).max(axis=1) <= 1 + ROUNDING) & space.allows(cube.clip(-1, 1))
    for name, limits in space.inputs.items():
        if name not in space.free and not limits.choices:
            within &= np.isclose(runs[name], limits.low, rtol=1e-3, atol=0)
    return within


def _faults(limits: Input, values: Array, wider: bool) -> dict[str, Array]:
    """Return, for each thing that can be wrong with an input, which of the values have that fault."""
    faults = {"cannot be an input. Fill it in, or delete the row": ~np.isfinite(values)}
    if limits.low == limits.high:
        moved = ~np.isclose(values, limits.low, rtol=1e-3, atol=0)
        return faults | {
            f"is not {limits.low:g}, at which this input is held fixed": moved & (moved.all() or not wider)
        }
    span, beyond = f"the range {limits.low:g} to {limits.high:g}", excess(limits, values)
    none_inside = len(values) > FEW_RUNS and beyond.min() > 0.1
    far = (beyond > FAR_OUTSIDE) & (beyond.min() > 0 or not wider)
    return faults | {
        f"is not above 0, as {span} has a log scale. Is it a logarithm?": (values <= 0) & (limits.scale == "log"),
        f"is far outside {span}. Are the units the same? {NARROWING}": far | none_inside,
        "is not a whole number, as this input must be": ~np.isclose(values, np.rint(values)) & limits.integer,
    }
