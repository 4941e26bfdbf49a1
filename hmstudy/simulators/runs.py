"""The table of runs: a number, the inputs, the outputs, a status, and whatever else came with each run."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.files.arrow import from_frame, stacked
from hmstudy.problem import GIVEN, RESERVED_NAMES, Array

NAMES_SHOWN = 5
RETRY = "awaits retry"
"""A column that marks failed runs of an unfinished wave which are to be made again. Users never see it."""
LARGEST_EXACT = 2**53
_NO_RUNS = pd.DataFrame({"run": pd.Series(dtype=int), "status": pd.Series(dtype="str")})


def runs_table(
    design: Mapping[str, Array], outputs: Sequence[str], given: Mapping[str, Any], error: str = ""
) -> pa.Table:
    """Join the columns of a design to what came back for it.

    A run has `failed` if there is an `error` or it has no finite output. One that lacks only some is `partial`.
    """
    count = len(design["run"])
    values = np.array([given[name] if name in given else np.full(count, np.nan) for name in outputs], float)
    finite, status, failures = np.isfinite(values), ["failed" if error else "ok"] * count, [error] * count
    for row in np.flatnonzero(~finite.all(axis=0)).tolist() if not error else ():
        lacking = [
            f"{outputs[at]} is {_as_given(given, outputs[at], row)}" for at in np.flatnonzero(~finite[:, row]).tolist()
        ]
        more = f" and {len(lacking) - NAMES_SHOWN} more" * (len(lacking) > NAMES_SHOWN)
        failures[row] = f"no finite value: {', '.join(lacking[:NAMES_SHOWN])}{more}"
        status[row] = "partial" if finite[:, row].any() else "failed"
    columns: dict[str, Any] = {**design, **dict(zip(outputs, np.where(finite, values, np.nan), strict=True))}
    columns |= {"status": pa.array(status, pa.large_string()), "failure": pa.array(failures, pa.large_string())}
    own = set(columns)
    for name, column in given.items():
        # A column that repeats one of ours, such as an input that is echoed, says nothing new.
        if name not in outputs and not (name in own and np.array_equal(columns[name], column)):
            while name in columns or name in RESERVED_NAMES:
                name += GIVEN
            columns[name] = _further_column(column)
    return pa.table(columns)


def _as_given(given: Mapping[str, Any], output: str, row: int) -> Any:
    """Return what came in place of an output's finite value."""
    if output not in given:
        return "absent"
    stand_in = given[output + GIVEN][row] if output + GIVEN in given else np.nan
    return given[output][row] if pd.isna(stand_in) else f"{stand_in}, which means missing"


def _further_column(column: Any) -> pa.Array:
    """Store a column as numbers, as arrays of numbers or, failing those, as text."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "fb":
        return pa.array(column.astype(float))
    cells = [None if np.isscalar(missing := pd.isna(cell)) and missing else cell for cell in column]
    present = [cell for cell in cells if cell is not None]
    if all(
        isinstance(cell, float) or (isinstance(cell, Real | np.bool_) and abs(float(cell)) < LARGEST_EXACT)
        for cell in present
    ):
        return pa.array(np.array(cells, float))
    try:
        if not any(isinstance(cell, str | bytes | Real) for cell in present):
            return pa.array(
                [None if cell is None else np.asarray(cell).astype(float, casting="safe").tolist() for cell in cells]
            )
    except (TypeError, ValueError, pa.ArrowException):
        pass
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def gathered(tables: Iterable[pa.Table | pd.DataFrame]) -> pd.DataFrame:
    """Join one wave's runs. Of several rows with one number, the last counts.

    Simulated runs come first and by number, since the order in which they finished is chance. Added ones keep theirs.
    """
    parts = [from_frame(table) if isinstance(table, pd.DataFrame) else table for table in tables if len(table)]
    if not parts:
        return no_runs()
    numbers = np.concatenate([part["run"].to_numpy() for part in parts])
    _, first = np.unique(numbers, return_index=True)
    last = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
    # Columns that only a replaced row had go with it.
    counting = np.searchsorted(np.cumsum([len(part) for part in parts]), last, "right")
    names = dict.fromkeys(
        name
        for schema in dict.fromkeys(parts[at].schema for at in dict.fromkeys(counting.tolist()))
        for name in schema.names
    )
    runs = stacked(parts).select(list(names)).take(last).to_pandas(use_threads=False)
    return runs.iloc[np.argsort(np.where(were_simulated(runs), -1, first), kind="stable")].reset_index(drop=True)


def no_runs() -> pd.DataFrame:
    return _NO_RUNS.copy(deep=False)


def were_simulated(runs: pd.DataFrame) -> Array:
    """Return whether each run was asked of the simulator, rather than added from a table."""
    return runs["run_seed"].notna().to_numpy() if "run_seed" in runs else np.zeros(len(runs), bool)


def await_retry(runs: pd.DataFrame) -> Array:
    """Return whether each run is marked to be made again."""
    return (runs[RETRY] == 1).to_numpy() if RETRY in runs else np.zeros(len(runs), bool)


def unmarked(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs without our mark, and without further columns that are blank in all of them."""
    further = runs.columns[runs.columns.get_loc("status") + 1 :]
    return runs.drop(
        columns=[name for name in further if name == RETRY or (name != "failure" and runs[name].isna().all())]
    )
