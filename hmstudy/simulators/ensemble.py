"""Runs that were made elsewhere, read and checked against a problem."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import MAX_RUNS, Array, Input, Problem, numeric_columns
from hmstudy.simulators.outcomes import runs_table
from hmstudy.simulators.repeats import seen_before
from hmstudy.tables import read_table
from hmstudy.tables.header import locate, tidy

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

ROUNDING = 1e-6
FAR_OUTSIDE = 2.0
"""Widths of its range by which an input may miss it; further out, the units are probably wrong."""


def new_runs(
    problem: Problem, source: Source, needed: Sequence[str], known: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """The runs of an ensemble that are not `known` already, as `simulate` would give them, and notes for the user."""
    ensemble = read_ensemble(problem, source, needed)
    copies = seen_before(problem, known, ensemble)
    if copies.all():
        return ensemble.head(0), [f"All {len(ensemble):,} runs were added before, so nothing has changed."]
    notes = [f"{copies.sum():,} of {len(ensemble):,} runs were added before, and are not counted again."] * bool(
        copies.any()
    )
    ensemble = ensemble[~copies]
    design = ensemble[list(problem.inputs)]
    design.insert(0, "run", _ids(ensemble["run"], known["run"]))
    runs = runs_table(design, problem.outputs, ensemble[problem.outputs].to_numpy(float))
    return runs, notes + _notes_on_inputs(problem, runs, known)


def _ids(given: pd.Series, taken: pd.Series) -> Array:
    """The table's own, as from `propose`, if they can serve. Otherwise numbered on."""
    ids = pd.to_numeric(given.astype(str), errors="coerce")
    if ids.is_unique and (ids % 1 == 0).all() and ids.between(0, 2**30).all() and not ids.isin(taken).any():
        return ids.to_numpy(np.int64)
    return np.arange(len(ids)) + 1 + max(taken, default=0)


def _notes_on_inputs(problem: Problem, runs: pd.DataFrame, known: pd.DataFrame) -> list[str]:
    notes, names = [], problem.space.names
    excess = pd.DataFrame(
        {name: _excess(limits, runs[name].to_numpy(float)) for name, limits in problem.space.free.items()}
    )
    if (outside := excess.max(axis=1) > ROUNDING).any():
        worst = excess.max().idxmax()
        notes.append(
            f"{outside.sum():,} run(s) lie outside the ranges, at most by {100 * excess[worst].max():.2g}% "
            f"of {worst}'s. They train the emulators; NROY space stays inside the ranges."
        )
    finished = pd.MultiIndex.from_frame(known.loc[known["status"] == "ok", names].astype(float))
    if again := pd.MultiIndex.from_frame(runs[names].astype(float)).isin(finished).sum():
        notes.append(
            f"{again:,} run(s) have the inputs of earlier ones, and count as replicates. "
            "If they are corrections, undo back to before the earlier ones and add the corrected table."
        )
    return notes


def read_ensemble(
    problem: Problem,
    source: Source,
    needed: Sequence[str],
    *,
    columns: Mapping[str, str] | None = None,
    max_rows: int = MAX_RUNS,
) -> pd.DataFrame:
    """`run`, inputs and outputs. The table may lack `run`, fixed inputs and outputs not `needed`."""
    spelled = {name: name for name in (*problem.inputs, *problem.outputs)} | dict(columns or {})
    required = [spelled[name] for name in (*problem.space.names, *needed)]
    optional = [label for label in spelled.values() if label not in required]
    source = pd.DataFrame(source) if isinstance(source, Mapping) else source
    if isinstance(source, pd.DataFrame):
        table, where = _from_frame(source, required, optional, max_rows), ""
        ids = source.get("run")
    elif isinstance(source, str | PathLike):
        switches = [spelled[name] for name, limits in problem.inputs.items() if limits == Input.switch()]
        table = read_table(source, required, optional, switches=switches, others=["run"], max_rows=max_rows)
        ids, where = table.get("run"), f"{source}: "
    else:
        raise InputError(f"runs must be a DataFrame or the path of a table, not {type(source).__name__}")

    absent = {name: limits.low for name, limits in problem.inputs.items()}
    runs = {name: table.get(label, absent.get(name, np.nan)) for name, label in spelled.items()}
    ensemble = pd.DataFrame(runs)
    for name, limits in problem.inputs.items():
        values = ensemble[name].to_numpy(float)
        for wrong, cause in _faults(limits, values):
            if wrong.any():
                at, more = int(np.argmax(wrong)), f" (and {wrong.sum() - 1:,} more)" * bool(wrong.sum() > 1)
                raise InputError(
                    f"{where}column {spelled[name]!r}, row {table.index[at]}{more}: {values[at]:g} {cause}"
                )
        if limits.integer:
            ensemble[name] = np.rint(values).astype(np.int64)
    return ensemble.reset_index(drop=True).assign(run=ids.to_numpy() if isinstance(ids, pd.Series) else None)


def _from_frame(source: pd.DataFrame, required: list[str], optional: list[str], max_rows: int) -> pd.DataFrame:
    if not 0 < len(source) <= max_rows:
        raise InputError(f"the table has {len(source):,} rows; the limit is 1 to {max_rows:,}")
    positions = locate([tidy(str(label)) for label in source.columns], required, optional)
    named = source.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
    floats = numeric_columns(named, list(positions))
    return pd.DataFrame(dict(zip(positions, floats, strict=True)), index=pd.RangeIndex(1, len(source) + 1))


def _excess(limits: Input, values: Array) -> Array:
    """How far outside the range, in widths."""
    return (np.abs(limits.to_cube(values)) - 1) / 2


def _faults(limits: Input, values: Array) -> list[tuple[Array, str]]:
    faults = [(~np.isfinite(values), "cannot be an input. Fill it in, or delete the row")]
    if limits.low == limits.high:
        fixed = np.isclose(values, limits.low, rtol=1e-3, atol=0)
        return [*faults, (~fixed, f"is not {limits.low:g}, at which this input is held fixed")]
    span = f"{limits.low:g} to {limits.high:g}"
    return [
        *faults,
        (
            (values <= 0) & (limits.scale == "log"),
            f"is not above 0, as the log scale from {span} needs. Is it a logarithm?",
        ),
        (_excess(limits, values) > FAR_OUTSIDE, f"is far outside the range {span}. Are the units the same?"),
        (~np.isclose(values, np.rint(values)) & limits.integer, "is not a whole number, as this input must be"),
    ]
