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
from hmstudy.problem.coordinates import Coordinates
from hmstudy.problem.layouts import Layout


def _numbers(column: pd.Series) -> Array | None:
    """Read a column of numbers or of ISO dates, or return None if it is neither."""
    with suppress(InputError):
        return as_numbers_or_dates(column)
    return None


def _places(name: str, layout: Layout | None, table: pd.DataFrame, run: Array, spare: list[Any]) -> list[Any]:
    """Return the columns that hold a field's coordinates, among the `spare` ones. None do if rows go in order."""
    if layout and layout.cells.names and all(named := [find_column(spare, each) for each in layout.cells.names]):
        return named
    numbers = {label: values for label in spare if (values := _numbers(table[label])) is not None}
    varying = {label: each for label, each in numbers.items() if pd.Series(each).groupby(run).nunique().max() > 1}
    if not (layout and layout.placed):
        # Only a column that every run repeats can be a coordinate, and it then gives the order.
        rows = np.bincount(run).max()
        shared = [label for label, each in varying.items() if len(np.unique(each)) <= rows and run.max() > 0]
        return shared if len(shared) == (len(layout.cells.shape) if layout else 1) else []
    found = []
    for axis in layout.cells.columns:
        levels = Coordinates((len(axis),), (axis,), True)
        fits = [label for label, each in varying.items() if levels.places_of(each[np.isfinite(each), None]).min() >= 0]
        if len(fits) > 1 or (fits and fits[0] in found):
            raise InputError(f"{fits} could each hold a coordinate of {name}. Name them: at={{'time': ...}}")
        found += fits
    if varying and len(found) < len(layout.cells.columns):
        wanted = ", ".join(layout.cells.names) or "its coordinates"
        raise InputError(
            f"{name} has a row for each value, but none of the columns {list(varying)[:10]} holds {wanted}, from "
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
    if not labels:
        points = pd.Series(run).groupby(run).cumcount().to_numpy(float)[:, None]
    else:
        points = np.column_stack([as_numbers_or_dates(table[label]) for label in labels])
    # Fields on different grids may share a table, each blank in the other's rows.
    filled = ~np.isnan(values) | (not labels)
    if not np.isfinite(points[filled]).all():
        raise InputError(f"a value of {name} has no {' or '.join(map(str, labels))}")
    if not filled.any():
        return as_column([None] * (run.max() + 1))
    # A place that repeats within a run is kept apart, in the order of its rows.
    again = pd.DataFrame(points[filled]).assign(run=run[filled]).groupby([*range(points.shape[1]), "run"]).cumcount()
    keys = pd.DataFrame(points[filled]).assign(again=again.to_numpy())
    cell = keys.groupby(list(keys), sort=not (layout and layout.placed)).ngroup().to_numpy()
    places, wide = np.empty((cell.max() + 1, points.shape[1])), np.full((run.max() + 1, cell.max() + 1), np.nan)
    places[cell], wide[run[filled], cell] = points[filled], values[filled]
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
    table = table.reset_index() if table.index.name is not None else table
    run, taken = np.zeros(len(table), int), [*layouts, *numbers]
    constant = {name: table[name].dropna().iloc[0] for name in table if table[name].nunique() == 1}
    arrays = [name for name in layouts if name in table and (layouts[name] or name not in constant)]
    return constant | {name: from_long(name, layouts[name], table, run, taken)[0] for name in arrays}
