"""The outputs in whatever a function returned, in the order of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Array
from hmstudy.simulators.protocol import Batch, Outcomes


def outcome_of_one(batch: Batch, result: Any) -> Outcomes:
    """Read what a function returned for a single run."""
    named = _by_name(dict(result) if isinstance(result, pd.Series) else result, batch.outputs)
    return Outcomes(
        batch, {name: _numbers(name, value, 1) if name in batch.outputs else [value] for name, value in named.items()}
    )


def outcomes_of_batch(batch: Batch, result: Any, inputs: pd.DataFrame) -> Outcomes:
    """Read what a function returned for a batch. `inputs` is the table that it was given, as it left it."""
    if isinstance(result, list | pd.Series) and isinstance(next(iter(result), None), Mapping):
        result = pd.DataFrame(list(result), index=result.index if isinstance(result, pd.Series) else None)
    named, count = _by_name(result, batch.outputs), len(batch)
    if _reordered(batch, inputs) or _reordered(batch, result):
        raise InputError("the function changed the order of its rows")
    columns = {
        name: (_numbers if name in batch.outputs else _further)(name, each, count) for name, each in named.items()
    }
    return Outcomes(batch, columns)


def _by_name(result: Any, outputs: Sequence[str]) -> dict[str, Any]:
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping | pd.DataFrame):
        return {str(label): value for label, value in result.items()}
    if result is None or len(outputs) > 1:
        kind = "nothing" if result is None else f"a {type(result).__name__}"
        raise InputError(f"the function returned {kind}, not a dict or DataFrame with {', '.join(outputs[:10])}")
    return {outputs[0]: result}


def _reordered(batch: Batch, table: Any) -> bool:
    """Return whether a table holds an input's values in another order, which spoils bare arrays beside it."""
    if not isinstance(table, Mapping | pd.DataFrame):
        return False
    for name, given in batch.inputs.items():
        if name in table and not np.array_equal(echo := np.asarray(table[name]), given):
            return echo.shape == given.shape and np.array_equal(np.sort(echo), np.sort(given))
    return False


def _in_order(column: pd.Series, count: int) -> pd.Series | None:
    """Put a pandas result back in the order of its index. Returns None if that is not the inputs' index."""
    if count == 1 or column.index.equals(pd.RangeIndex(count)):
        return column
    return column.sort_index() if set(column.index) == set(range(count)) else None


def _further(name: str, value: Any, count: int) -> Any:
    """Return an entry for each run, of an output that the problem does not name. Such an output never fails a run."""
    if isinstance(value, pd.Series) and (ordered := _in_order(value, count)) is not None:
        value = ordered.to_numpy()
    one_each = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return value if one_each and len(value) == count else [value] * count


def _numbers(name: str, column: Any, count: int) -> Array:
    """Return one float for each run, in the order that was asked for."""
    if isinstance(column, pd.Series):
        if (column := _in_order(column, count)) is None:
            raise InputError(f"the index of output {name!r} is not that of the inputs")
        column = column.to_numpy(na_value=np.nan)
    values = np.ma.filled(column.astype(float), np.nan) if np.ma.isMaskedArray(column) else np.asarray(column)
    if values.size != count:
        raise InputError(f"output {name!r} has {values.size} values for {count} run{'s' * (count > 1)}")
    if values.dtype.kind == "c":
        values = np.where(values.imag == 0, values.real, np.nan)
    try:
        return values.astype(float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"output {name!r} is not a number: {values.ravel()[0]!r}") from None
