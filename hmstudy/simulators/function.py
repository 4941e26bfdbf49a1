"""A Python function as the simulator."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from traceback import extract_tb
from typing import Any

import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import require_count
from hmstudy.simulators.outcomes import Outcomes, Request, Simulator, require_positive
from hmstudy.simulators.returned import outcome_of_one, outcomes_of_batch
from hmstudy.simulators.shipping import Shipped

SPLIT_INTO = 32
GIVEN_A_TABLE = (
    "A function is given a DataFrame of runs, and an array if it asks for `seed`. If yours takes one run at a time, "
    "say so: hm.Function(f, batch=False), or batch = false in a study file"
)


@dataclass(frozen=True)
class Function(Simulator):
    """With `batch`, a DataFrame of inputs to columns of outputs. Without, one run's inputs to its outputs.

    One run comes as keyword arguments if the function's parameters name inputs, and as one dict otherwise.
    `batch=None` means a batch, unless several parameters are named after inputs, or there are only keywords.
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
        require_positive("cpus", self.cpus)

    def fingerprint(self) -> str:
        return self.function.fingerprint() if isinstance(self.function, Shipped) else ""

    def _loaded(self) -> Callable[..., Any]:
        return self.function.load() if isinstance(self.function, Shipped) else self.function

    def prepare(self, request: Request) -> None:
        self._loaded()

    def run(self, request: Request) -> Outcomes:
        call = _Call(self._loaded(), list(request.inputs))
        if self.batch or (self.batch is None and not call.plainly_takes_one):
            return _isolating(call.batch, request)
        return Outcomes.join([_isolating(call.one, one) for one in request.split(1)])


class _Call:
    """Hands a function its inputs in the way that its parameters ask for."""

    def __init__(self, function: Callable[..., Any], inputs: list[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # compiled functions have no signature
            parameters = []
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        named = [p.name for p in plain if p.name in inputs]
        keywords = inputs if any(p.kind is p.VAR_KEYWORD for p in parameters) else named
        unmet = any(p.default is p.empty and p.name not in (*inputs, "seed") for p in plain)
        self.function, self.keywords = function, [] if unmet else keywords
        self.takes_seed = any(p.name == "seed" for p in plain) and "seed" not in self.keywords
        # A lone parameter may be a table that happens to be called after an input, as `x` often is.
        takes_a_table = any(p.kind < p.KEYWORD_ONLY and p.name != "seed" for p in parameters)
        self.plainly_takes_one = bool(self.keywords) and (len(named) > 1 or not takes_a_table)

    def one(self, request: Request) -> Outcomes:
        point, seed = request.point(), {"seed": int(request.seeds[0])} if self.takes_seed else {}
        if self.keywords:
            return outcome_of_one(request, self.function(**{name: point[name] for name in self.keywords}, **seed))
        return outcome_of_one(request, self.function(point, **seed))

    def batch(self, request: Request) -> Outcomes:
        inputs = pd.DataFrame(request.inputs, copy=True)  # the function may write to it
        seeds = {"seed": request.seeds.copy()} if self.takes_seed else {}
        return outcomes_of_batch(request, self.function(inputs, **seeds), inputs)


def _isolating(call: Callable[[Request], Outcomes], request: Request) -> Outcomes:
    """A batch that goes wrong is run again in parts, until each error belongs to one run."""
    try:
        return call(request)
    except (Exception, SystemExit) as error:
        if len(request) == 1:
            return Outcomes.failure(request, _describe(error))
    return Outcomes.join([_isolating(call, part) for part in request.split(math.ceil(len(request) / SPLIT_INTO))])


def _describe(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    if isinstance(error, InputError):
        return str(error)
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    hint = f". {GIVEN_A_TABLE}" if re.search("Series|DataFrame|InvalidIndexError|seed", repr(error)) else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{where}{hint}"
