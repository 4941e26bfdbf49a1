"""Runs that were made elsewhere, read and checked against a problem."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import MAX_RUNS, Array, Input, Problem, numeric_columns
from hmstudy.tables import read_table
from hmstudy.tables.header import locate, tidy

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

FAR_OUTSIDE = 2.0
"""Widths of its range by which an input may miss it; further out, the units are probably wrong."""
FEW_RUNS = 3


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
    source = pd.DataFrame(source) if isinstance(source, Mapping | list) else source
    if isinstance(source, pd.DataFrame):
        table, where = _from_frame(source, required, optional, max_rows), ""
        ids = source.loc[:, ~source.columns.duplicated()].get("run")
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
        for cause, wrong in _faults(limits, values).items():
            if len(rows := np.flatnonzero(wrong)):
                more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
                cell = f"column {spelled[name]!r}, row {table.index[rows[0]]}{more}"
                raise InputError(f"{where}{cell}: {values[rows[0]]:g} {cause}")
        if limits.integer:
            ensemble[name] = np.rint(values).astype(np.int64)
    return ensemble.reset_index(drop=True).assign(run=ids.to_numpy() if isinstance(ids, pd.Series) else None)


def _from_frame(source: pd.DataFrame, required: list[str], optional: list[str], max_rows: int) -> pd.DataFrame:
    if not 0 < len(source) <= max_rows:
        raise InputError(f"the table has {len(source):,} rows; the limit is 1 to {max_rows:,}")
    source = source.iloc[:, ~_echoes(source)]
    positions = locate([tidy(str(label)) for label in source.columns], required, optional)
    named = source.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
    floats = numeric_columns(named, list(positions))
    return pd.DataFrame(dict(zip(positions, floats, strict=True)), index=pd.RangeIndex(1, len(source) + 1))


def _echoes(table: pd.DataFrame) -> Array:
    """Which columns repeat an earlier one, as when a design is joined to results that hold its inputs too."""
    echoes = table.columns.duplicated()
    for at in np.flatnonzero(echoes).tolist():
        echoes[at] = table.iloc[:, at].equals(table[table.columns[at]].iloc[:, 0])
    return echoes


def excess(limits: Input, values: Array) -> Array:
    """How far outside the range, in widths."""
    return (np.abs(limits.to_cube(values)) - 1) / 2


def _faults(limits: Input, values: Array) -> dict[str, Array]:
    """Which values have each fault."""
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
