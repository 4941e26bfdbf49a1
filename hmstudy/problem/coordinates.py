"""Where a field's cells lie, and the passage from one set of cells to another."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array

# Two coordinates are the same if they differ by this share of the step between cells, or by single precision's error.
SAME_PLACE, SINGLE_PRECISION = 0.02, 2e-7


def _typed(values: Any) -> Array:
    """Return an array of the plainest type that holds the values. Dates of any calendar become `datetime64`."""
    array = np.asarray(values)
    if array.dtype.kind not in "OUS" or not array.size:
        return array
    cells = pd.Series(array.ravel().tolist()).replace({pd.NA: np.nan})
    first = cells.iloc[0]
    if isinstance(first, pd.Period):
        cells = cells.dt.to_timestamp()
    elif hasattr(first, "calendar"):  # A climate model's, whose years may all have 360 or 365 days.
        epoch = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        seconds = np.array([(each - epoch).total_seconds() for each in cells]).astype("timedelta64[s]")
        return (np.datetime64("1970-01-01") + seconds).reshape(array.shape)
    elif hasattr(first, "isoformat") or (isinstance(first, str) and re.match(r"\s*\d{4}-\d\d", first)):
        with suppress(TypeError, ValueError):
            cells = pd.to_datetime(cells, utc=True, format="ISO8601").dt.tz_localize(None)
    return np.asarray(cells).reshape(array.shape)


def as_numbers(what: str, values: Any) -> Array:
    """Return an array of floats, with NaN for masked cells. Dates become days since 1970, and durations days."""
    try:
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(float), np.nan)
        if (array := _typed(values)).dtype.kind == "M":
            array = array - np.datetime64("1970-01-01")
        if array.dtype.kind == "c":
            raise TypeError
        return array / np.timedelta64(1, "D") if array.dtype.kind == "m" else array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of numbers, not {repr(values)[:80]}") from None


def _axis(what: str, values: Any) -> tuple[Array, tuple[str, ...], bool]:
    """Return one coordinate as numbers, the labels that those count if it is text, and whether it is dates."""
    try:
        return np.atleast_1d(as_numbers(what, values)), (), _typed(values).dtype.kind == "M"
    except InputError:
        if not all(isinstance(each, str) for each in np.ravel(np.asarray(values, object))):
            raise
    codes, labels = pd.factorize(np.char.strip(np.ravel(values).astype(str)))
    return codes.reshape(np.shape(values)).astype(float), tuple(map(str, labels)), False


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The places of an array's cells: an axis for each of its dimensions, or else a row of numbers for each cell."""

    shape: tuple[int, ...]
    columns: tuple[Array, ...]
    """The axes of a grid, or each coordinate's value at every cell."""
    grid: bool
    names: tuple[str, ...] = ()
    """The coordinates' names, if they were given any."""
    labels: tuple[tuple[str, ...], ...] = ()
    """For each coordinate that was given as text, the labels that its values count from 0."""
    dated: tuple[bool, ...] = ()
    """Whether each coordinate was given as dates."""

    @classmethod
    def of(cls, what: str, given: Any, shape: tuple[int, ...] | None = None) -> "Coordinates":
        """Read coordinates as a user gives them. With no `shape`, a dict holds the axes of a grid."""
        names = tuple(map(str, given)) if isinstance(given, Mapping | pd.DataFrame) else ()
        if names:
            parts = [_axis(f"{what}[{name!r}]", column) for name, column in given.items()]
        else:
            rows = given if isinstance(given, np.ndarray) else np.asarray(given, object)
            one_each = rows.ndim <= 1 or rows.shape == shape
            parts = [_axis(what, column) for column in ([given] if one_each else np.moveaxis(rows, -1, 0))]
        columns, labels, dated = zip(*parts, strict=True)
        if not all(column.size and np.isfinite(column).all() for column in columns):
            raise InputError(f"{what} must hold finite numbers")
        axes = all(column.ndim == 1 for column in columns) and (len(columns) == 1 or isinstance(given, Mapping))
        if axes and shape in (None, lengths := tuple(map(len, columns))):
            return cls(lengths, tuple(columns), True, names, labels, dated)
        shape = shape or columns[0].shape
        if any(column.shape not in (shape, (math.prod(shape),)) for column in columns):
            raise InputError(
                f"{what} has coordinates of shape {', '.join(str(column.shape) for column in columns[:5])}, and the "
                f"values have shape {shape}. Give a row for each value, or a dict with an axis for each dimension"
            )
        return cls(shape, tuple(column.ravel() for column in columns), False, names, labels, dated)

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

    def as_given(self, axis: int, values: Array) -> Array:
        """Return values of one coordinate in the form that the user gave: numbers, dates or labels."""
        if self.labels and self.labels[axis]:
            return np.array(self.labels[axis])[np.rint(values).astype(int)]
        if self.dated and self.dated[axis]:
            return np.datetime64("1970-01-01") + np.rint(86_400 * values).astype("timedelta64[s]")
        return values

    def rows_of(self, what: str, columns: Sequence[Any]) -> Array:
        """Return a row of numbers for each point, from each coordinate's numbers, dates or labels."""
        if len(columns) != len(self.columns):
            raise InputError(f"{what} has {len(columns)} coordinate(s), and the field has {len(self.columns)}")
        numbers = []
        for column, labels in zip(columns, self.labels or [()] * len(columns), strict=True):
            if not labels:
                numbers.append(as_numbers(f"a coordinate of {what}", column).ravel())
                continue
            text = np.char.strip(np.ravel(column).astype(str))
            numbers.append(pd.Index(labels).get_indexer(text))
            if numbers[-1].min() < 0:
                raise InputError(f"{what} has {str(text[numbers[-1].argmin()])!r}, which is not among {labels[:10]}")
        return np.column_stack(numbers).astype(float)

    def holds(self, axis: int, values: Any) -> bool:
        """Return whether all the values are found along one coordinate."""
        alone = Coordinates((len(self.columns[axis]),), (self.columns[axis],), True, (), self.labels[axis : axis + 1])
        try:
            return bool(alone.places_of(alone.rows_of("", [values])).min() >= 0)
        except InputError:
            return False

    def describe(self, point: Array) -> str:
        given = (self.as_given(axis, np.array([value]))[0] for axis, value in enumerate(point))
        values = [f"{each:.6g}" if isinstance(each, float) else str(each).removesuffix("T00:00:00") for each in given]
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
    rounding = SINGLE_PRECISION * np.abs(levels).max()
    step = np.diff(levels).min() if len(levels) > 1 else 4 * rounding
    return float(np.clip(rounding, SAME_PLACE * step, step / 4))
