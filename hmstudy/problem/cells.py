"""Columns of runs in which each cell is an array, or is blank."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hmstudy.problem.checks import Array


def may_hold_arrays(values: Any) -> bool:
    """Return whether values are a list or an array of objects, whose entries can each be an array."""
    return isinstance(values, list | tuple) or getattr(getattr(values, "dtype", None), "kind", "") == "O"


def has_array(column: Any) -> Array:
    """Return whether each entry of a column is an array."""
    if not may_hold_arrays(column):
        return np.full(len(column), np.ndim(column) > 1)
    return np.array([isinstance(cell, np.ndarray) and cell.ndim > 0 for cell in column], bool)


def as_column(cells: Iterable[Any]) -> Array:
    """Return a column with one entry for each of the cells, whatever their shapes."""
    return np.fromiter(cells, object)


def some_cells(column: Any, most: int, size: int) -> Array:
    """Return a row of floats for each entry: up to `most` evenly spaced cells of an array of `size`, or else NaN."""
    cells = np.unique(np.linspace(0, size - 1, most).astype(int))
    return np.reshape(
        [cell.ravel()[cells] if np.size(cell) == size > 1 else cells * np.nan for cell in column], (-1, len(cells))
    )


def same_cells(first: Any, second: Any) -> Array:
    """Return whether each entry of one column, a number, a text or an array, equals the one beside it in another."""
    if any(isinstance(cell, str) for column in (first, second) if may_hold_arrays(column) for cell in column):
        return np.asarray(first, object) == np.asarray(second, object)
    if not (has_array(first).any() or has_array(second).any()):
        first, second = np.asarray(first, float), np.asarray(second, float)
        return (first == second) | (np.isnan(first) & np.isnan(second))
    pairs = zip(first, second, strict=True)
    return np.array(
        [np.array_equal(np.asarray(a, float), np.asarray(b, float), equal_nan=True) for a, b in pairs], bool
    )


def stacked_cells(column: Iterable[Array]) -> Array:
    """Join arrays of one shape along a new first axis."""
    return np.stack(list(column))
