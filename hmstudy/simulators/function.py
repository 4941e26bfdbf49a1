"""A Python function as the simulator."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError, described
from hmstudy.problem import Problem, name_key, require_count, require_positive
from hmstudy.signals import never_swallowing_stops
from hmstudy.simulators.batching import SPLIT_INTO
from hmstudy.simulators.function_results import outcome_of_one, outcomes_of_batch
from hmstudy.simulators.protocol import Batch, Outcomes, Simulator
from hmstudy.simulators.shipping import LiveFunction, Shipped, shipped

GIVEN_A_TABLE = (
    "A function is given a DataFrame of runs, and an array if it asks for `seed`. If yours takes one run at a time, "
    "say so: hm.Function(f, batch=False), or batch = false in a study file"
)


@with_explanations
@dataclass(frozen=True)
class Function(Simulator):
    """A Python function as the simulator, with options. Without any, give `hm.Problem` the bare function.

    A function of a batch takes a DataFrame of inputs, and returns a dict or DataFrame of output columns. A function of
    one run takes keywords if its parameters are named after the inputs, or else one dict, and returns a dict. With a
    single output, a bare array or number will do. A parameter called `seed` gets each run's seed, as an array for a
    batch.

    Args:
        function: The function.
        batch: Whether it takes a batch of runs. By default it does, unless two or more parameters are named after
            inputs and no other is required, or it takes only keywords.
        batch_size: The number of runs in a task. By default this is found by timing.
        cpus: The number of CPUs that Ray reserves for each call, 1 by default.
        parameters: Further keyword arguments for each call, which a sweep may vary.

    Example:
        >>> import hmstudy as hm
        >>> def model(point, gain):
        ...     return {"y": gain * point["a"]}
        >>> simulator = hm.Function(model, batch=False, parameters={"gain": 2})
        >>> problem = hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(1, sd=0.05)}, simulator)
        >>> runs = hm.history_match(problem, waves=1, runs_per_wave=8, seed=1).runs
        >>> bool((runs["y"] == 2 * runs["a"]).all())
        True
    """

    function: Callable[..., Any] | Shipped
    _: KW_ONLY
    batch: bool | None = None
    batch_size: int | None = None
    cpus: float = 1
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (callable(self.function) or isinstance(self.function, Shipped)):
            raise InputError(f"hm.Function needs a function, not {self.function!r}")
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        require_positive("cpus", self.cpus)

    @property
    def shipped(self) -> Shipped:
        """The function in the form that loads it and gives its fingerprint, here or on a worker."""
        return self.function if isinstance(self.function, Shipped) else LiveFunction(self.function)

    @cached_property
    def _calls(self) -> dict[tuple[str, ...], "_Call"]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the loaded function, which a worker loads for itself."""
        return {name: value for name, value in vars(self).items() if name != "_calls"}

    def _call(self, inputs: Sequence[str]) -> "_Call":
        if tuple(inputs) not in self._calls:
            self._calls[tuple(inputs)] = _Call(
                with_keywords(self.shipped.load(), self.parameters), list(inputs), self.batch
            )
        return self._calls[tuple(inputs)]

    def check(self, problem: Problem) -> None:
        self._call(list(problem.inputs))

    def takes_one_run(self, inputs: Sequence[str]) -> bool:
        return self._call(inputs).takes_one

    def fingerprint(self) -> dict[str, str]:
        return self.shipped.fingerprint() | {
            f"the parameter {key}": repr(each) for key, each in self.parameters.items()
        }

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Function":
        return replace(self, parameters={**self.parameters, **parameters})

    def ready_to_send(self) -> "Function":
        return replace(self, function=shipped(self.function, Path.cwd()))

    def run(self, batch: Batch) -> Iterator[Outcomes]:
        call = self._call(list(batch.inputs))
        for part in batch.split(1) if call.takes_one else [batch]:
            yield from _isolating(call, part)


def with_keywords(function: Any, keywords: Mapping[str, Any]) -> Any:
    """Return a function with some keyword arguments filled in. Raises InputError if it does not take them."""
    if unknown := [key for key in keywords if not takes(function, key)]:
        raise InputError(f"{getattr(function, '__name__', 'the function')} has no parameter {unknown[0]!r}")
    return partial(function, **keywords) if keywords else function


def takes(function: Any, keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True


class _Call:
    """Hands a function its inputs in the way that its parameters ask for. Raises InputError if that is unclear."""

    def __init__(self, function: Callable[..., Any], inputs: list[str], batch: bool | None) -> None:
        parameters = []
        with suppress(ValueError):  # compiled functions have no signature
            parameters = list(inspect.signature(function).parameters.values())
        plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        named = [p.name for p in plain if p.name in inputs]
        spare = [p for p in plain if p.name not in (*inputs, "seed")]
        required = [p.name for p in spare if p.default is p.empty]
        keywords = [] if required else inputs if any(p.kind is p.VAR_KEYWORD for p in parameters) else named
        # A lone parameter may be a table that happens to be called after an input, as `x` often is.
        takes_a_table = any(p.kind < p.KEYWORD_ONLY and p.name != "seed" for p in parameters)
        plainly_takes_one = bool(keywords) and (len(named) > 1 or not takes_a_table)
        self.takes_one = plainly_takes_one if batch is None else not batch
        self._function, self._keywords = function, keywords if self.takes_one else []
        self._takes_seed = any(p.name == "seed" for p in plain) and "seed" not in self._keywords

        given = self._keywords or [p.name for p in parameters[:1]]
        unused = [name for name in inputs if name not in (self._keywords or inputs)]
        for p in sorted((p for p in plain if p.name not in (*given, "seed")), key=lambda p: p.name in inputs):
            alike = [name for name in inputs if name_key(name) == name_key(p.name) and name not in named]
            if p.default is p.empty or alike or unused:
                raise InputError(
                    f"the function's parameter {p.name!r} would be given nothing"
                    + "".join(f", and the input {name!r} would not reach it" for name in (alike or unused)[:1])
                    + f". Name its parameters exactly after the inputs ({', '.join(inputs[:20])}), or take one table"
                )

    def __call__(self, batch: Batch) -> Outcomes:
        if not self.takes_one:
            inputs = pd.DataFrame(batch.inputs, copy=True)  # the function may write to it
            seeds = {"seed": batch.seeds.copy()} if self._takes_seed else {}
            return outcomes_of_batch(batch, self._function(inputs, **seeds), inputs)
        point, seed = batch.point(), {"seed": int(batch.seeds[0])} if self._takes_seed else {}
        if self._keywords:
            return outcome_of_one(batch, self._function(**{name: point[name] for name in self._keywords}, **seed))
        return outcome_of_one(batch, self._function(point, **seed))


def _isolating(call: _Call, batch: Batch) -> Iterator[Outcomes]:
    """Make one call. If it goes wrong, make it again in parts, until each error belongs to one run."""
    with never_swallowing_stops():
        try:
            outcomes = call(batch)
        except (Exception, SystemExit) as error:
            outcomes = Outcomes(batch, {}, _describe(error))
    if outcomes.error and len(batch) > 1 and not outcomes.misshapen:
        for part in batch.split(math.ceil(len(batch) / SPLIT_INTO)):
            yield from _isolating(call, part)
    else:
        yield outcomes


def _describe(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    hint = f". {GIVEN_A_TABLE}" if re.search("Series|DataFrame|InvalidIndexError|KeyError|seed", repr(error)) else ""
    return described(error) + hint
