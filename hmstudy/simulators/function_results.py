"""The outputs in whatever a function returned, in the order of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import GIVEN, Array
from hmstudy.problem.cells import may_hold_arrays
from hmstudy.simulators.field_values import arrays_of_runs, with_wide_fields
from hmstudy.simulators.long_tables import of_one_run
from hmstudy.simulators.protocol import Batch, Outcomes


def outcome_of_one(batch: Batch, result: Any) -> Outcomes:
    """Read what a function returned for a single run."""
    if isinstance(result, pd.Series | pd.DataFrame) and any(batch.layouts.values()):
        labels = result.axes[-1]
        if len(batch.outputs) == 1 and not any(str(label).startswith(batch.outputs[0]) for label in labels):
            result = {batch.outputs[0]: result}
        elif result.ndim == 2 and len(result) > 1:
            result = of_one_run(result, batch.layouts)
    named = _by_name(dict(result) if isinstance(result, pd.Series) else result, batch.outputs)
    arrays = {name: named.pop(name) for name, value in list(named.items()) if _is_array(batch, name, value, 1)}
    columns = {name: _numbers(name, value, 1) if name in batch.outputs else [value] for name, value in named.items()}
    return _with_arrays(batch, columns, {name: [value] for name, value in arrays.items()})


def outcomes_of_batch(batch: Batch, result: Any, inputs: pd.DataFrame) -> Outcomes:
    """Read what a function returned for a batch. `inputs` is the table that it was given, as it left it."""
    if isinstance(result, list | pd.Series) and isinstance(next(iter(result), None), Mapping):
        result = pd.DataFrame(list(result), index=result.index if isinstance(result, pd.Series) else None)
    named, count = _by_name(result, batch.outputs), len(batch)
    if _reordered(batch, inputs) or _reordered(batch, result):
        raise InputError("the function changed the order of its rows")
    arrays = {name: named.pop(name) for name, value in list(named.items()) if _is_array(batch, name, value, count)}
    columns = {
        name: (_numbers if name in batch.outputs else _further)(name, each, count) for name, each in named.items()
    }
    for name, value in arrays.items():
        if isinstance(value, pd.Series | pd.DataFrame) and (value := _in_order(value, count)) is None:
            raise InputError(f"the index of output {name!r} is not that of the inputs")
        arrays[name] = list(value) if isinstance(value, pd.Series) else value
    return _with_arrays(batch, columns, arrays)


def _is_array(batch: Batch, name: str, value: Any, count: int) -> bool:
    """Return whether an output is a field, or a forecast that has more than one number for each run."""
    if name not in batch.layouts or batch.layouts[name]:
        return name in batch.layouts
    return (sum(map(np.size, value)) if may_hold_arrays(value) else np.size(value)) > count


def _with_arrays(batch: Batch, columns: dict[str, Any], arrays: dict[str, Any]) -> Outcomes:
    """Add the fields to the other columns. If one is laid out wrongly the runs fail, but what they gave is kept."""
    try:
        laid_out = {name: arrays_of_runs(name, batch.layouts[name], each, len(batch)) for name, each in arrays.items()}
        return Outcomes(batch, with_wide_fields(columns | laid_out, batch.layouts, [*batch.inputs, *batch.outputs]))
    except InputError as error:
        kept = {name + GIVEN: _further(name, each, len(batch)) for name, each in arrays.items()}
        return Outcomes(batch, columns | kept, str(error), misshapen=True)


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


def _in_order(column: Any, count: int) -> Any:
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
