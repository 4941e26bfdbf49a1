"""Where a field's cells lie, and the passage from one set of cells to another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array

# Two coordinates are the same if they differ by this share of the step between cells, or by single precision's error.
SAME_PLACE, SINGLE_PRECISION = 1e-3, 2e-7


def as_numbers(what: str, values: Any) -> Array:
    """Return an array of floats, with NaN for masked cells. Dates become days since 1970, and durations days."""
    try:
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype == object and array.size:
            array = np.asarray(pd.Series(array.ravel().tolist()).replace({pd.NA: np.nan})).reshape(array.shape)
            if hasattr(array.flat[0], "isoformat"):
                array = pd.to_datetime(array.ravel(), utc=True).tz_localize(None).to_numpy().reshape(array.shape)
        if array.dtype.kind == "M":
            array = array - np.datetime64("1970-01-01")
        if array.dtype.kind == "c":
            raise TypeError
        return array / np.timedelta64(1, "D") if array.dtype.kind == "m" else array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of numbers, not {repr(values)[:80]}") from None


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The places of an array's cells: an axis for each of its dimensions, or else a row of numbers for each cell."""

    shape: tuple[int, ...]
    columns: tuple[Array, ...]
    """The axes of a grid, or each coordinate's value at every cell."""
    grid: bool
    names: tuple[str, ...] = ()
    """The coordinates' names, if they were given any."""

    @classmethod
    def of(cls, what: str, given: Any, shape: tuple[int, ...] | None = None) -> "Coordinates":
        """Read coordinates as a user gives them. With no `shape`, a dict holds the axes of a grid."""
        names = tuple(map(str, given)) if isinstance(given, Mapping | pd.DataFrame) else ()
        if names:
            columns = [as_numbers(f"{what}[{name!r}]", column) for name, column in given.items()]
        else:
            rows = as_numbers(what, given)
            one_each = rows.ndim <= 1 or rows.shape == shape
            columns = [np.atleast_1d(rows)] if one_each else list(np.moveaxis(rows, -1, 0))
        if not all(column.size and np.isfinite(column).all() for column in columns):
            raise InputError(f"{what} must hold finite numbers")
        axes = all(column.ndim == 1 for column in columns) and (len(columns) == 1 or isinstance(given, Mapping))
        if axes and shape in (None, lengths := tuple(map(len, columns))):
            return cls(lengths, tuple(columns), True, names)
        shape = shape or columns[0].shape
        if any(column.shape not in (shape, (math.prod(shape),)) for column in columns):
            raise InputError(
                f"{what} has coordinates of shape {', '.join(str(column.shape) for column in columns[:5])}, and the "
                f"values have shape {shape}. Give a row for each value, or a dict with an axis for each dimension"
            )
        return cls(shape, tuple(column.ravel() for column in columns), False, names)

    @classmethod
    def of_cells(cls, shape: tuple[int, ...]) -> "Coordinates":
        """Return the coordinates that count cells from 0."""
        return cls(shape, tuple(np.arange(float(length)) for length in shape), True)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def points(self) -> Array:
        """A row of coordinates for each cell, in the order of the flattened array."""
        columns = np.meshgrid(*self.columns, indexing="ij") if self.grid else self.columns
        return np.column_stack([column.ravel() for column in columns])

    def describe(self, point: Array) -> str:
        values = [f"{value:.6g}" for value in point]
        if self.names:
            return ", ".join(f"{name} = {value}" for name, value in zip(self.names, values, strict=True))
        return values[0] if len(values) == 1 else f"({', '.join(values)})"

    def places_of(self, points: Array) -> Array:
        """Return a number for each point that is equal for those at one cell's place, and -1 for one at none."""
        codes = np.zeros(len(points), np.int64)
        for column, values in zip(self.columns, points.T, strict=True):
            levels = np.unique(column)
            nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
            off = ~(np.abs(levels[nearest] - values) <= _tolerance(levels))
            codes = np.where(off | (codes < 0), -1, codes * len(levels) + nearest)
        return codes

    def interpolation(self, points: Array) -> Any:
        """Return the sparse matrix that interpolates values at these cells linearly to `points`."""
        from scipy.sparse import csr_array

        if points.shape[1] != len(self.columns):
            raise InputError(f"the simulator's cells have {len(self.columns)} coordinate(s), not {points.shape[1]}")
        if len(np.unique(self.points, axis=0)) < len(self):
            raise InputError("the simulator's coordinates must not repeat")
        cells, weights = self._on_grid(points) if self.grid or len(self.columns) == 1 else self._in_triangles(points)
        if np.isnan(weights).any():
            point = points[np.isnan(weights).any(axis=1)][0]
            raise InputError(
                f"{self.describe(point)} lies outside the simulator's coordinates, which go from "
                f"{self.describe(self.points.min(axis=0))} to {self.describe(self.points.max(axis=0))}"
            )
        starts = np.arange(len(points) + 1) * cells.shape[1]
        matrix = csr_array((weights.ravel(), cells.ravel(), starts), (len(points), len(self)))
        matrix.eliminate_zeros()  # A neighbour that counts for nothing may be NaN.
        return matrix

    def _on_grid(self, points: Array) -> tuple[Array, Array]:
        sides = []
        for axis, values in zip(self.columns, points.T, strict=True):
            order = np.argsort(axis)
            place = np.interp(values, axis[order], np.arange(len(axis)))
            place = np.where(np.abs(place - np.rint(place)) < 1e-6, np.rint(place), place)
            outside = np.abs(values - np.clip(values, axis.min(), axis.max())) > _tolerance(axis[order])
            below, share = order[np.floor(place).astype(int)], np.where(outside, np.nan, place % 1)
            sides.append([(below, 1 - share), (order[np.ceil(place).astype(int)], share)])
        corners, lengths = [list(zip(*corner, strict=True)) for corner in product(*sides)], [*map(len, self.columns)]
        cells = [np.ravel_multi_index(indices, lengths) for indices, _ in corners]
        return np.column_stack(cells), np.column_stack([np.prod(shares, axis=0) for _, shares in corners])

    def _in_triangles(self, points: Array) -> tuple[Array, Array]:
        from scipy.spatial import Delaunay, QhullError

        spans = np.ptp(self.points, axis=0) + 1e-300
        try:
            mesh = Delaunay(self.points / spans)
        except QhullError:
            raise InputError("the simulator's coordinates all lie on a line or plane; give fewer of them") from None
        found = mesh.find_simplex(points / spans, tol=1e-7)
        transforms = mesh.transform[found]
        shares = np.einsum("pij,pj->pi", transforms[:, :-1], points / spans - transforms[:, -1])
        weights = np.column_stack([shares, 1 - shares.sum(axis=1)])
        return mesh.simplices[found], np.where(found[:, None] < 0, np.nan, weights * (np.abs(weights) > 1e-9))


def _tolerance(levels: Array) -> float:
    step = np.diff(levels).min() if len(levels) > 1 else 0.0
    return float(max(SAME_PLACE * step, SINGLE_PRECISION * np.abs(levels).max()))
