"""A Python function as the simulator."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from traceback import extract_tb
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Array, find_column, require_count
from hmstudy.simulators.outcomes import Outcomes, Request, Simulator
from hmstudy.simulators.shipping import Shipped

SPLIT_INTO = 32
GIVEN_A_TABLE = (
    "A function is given a DataFrame of runs. If yours takes one run at a time, say so: "
    "hm.Function(f, batch=False), or batch = false in a study file"
)


@dataclass(frozen=True)
class Function(Simulator):
    """With `batch`, a DataFrame of inputs to columns of outputs. Without, one run's inputs to its outputs.

    One run comes as keyword arguments if the function's parameters name inputs, and as one dict otherwise.
    `batch=None` means a batch, unless the function requires several parameters, all named after inputs.
    A parameter called `seed` is handed each run's seed. `batch_size` fixes how many runs a call gets.
    """

    function: Callable[..., Any] | Shipped
    _: KW_ONLY
    batch: bool | None = None
    batch_size: int | None = None
    cpus: float = 1

    def __post_init__(self) -> None:
        if not (callable(self.function) or isinstance(self.function, Shipped)):
            raise InputError(f"hm.Function needs a function, not {self.function!r}")
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        elif self.batch is False:
            object.__setattr__(self, "batch_size", 1)
        if not isinstance(self.cpus, Real) or not 0 < self.cpus < math.inf:
            raise InputError(f"cpus must be a number above 0, not {self.cpus!r}")

    def fingerprint(self) -> str:
        return self.function.fingerprint() if isinstance(self.function, Shipped) else ""

    def _loaded(self) -> Callable[..., Any]:
        return self.function.load() if isinstance(self.function, Shipped) else self.function

    def prepare(self, request: Request) -> None:
        self._loaded()

    def run(self, request: Request) -> Outcomes:
        function = self._loaded()
        parameters = _parameters(function)
        required = [name for name, needed in parameters.items() if needed and name != "seed"]
        by_name = len(required) > 1 and set(required) <= set(request.inputs)
        if self.batch or (self.batch is None and not by_name):
            return _isolating(_call_batch, function, parameters, request)
        return Outcomes.join([_isolating(_call_one, function, parameters, one) for one in request.split(1)])


def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    """Whether each is required. `**` stands for any keyword."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # compiled functions have no signature
        return {}
    return {
        "**" if p.kind is p.VAR_KEYWORD else p.name: p.default is p.empty and p.kind is not p.VAR_KEYWORD
        for p in found
        if p.kind is not p.VAR_POSITIONAL
    }


def _isolating(
    call: Callable[..., Outcomes], function: Callable[..., Any], parameters: dict[str, bool], request: Request
) -> Outcomes:
    """A batch that goes wrong is run again in parts, until each error belongs to one run."""
    try:
        return call(function, parameters, request)
    except (Exception, SystemExit) as error:
        if len(request) == 1:
            return Outcomes.failure(request, _describe(error))
    parts = request.split(math.ceil(len(request) / SPLIT_INTO))
    return Outcomes.join([_isolating(call, function, parameters, part) for part in parts])


def _call_one(function: Callable[..., Any], parameters: dict[str, bool], request: Request) -> Outcomes:
    point = request.point()
    seed = {"seed": int(request.seeds[0])} if "seed" in parameters and "seed" not in point else {}
    keywords = point if "**" in parameters else {name: point[name] for name in point if name in parameters}
    takes_dict = not keywords or any(needed and name not in {*point, "seed"} for name, needed in parameters.items())
    result = function(point, **seed) if takes_dict else function(**keywords, **seed)
    columns = _by_output(dict(result) if isinstance(result, pd.Series) else result, request.outputs)
    values = [_aligned(name, columns.get(name), 1) for name in request.outputs]
    return Outcomes(request.ids, np.column_stack(values), [_lacking(request.outputs, columns, result)])


def _call_batch(function: Callable[..., Any], parameters: dict[str, bool], request: Request) -> Outcomes:
    inputs = pd.DataFrame(request.inputs, copy=True)  # the function may write to it
    seeds = {"seed": request.seeds.copy()} if "seed" in parameters else {}
    result = function(inputs, **seeds)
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


def _describe(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    if isinstance(error, InputError):
        return str(error)
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    hint = f". {GIVEN_A_TABLE}" if re.search("Series|DataFrame|InvalidIndexError", repr(error)) else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{where}{hint}"
