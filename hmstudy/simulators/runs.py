"""The table of runs: a number, the inputs, the outputs, a status, and whatever else came with each run."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.errors import InputError
from hmstudy.files.arrow import stacked
from hmstudy.files.frames import array_cells, from_frame, to_frame
from hmstudy.problem import APPROXIMATION, GIVEN, RESERVED_NAMES, Array, Problem
from hmstudy.problem.cells import has_array, may_hold_arrays

NAMES_SHOWN = 5
LACKS_OUTPUTS = "no finite value"
RETRY = "awaits retry"
"""A column that marks failed runs of an unfinished wave which are to be made again. Users never see it."""
BAND = 10**8
LARGEST_EXACT = 2**53
_NO_RUNS = pd.DataFrame({"run": pd.Series(dtype=int), "status": pd.Series(dtype="str")})


def runs_table(design: Mapping[str, Array], problem: Problem, given: Mapping[str, Any], error: str = "") -> pa.Table:
    """Join the columns of a design to what came back for it.

    A run has `failed` if there is an `error` or it has no usable output. One that lacks only some is `partial`.
    """
    count, outputs = len(design["run"]), problem.outputs
    values = {name: given[name] if name in given else np.full(count, np.nan) for name in outputs}
    usable = np.array([problem.has_value(name, column) for name, column in values.items()])
    status, failures = ["failed" if error else "ok"] * count, [error] * count
    for row in np.flatnonzero(~usable.all(axis=0)).tolist() if not error else ():
        lacking = [outputs[at] for at in np.flatnonzero(~usable[:, row]).tolist()]
        shown = (f"{name} is {_as_given(problem, given, name, row)}" for name in lacking[:NAMES_SHOWN])
        more = f" and {len(lacking) - NAMES_SHOWN} more" * (len(lacking) > NAMES_SHOWN)
        failures[row] = f"{LACKS_OUTPUTS}: {', '.join(shown)}{more}"
        status[row] = "partial" if usable[:, row].any() else "failed"
    columns: dict[str, Any] = {
        name: pa.array(each, pa.large_string()) if may_hold_arrays(each) else each for name, each in design.items()
    }
    for (name, column), kept in zip(values.items(), usable, strict=True):
        if has_array(column).any():
            columns[name] = array_cells(column)
        elif name in problem.numbers or kept.any():
            columns[name] = np.where(kept, np.asarray(column, float), np.nan)
        else:  # Other runs may show it to be an array.
            columns[name] = pa.nulls(count)
    columns |= {"status": pa.array(status, pa.large_string()), "failure": pa.array(failures, pa.large_string())}
    own = set(columns)
    for name, column in given.items():
        # A column that repeats one of ours, such as an input that is echoed, says nothing new.
        if name not in outputs and not (name in own and np.array_equal(design.get(name, columns[name]), column)):
            while name in columns or name in RESERVED_NAMES:
                name += GIVEN
            columns[name] = _further_column(column)
    return pa.table(columns)


def _as_given(problem: Problem, given: Mapping[str, Any], output: str, row: int) -> Any:
    """Return what came in place of an output's finite value."""
    if output not in given:
        return "absent"
    if np.ndim(cell := given[output][row]) and (target := problem.fields.get(output)):
        blank = target.seen[~np.isfinite(target.sampled(cell.reshape(1, -1))[0])]
        return f"blank at {target.where(blank[0])}" + f" and {len(blank) - 1:,} other places" * (len(blank) > 1)
    if np.ndim(cell) or output in problem.fields:
        return "blank"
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
            return array_cells(
                [cell if cell is None else np.asarray(cell).astype(float, casting="safe") for cell in cells]
            )
    except (TypeError, ValueError, pa.ArrowException):
        pass
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def runs_as_arrow(runs: pd.DataFrame) -> pa.Table:
    """Convert runs for storing. A blank column gets no type, as other runs may have arrays in it."""
    table = from_frame(runs)
    for at, column in enumerate(table.columns):
        if column.null_count == len(table) > 0 and pa.types.is_floating(column.type):
            table = table.set_column(at, table.column_names[at], pa.nulls(len(table)))
    return table


def gathered(tables: Iterable[pa.Table | pd.DataFrame]) -> pd.DataFrame:
    """Join one wave's runs. Of several rows with one number, the last counts.

    Simulated runs come first and by number, since the order in which they finished is chance. Added ones keep theirs.
    """
    parts = [runs_as_arrow(table) if isinstance(table, pd.DataFrame) else table for table in tables if len(table)]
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
    runs = to_frame(stacked(parts).select(list(names)).take(last))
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


def by_model(runs: pd.DataFrame, problem: Problem) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Part runs into the simulator's own, without the column `approximation`, and those of the approximations."""
    if not problem.approximations or APPROXIMATION not in runs:
        return runs, no_runs()
    cheap = runs[APPROXIMATION].notna()
    return runs[~cheap].drop(columns=APPROXIMATION).reset_index(drop=True), runs[cheap].reset_index(drop=True)


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Put tables of runs end to end. Empty ones add no columns, unless all are empty."""
    tables = list(tables) or [no_runs()]
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def models_of(runs: pd.DataFrame, problem: Problem) -> Array:
    """Return the name of the approximation that made each run, which is empty for the simulator."""
    if not problem.approximations or APPROXIMATION not in runs:
        return np.full(len(runs), "", object)
    return runs[APPROXIMATION].to_numpy(object, na_value="")


def next_number(taken: Iterable[int]) -> int:
    """Return the first number for new runs. An approximation's planned runs have a multiple of `BAND` added."""
    return 1 + max((int(number) % BAND for number in taken), default=0)


def refuse_mixed_models(table: pd.DataFrame, advice: str) -> None:
    """Raise InputError if a table marks some of its runs as those of an approximation."""
    if APPROXIMATION in table and 0 < (
        labels := table[APPROXIMATION].dropna().astype(str).str.strip().ne("")
    ).sum() < len(table):
        raise InputError(
            f"by the column {APPROXIMATION}, {labels.sum():,} of the runs are not the simulator's. {advice}"
        )
