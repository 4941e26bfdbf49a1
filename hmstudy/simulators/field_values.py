"""A column of arrays, one for each run, from the ways in which functions and users hand over a field."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.numbers import as_numbers_or_dates
from hmstudy.problem import Array
from hmstudy.problem.cells import as_column, may_hold_arrays
from hmstudy.problem.coordinates import as_numbers
from hmstudy.problem.layouts import Layout
from hmstudy.simulators.wide_columns import from_wide, wide_labels


def arrays_of_runs(name: str, layout: Layout | None, values: Any, count: int | None) -> Array:
    """Return a column of arrays, from one array of all runs or from a list with an entry for each.

    An entry that is None or NaN stands for a run that gave nothing. `count` is the number of runs, if that is known.
    """
    if pd.api.types.is_scalar(values):
        values = [values] * (count or 1) if pd.isna(values) else as_numbers(name, values)[None]
    if may_hold_arrays(values) and getattr(values, "ndim", 1) == 1:
        cells = [_one(name, layout, cell) for cell in values]
    else:
        shape, labelled = np.shape(values), hasattr(values, "dims")
        if layout and not labelled and shape[:-1] == layout.cells.shape != shape[1:]:
            raise InputError(f"{name} has shape {shape}, and the field has {shape[:-1]}. Put the runs first")
        cells = list(layout.of_runs(name, values) if layout else as_numbers(name, values))
    if count is not None and len(cells) != count:
        raise InputError(f"{name} has {len(cells):,} arrays for {count:,} run{'s' * (count > 1)}")
    return as_column(cells)


def _one(name: str, layout: Layout | None, cell: Any) -> Array | None:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    return layout.of_one(name, cell) if layout else np.atleast_1d(as_numbers(name, cell))


def with_wide_fields(
    columns: Mapping[Any, Any], layouts: Mapping[str, Layout | None], taken: Collection[str]
) -> dict[Any, Any]:
    """Return the columns, with those that each hold one cell of a field joined into that field's column of arrays."""
    columns = dict(columns)
    for name, places in wide_labels(columns, layouts, taken).items() if layouts else ():
        values = np.column_stack([as_numbers_or_dates(pd.Series(columns.pop(label), name=label)) for label in places])
        columns[name] = from_wide(name, layouts[name], places, values)
    return columns
