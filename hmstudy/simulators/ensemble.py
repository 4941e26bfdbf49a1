"""Runs that were made elsewhere, read and checked against a problem."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.errors import InputError
from hmstudy.files.header import locate, tidy
from hmstudy.files.numbers import as_numbers_or_text
from hmstudy.files.reading import read_table
from hmstudy.files.summaries import refuse_summaries
from hmstudy.problem import GIVEN, MAX_RUNS, Array, Input, Problem, name_key, numeric_columns

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

FAR_OUTSIDE = 2.0
"""An input may miss its range by so many widths of it. Further out, the units are probably wrong."""
FEW_RUNS = 3
UNNAMED = "Unnamed: "
"""How the name of a column with no heading begins, as in pandas."""


def read_ensemble(
    problem: Problem,
    source: Source,
    needed: Sequence[str],
    *,
    columns: Mapping[str, str] | None = None,
    max_rows: int = MAX_RUNS,
) -> pd.DataFrame:
    """Return a table's inputs, its outputs, and then its other columns, with `run` among them if it has one.

    The table may lack fixed inputs, and outputs that are not `needed`. Those outputs are absent from the result.
    """
    spelled = {name: name for name in (*problem.inputs, *problem.outputs)} | dict(columns or {})
    required = [spelled[name] for name in (*problem.space.names, *needed)]
    optional = [label for label in spelled.values() if label not in required]
    source = pd.DataFrame(source) if isinstance(source, Mapping | list) else source
    if isinstance(source, pd.DataFrame):
        table, where = _from_frame(source, required, optional, max_rows), ""
    elif isinstance(source, str | PathLike):
        switches = [spelled[name] for name, limits in problem.inputs.items() if limits == Input.switch()]
        table = read_table(source, required, optional, switches=switches, others=None, max_rows=max_rows)
        where = f"{source}: "
    else:
        raise InputError(f"runs must be a DataFrame or the path of a table, not {type(source).__name__}")

    fixed = {name: np.full(len(table), float(limits.low)) for name, limits in problem.inputs.items()}
    ensemble = fixed | {name: table[label].to_numpy(float) for name, label in spelled.items() if label in table}
    for name, limits in problem.inputs.items():
        values = ensemble[name]
        for cause, wrong in _faults(limits, values).items():
            if len(rows := np.flatnonzero(wrong)):
                more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
                cell = f"column {spelled[name]!r}, row {table.index[rows[0]]}{more}"
                raise InputError(f"{where}{cell}: {values[rows[0]]:g} {cause}")
        if limits.integer:
            ensemble[name] = np.rint(values).astype(np.int64)
    return pd.DataFrame(problem.without_missing(ensemble | _other_columns(table, spelled)))


def _other_columns(table: pd.DataFrame, spelled: dict[str, str]) -> dict[str, Array]:
    others: dict[str, Array] = {}
    for place, (label, column) in enumerate(table.items(), 1):
        if label not in spelled.values() and (label or column.astype("str").str.strip().any()):
            name = "run" if name_key(label) == "run" and "run" not in table else label or f"{UNNAMED}{place}"
            while name in others or name in spelled:
                name += GIVEN
            others[name] = as_numbers_or_text(column)
    return others


def _from_frame(source: pd.DataFrame, required: list[str], optional: list[str], max_rows: int) -> pd.DataFrame:
    if not 0 < len(source) <= max_rows:
        raise InputError(f"the table has {len(source):,} rows; the limit is 1 to {max_rows:,}")
    if source.index.name == "run" and "run" not in source:
        source = source.reset_index()
    rows = pd.RangeIndex(1, len(source) + 1)
    texts = [column for column in (source.index, *(column for _, column in source.items())) if column.dtype.kind == "O"]
    refuse_summaries([pa.array(column.astype("str")) for column in texts], rows.to_numpy())
    table = source.iloc[:, ~_echoes(source)].set_axis(rows)
    labels = [tidy(str(label)) for label in table.columns]
    positions = locate(labels, required, optional)
    for name, place in positions.items():
        labels[place] = name
    table = table.set_axis(labels, axis=1)
    table[list(positions)] = np.column_stack(numeric_columns(table, list(positions)))
    return table


def _echoes(table: pd.DataFrame) -> Array:
    """Return which columns repeat an earlier one, as when a design is joined to results that hold its inputs too."""
    echoes = table.columns.duplicated()
    for at in np.flatnonzero(echoes).tolist():
        echoes[at] = table.iloc[:, at].equals(table[table.columns[at]].iloc[:, 0])
    return echoes


def excess(limits: Input, values: Array) -> Array:
    """Return how far each value lies outside the range, in widths of it."""
    return (np.abs(limits.to_cube(values)) - 1) / 2


def _faults(limits: Input, values: Array) -> dict[str, Array]:
    """Return, for each thing that can be wrong with an input, which of the values have that fault."""
    faults = {"cannot be an input. Fill it in, or delete the row": ~np.isfinite(values)}
    if limits.low == limits.high:
        moved = ~np.isclose(values, limits.low, rtol=1e-3, atol=0)
        return faults | {f"is not {limits.low:g}, at which this input is held fixed": moved}
    span, beyond = f"the range {limits.low:g} to {limits.high:g}", excess(limits, values)
    none_inside = len(values) > FEW_RUNS and beyond.min() > 0.1
    return faults | {
        f"is not above 0, as {span} has a log scale. Is it a logarithm?": (values <= 0) & (limits.scale == "log"),
        f"is far outside {span}. Are the units the same?": (beyond > FAR_OUTSIDE) | none_inside,
        "is not a whole number, as this input must be": ~np.isclose(values, np.rint(values)) & limits.integer,
    }
