"""Conversion between DataFrames and Arrow tables, in which a cell may hold an array."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hmstudy.problem.cells import as_column, has_array


def from_frame(frame: Any) -> pa.Table:
    """Convert a DataFrame, without the metadata on which `Table.from_pandas` spends most of its time."""
    return pa.table([_array(column) for _, column in frame.items()], names=list(frame.columns))


def to_frame(table: pa.Table) -> Any:
    """Convert a table to a DataFrame in which a cell of nested lists is one array, and a column of no type is NaN."""
    frame = table.to_pandas(use_threads=False)
    for at, kind in enumerate(table.schema.types):
        if pa.types.is_null(kind):
            frame.isetitem(at, np.full(len(frame), np.nan))
        elif pa.types.is_nested(kind) and pa.types.is_nested(getattr(kind, "value_type", pa.null())):
            frame.isetitem(at, as_column(map(_joined, frame.iloc[:, at])))
    return frame


def _joined(cell: Any) -> Any:
    if cell is None or cell.dtype != object:
        return cell
    parts = [_joined(part) for part in cell]
    return np.stack(parts) if len({np.shape(part) for part in parts}) == 1 else cell


def array_cells(column: Any) -> pa.Array:
    """Store arrays with the same number of dimensions as nested lists of floats. Any other entry is null."""
    present = has_array(column)
    cells = [np.asarray(cell, float) for cell, kept in zip(column, present, strict=True) if kept]
    if len({cell.ndim for cell in cells}) != 1:
        raise ValueError("the arrays differ in their dimensions")
    values = pa.array(np.concatenate([cell.ravel() for cell in cells]))
    for axis in reversed(range(1, cells[0].ndim)):
        lengths = np.concatenate([np.full(math.prod(cell.shape[:axis]), cell.shape[axis]) for cell in cells])
        values = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values)
    lengths = np.zeros(len(present), int)
    lengths[present] = [len(cell) for cell in cells]
    return pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), values, mask=pa.array(~present))


def _array(column: Any) -> pa.Array:
    if column.dtype == object and (arrays := has_array(column)).any() and column[~arrays].isna().all():
        with suppress(TypeError, ValueError):
            return array_cells(column)
    try:
        return pa.array(column.to_numpy() if column.dtype == float else column, from_pandas=True)
    except pa.ArrowException:  # Cells of several kinds, which only a column that the problem does not name can have.
        return pa.array(column.map(str, na_action="ignore"), pa.large_string(), from_pandas=True)
