"""The reading of an observed series or map from a file."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.arrays import holds_arrays, read_arrays, read_numbers, squeezed
from hmstudy.files.numbers import as_numbers_or_text
from hmstudy.files.reading import read_table
from hmstudy.problem import Field, find_column
from hmstudy.problem.fields import MAX_CELLS

WHOLE = "*"


def read_field(
    path: str | PathLike[str],
    column: str | int | None = None,
    *,
    at: Any = None,
    sd: Any = 0.0,
    length: Any = None,
    covariance: Any = None,
    discrepancy_sd: Any = 0.0,
    discrepancy_length: Any = None,
    simulated_at: Any = None,
    from_wave: int = 1,
) -> Field:
    """Read an observed series or map from a file.

    Args:
        path: A table with a header, a text of bare numbers, or a NetCDF, `.npy` or `.npz` file.
        column: The name of the values' column or variable. In bare numbers, it is the column's number from 1, or `"*"`
            for the whole as a map. It may be left out for a single row or column, a whole `.npy`, or a file with one
            variable.
        at: The coordinates as `hm.Field` takes them, or the names or numbers of the columns that hold them. NetCDF
            brings its own.
        sd: The standard deviation of the observations' errors, as one number, an array, or the name of a column. The
            default is 0.
        length: The distance over which those errors correlate, as `exp(-distance / length)`. Give one length, or one
            for each coordinate. By default the errors are independent.
        covariance: The errors as a matrix, or the path of a file of one, in place of `sd` and `length`.
        discrepancy_sd: The standard deviation of the model's error, given as `sd` is. The default is 0. If it is a
            SciPy distribution, it is learned under that prior.
        discrepancy_length: The distance over which the discrepancy correlates, given as `length` is. If it is a SciPy
            distribution, it is learned under that prior.
        simulated_at: The simulator's own coordinates as `hm.Field` takes them, or the path of a file of numbers.
        from_wave: The first wave at which the target is used, 1 by default.

    Returns:
        An `hm.Field`.

    Raises:
        InputError: If the file cannot be read, lacks a column, or does not make a valid field.

    Example:
        >>> import hmstudy as hm
        >>> import pandas as pd
        >>> pd.DataFrame({"day": [0, 7], "flow": [1.2, 1.9], "error": [0.1, 0.2]}).to_csv("flow.csv", index=False)
        >>> hm.read_field("flow.csv", "flow", at="day", sd="error").sd.tolist()
        [0.1, 0.2]
    """
    options = {"sd": sd, "length": length, "covariance": covariance, "simulated_at": simulated_at}
    options |= {"discrepancy_sd": discrepancy_sd, "discrepancy_length": discrepancy_length, "from_wave": from_wave}
    named_at = [at] if isinstance(at, str | int) else list(at) if _names_columns(at, column) else []
    named = {key: options[key] for key in ("sd", "discrepancy_sd") if isinstance(options[key], str)}
    values, find = _contents(path, column, [*named_at, *named.values()], list(named.values()))
    if named_at:
        columns = {str(name): find(name) for name in named_at}
        at = columns if isinstance(named_at[0], str) else np.column_stack(list(columns.values()))
    options |= {key: find(name) for key, name in named.items()}
    try:
        return Field(values, at=at, **with_files_read(options))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a field's options, with the numbers of each file that one of them is the path of."""

    def numbers(given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: numbers(axis) for name, axis in given.items()}
        return squeezed(read_numbers(given)) if isinstance(given, str | PathLike) else given

    return {key: numbers(value) if key in ("covariance", "simulated_at") else value for key, value in options.items()}


def _names_columns(at: Any, column: str | int | None) -> bool:
    """Return whether `at` lists columns, and not coordinates. Numbers are columns if the values' column is a number."""
    kind = int if isinstance(column, int) else str
    return isinstance(at, list | tuple) and bool(at) and all(type(each) is kind for each in at)


def _contents(
    path: str | PathLike[str], column: str | int | None, others: list[Any], numeric: list[str]
) -> tuple[Any, Callable[[Any], Any]]:
    """Return the values in a file, and a function that gives any of the `others` by its name or number."""
    held = read_arrays(path) if holds_arrays(path) else None
    if held is None and isinstance(column, str) and column != WHOLE:
        table = read_table(path, [column, *numeric], others=None, max_rows=MAX_CELLS)
        if table.shape[1] == 1:  # A gap in a single column is a blank line, which a table skips.
            table = table.reindex(range(table.index[0], table.index[-1] + 1))
        return table[column].to_numpy(), lambda name: as_numbers_or_text(_variable(path, table, name))
    if held is not None and not isinstance(held, np.ndarray):
        if column is None and len(held) != 1:
            raise InputError(f"{path} holds {', '.join(map(str, held))}; say which as the column")
        values = _variable(path, held, column or next(iter(held)))
        return values.squeeze() if hasattr(values, "dims") else values, lambda name: _variable(
            path, held, name
        ).squeeze()
    try:
        numbers = read_numbers(path)
    except InputError as error:
        raise InputError(f"{error}. If the file has a header, name the column of the values") from None

    def numbered(number: Any) -> Any:
        if not str(number).isdigit() or numbers.ndim != 2 or not 0 < int(number) <= numbers.shape[1]:
            raise InputError(f"{path} has shape {numbers.shape} and no header, so it has no column {number!r}")
        return numbers[:, int(number) - 1]

    if isinstance(column, int):
        return numbered(column), numbered
    if held is None and column is None and (others or squeezed(numbers).ndim > 1):
        raise InputError(
            f"{path} has {numbers.shape[1]} columns, and could be a table or a map. Give the number of the column of "
            f"values, or {WHOLE!r} for a map"
        )
    return numbers if held is not None else squeezed(numbers), numbered


def _variable(path: str | PathLike[str], held: Any, name: Any) -> Any:
    names = list(held.columns if isinstance(held, pd.DataFrame) else getattr(held, "variables", held))
    if (found := find_column(names, str(name))) is None:
        raise InputError(f"{path} has no {name!r}; it has {', '.join(map(str, names[:30]))}")
    return held[found]
