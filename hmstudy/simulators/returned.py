"""The outputs in whatever a function returned, in the order of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Array, find_column
from hmstudy.simulators.outcomes import Outcomes, Request


def outcome_of_one(request: Request, result: Any) -> Outcomes:
    columns = _by_output(dict(result) if isinstance(result, pd.Series) else result, request.outputs)
    values = [_aligned(name, columns.get(name), 1) for name in request.outputs]
    return Outcomes(request.ids, np.column_stack(values), [_lacking(request.outputs, columns, result)])


def outcomes_of_batch(request: Request, result: Any, inputs: pd.DataFrame) -> Outcomes:
    """`inputs` is the table that the function was given, as it left it."""
    if isinstance(result, list | pd.Series) and isinstance(next(iter(result), None), Mapping):
        result = pd.DataFrame(list(result), index=result.index if isinstance(result, pd.Series) else None)
    columns = _by_output(result, request.outputs)
    if lacking := _lacking(request.outputs, columns, result):
        raise InputError(lacking)
    if _reordered(request, inputs) or _reordered(request, result):
        raise InputError("the function changed the order of its rows")
    values = [_aligned(name, columns[name], len(request)) for name in request.outputs]
    return Outcomes(request.ids, np.column_stack(values), [""] * len(request))


def _by_output(result: Any, outputs: Sequence[str]) -> dict[str, Any]:
    if isinstance(result, Mapping | pd.DataFrame):
        spare = [label for label in result if label not in outputs]
        labels = {name: name if name in result else find_column(spare, name) for name in outputs}
        return {name: result[label] for name, label in labels.items() if label is not None}
    if result is None or len(outputs) > 1:
        kind = "nothing" if result is None else f"a {type(result).__name__}"
        raise InputError(f"the function returned {kind}, not a dict or DataFrame with {', '.join(outputs[:10])}")
    return {outputs[0]: result}


def _lacking(outputs: Sequence[str], columns: dict[str, Any], result: Any) -> str:
    missing = [name for name in outputs if name not in columns]
    if not missing:
        return ""
    return f"the function returned no {', '.join(map(repr, missing[:10]))}; it returned {list(result)[:20]}"


def _reordered(request: Request, table: Any) -> bool:
    """Whether a table holds an input's values in another order, so that bare arrays beside it cannot be trusted."""
    if not isinstance(table, Mapping | pd.DataFrame):
        return False
    for name, given in request.inputs.items():
        if name in table and not np.array_equal(echo := np.asarray(table[name]), given):
            return echo.shape == given.shape and np.array_equal(np.sort(echo), np.sort(given))
    return False


def _aligned(name: str, column: Any, count: int) -> Array:
    """One float a run, in the order asked for. A pandas result is put back in the order of its index."""
    if isinstance(column, pd.Series):
        if count > 1 and not column.index.equals(pd.RangeIndex(count)):
            if set(column.index) != set(range(count)):
                raise InputError(f"the index of output {name!r} is not that of the inputs")
            column = column.sort_index()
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
