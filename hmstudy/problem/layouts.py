"""The putting of a simulator's values in the cells where a field expects them. Nothing is ever reshaped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array
from hmstudy.problem.columns import find_column, name_key
from hmstudy.problem.coordinates import Coordinates, as_numbers

OTHER_GRID = "If the simulator has coordinates of its own, give them as the field's simulated_at"


def own_coordinates(values: Any) -> dict[str, Any] | pd.DataFrame | pd.Index | None:
    """Return the coordinates that a DataArray, Series or DataFrame carries. An index that only counts is not any."""
    if hasattr(values, "dims"):
        return {str(dim): values[dim].values for dim in values.dims}
    if not isinstance(values, pd.Series | pd.DataFrame) or all(map(_only_counts, values.axes)):
        return None
    if isinstance(values, pd.DataFrame):
        return {str(values.index.name or "row"): values.index, str(values.columns.name or "column"): values.columns}
    if values.index.name is None and values.index.nlevels == 1:
        return values.index
    return values.index.to_frame(index=False)


def _only_counts(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


@dataclass(frozen=True, eq=False)
class Layout:
    """The cells of the array that a simulator gives for one field."""

    cells: Coordinates
    placed: bool
    """Whether the user gave the cells' coordinates. If not, values go by position alone."""
    needed: Array
    """The positions in the flattened array of the cells that the observations need."""

    def of_runs(self, name: str, values: Any) -> Array:
        """Return an array with a first axis for the runs, from an array, a DataArray or a table with a row a run."""
        if hasattr(values, "dims"):
            return self._of_labelled(name, values)
        if isinstance(values, pd.DataFrame):
            return self.of_labels(name, list(values.columns), as_numbers(name, values))
        array = as_numbers(name, values)
        if array.shape[1:] != self.cells.shape:
            raise InputError(
                f"{name} has shape {array.shape[1:]} for each run, and the field has {self.cells.shape}. {OTHER_GRID}"
            )
        return array

    def of_one(self, name: str, values: Any) -> Array:
        """Return one run's array, from an array, a DataArray, a Series or a DataFrame."""
        if hasattr(values, "dims"):
            return self._of_labelled(name, values.expand_dims("_run"))[0]
        if self.placed and own_coordinates(values) is not None:
            if isinstance(values, pd.DataFrame):
                names = [*map(name_key, (values.columns.name, values.index.name))]
                values = (values.T if names == [*map(name_key, self.cells.names)] else values).stack()
            levels = values.index.to_frame(index=False)
            named = [find_column(levels, each) for each in self.cells.names]
            columns = [levels[label] for label in (named if named and None not in named else levels)]
            return self.at_points(name, self.cells.rows_of(name, columns), as_numbers(name, values)[None])[0]
        return self.of_runs(name, as_numbers(name, values)[None])[0]

    def coordinates_in(self, array: Any) -> list[Any]:
        """Return the names that a DataArray has for the cells' coordinates, by their own names or by their values."""
        spelled = {name_key(each): each for each in (*array.coords, *array.dims)}
        if (keys := [spelled.get(name_key(each)) for each in self.cells.names]) and None not in keys:
            return keys
        fits = [
            [dim for dim in array.dims if dim in array.coords and self.cells.holds(axis, array[dim].values)]
            for axis in range(len(self.cells.columns) * self.placed)
        ]
        keys = [dims[0] for dims in fits if len(dims) == 1]
        return keys if len(set(keys)) == len(fits) else []

    def _of_labelled(self, name: str, array: Any) -> Array:
        """Lay out a DataArray, whose first dimension is the runs unless its coordinates say otherwise."""
        if keys := self.coordinates_in(array):
            dims = list(dict.fromkeys(dim for key in keys for dim in array[key].dims))
        else:
            keys = dims = [dim for dim in array.dims[1:] if array.sizes[dim] > 1] or list(array.dims[1:])
        rest = [dim for dim in array.dims if dim not in dims]
        if not rest or sum(array.sizes[dim] > 1 for dim in rest) > 1:
            wanted = ", ".join(self.cells.names) or "the field's own"
            raise InputError(f"{name} has dimensions {array.dims}; it needs one for the runs, and {wanted}")
        array = array.transpose(*rest, *dims)
        values = as_numbers(name, array.values).reshape(-1, *array.shape[len(rest) :])
        if not (self.placed and all(key in array.coords for key in keys)):
            return self.of_runs(name, values)
        grid = array.isel(dict.fromkeys(rest, 0), drop=True)
        axes = [grid[key].broadcast_like(grid).transpose(*dims).values for key in keys]
        return self.at_points(name, self.cells.rows_of(name, axes), values.reshape(len(values), -1))

    def of_labels(self, name: str, labels: list[Any], values: Array) -> Array:
        """Lay out the columns of a wide table. Their labels are coordinates, or else count the cells from 0 or 1."""
        if any(self.cells.labels) and all(isinstance(label, str) for label in labels):
            return self.at_points(name, self.cells.rows_of(name, [labels]), values)
        try:
            points = as_numbers(name, labels).reshape(len(labels), -1)
        except InputError:
            raise InputError(
                f"the columns of {name} must be labelled by coordinates or numbers: {labels[:3]}"
            ) from None
        counted, first = Coordinates.of_cells(self.cells.shape), points.min()
        counts = (
            first in (0, 1) and points.shape == counted.points.shape and counted.places_of(points - first).min() >= 0
        )
        # Coordinates that go up in ones could be these labels shifted, so they are held to them.
        ones = self.cells.grid and all((np.diff(axis) == 1).all() and axis[0] in (0, 1) for axis in self.cells.columns)
        if counts and not (self.placed and (ones or self._cells_at(points)[0].min() >= 0)):
            return Layout(counted, True, self.needed).at_points(name, points - first, values)
        if not self.placed:
            raise InputError(
                f"{name} has {len(labels):,} columns, from {labels[0]} to {labels[-1]}, and the field has shape "
                f"{self.cells.shape}. Number them from 0 or 1, or give the field's coordinates as at"
            )
        return self.at_points(name, points, values)

    def _cells_at(self, points: Array) -> tuple[Array, Array]:
        """Return a code for the place of each point, which is -1 if no cell is there, and one for each cell."""
        own = self.cells.places_of(self.cells.points)
        if points.shape[1] != len(self.cells.columns):
            return np.full(len(points), -1), own
        given = self.cells.places_of(points)
        return np.where(np.isin(given, own), given, -1), own

    def at_points(self, name: str, points: Array, values: Array) -> Array:
        """Lay out values that have a column for each row of `points`. Only cells that are not needed may be absent."""
        if points.shape[1] != len(self.cells.columns):
            raise InputError(f"{name} has {points.shape[1]} coordinate(s), and the field has {len(self.cells.columns)}")
        given, own = self._cells_at(points)
        if np.array_equal(given, own):
            return values.reshape(-1, *self.cells.shape)
        if given.min() < 0:
            place = self.cells.describe(points[np.argmin(given)])
            raise InputError(f"{name} has a value at {place}, where the field has no cell. {OTHER_GRID}")
        if (twice := pd.Index(given).duplicated()).any():
            raise InputError(f"{name} has several values at {self.cells.describe(points[np.argmax(twice)])} in one run")
        columns = pd.Index(given).get_indexer(own)
        if len(absent := self.needed[columns[self.needed] < 0]):
            raise InputError(
                f"{name} has no value at {self.cells.describe(self.cells.points[absent[0]])}. {OTHER_GRID}"
            )
        return np.where(columns < 0, np.nan, values[:, columns]).reshape(-1, *self.cells.shape)
