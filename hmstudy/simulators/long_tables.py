"""Fields that come as a row for each cell, with columns for its coordinates and its value."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.numbers import as_numbers_or_dates
from hmstudy.problem import Array, find_column
from hmstudy.problem.cells import as_column
from hmstudy.problem.layouts import Layout


def _plain(column: pd.Series) -> Array:
    """Return a column as floats if it holds numbers or dates, and otherwise as text."""
    with suppress(InputError):
        return as_numbers_or_dates(column)
    return column.astype("str").to_numpy(object)


def _places(name: str, layout: Layout | None, table: pd.DataFrame, run: Array, spare: list[Any]) -> list[Any]:
    """Return the columns that hold a field's coordinates, among the `spare` ones. None do if rows go in order."""
    if layout and layout.cells.names and all(named := [find_column(spare, each) for each in layout.cells.names]):
        return named
    varying = [label for label in spare if table[label].astype("str").groupby(run).nunique().max() > 1]
    if not (layout and layout.placed):
        # Only a column that every run repeats can be a coordinate, and it then gives the order.
        rows = np.bincount(run).max()
        shared = [label for label in varying if table[label].nunique() <= rows and run.max() > 0]
        shared = [label for label in shared if _plain(table[label]).dtype == float]
        return shared if len(shared) == (len(layout.cells.shape) if layout else 1) else []
    found = []
    for axis in range(len(layout.cells.columns)):
        fits = [label for label in varying if layout.cells.holds(axis, _plain(table[label].dropna()))]
        if len(fits) > 1 or (fits and fits[0] in found):
            raise InputError(f"{fits} could each hold a coordinate of {name}. Name them: at={{'time': ...}}")
        found += fits
    if varying and len(found) < len(layout.cells.columns):
        wanted = ", ".join(layout.cells.names) or "its coordinates"
        raise InputError(
            f"{name} has a row for each value, but none of the columns {varying[:10]} holds {wanted}, from "
            f"{layout.cells.describe(layout.cells.points[0])} to {layout.cells.describe(layout.cells.points[-1])}. "
            "If the simulator has coordinates of its own, give them as the field's simulated_at"
        )
    return found


def from_long(name: str, layout: Layout | None, table: pd.DataFrame, run: Array, taken: Collection[Any]) -> Array:
    """Return an array for each run, from a table whose row i belongs to the run numbered `run[i]`, from 0.

    Columns in `taken` are not coordinates. A run that lacks some rows has NaN there.
    """
    values = as_numbers_or_dates(table[name])
    labels = _places(name, layout, table, run, [label for label in table if label not in taken])
    # Fields on different grids may share a table, each blank in the other's rows.
    if not (filled := ~np.isnan(values) | (not labels)).any():
        return as_column([None] * (run.max() + 1))
    columns = [_plain(table[label][filled]) for label in labels] or [pd.Series(run).groupby(run).cumcount()]
    points = layout.cells.rows_of(name, columns) if layout and layout.placed and labels else np.column_stack(columns)
    if not np.isfinite(points).all():
        raise InputError(f"a value of {name} has no {' or '.join(map(str, labels))}")
    # A place that repeats within a run is kept apart, in the order of its rows.
    again = pd.DataFrame(points).assign(run=run[filled]).groupby([*range(points.shape[1]), "run"]).cumcount()
    keys = pd.DataFrame(points).assign(again=again.to_numpy())
    cell = keys.groupby(list(keys), sort=not (layout and layout.placed)).ngroup().to_numpy()
    places, wide = np.empty((cell.max() + 1, points.shape[1])), np.full((run.max() + 1, cell.max() + 1), np.nan)
    places[cell], wide[run[filled], cell] = points, values[filled]
    if layout and layout.placed and labels:
        return as_column(layout.at_points(name, places, wide))
    if labels and len(np.unique(places, axis=0)) < len(places):
        raise InputError(f"{name} has several values at one place in one run. Give each run a number in a column `run`")
    if not labels and np.ptp(np.bincount(run)):
        raise InputError(f"the runs have different numbers of rows of {name}, and no column places them")
    shape = [len(np.unique(axis)) for axis in places.T]
    arrays = wide.reshape(-1, *shape) if np.prod(shape) == len(places) else wide
    return as_column(layout.of_runs(name, arrays) if layout else arrays)


def of_one_run(
    table: pd.DataFrame, layouts: Mapping[str, Layout | None], numbers: Collection[str] = ()
) -> dict[str, Any]:
    """Return the outputs in one run's table of several rows. A column with one value throughout is a number."""
    table = table.reset_index() if any(table.index.names) else table
    run, taken = np.zeros(len(table), int), [*layouts, *numbers]
    constant = {name: table[name].dropna().iloc[0] for name in table if table[name].nunique() == 1}
    arrays = [name for name in layouts if name in table and (layouts[name] or name not in constant)]
    return constant | {name: from_long(name, layouts[name], table, run, taken)[0] for name in arrays}
