"""A strategy made of a user's own emulator, design rule, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hmstudy.emulators.fitting import Fit, FitRequest
from hmstudy.emulators.protocol import Emulator, UsersEmulator
from hmstudy.errors import InputError
from hmstudy.nroy.judge import Judge
from hmstudy.problem import Target
from hmstudy.seeds import Seed
from hmstudy.simulators.ensemble import read_ensemble
from hmstudy.strategies.adaptive import Adaptive
from hmstudy.strategies.protocol import MatchSoFar, Settings
from hmstudy.workers import Workers

OWN = "own"


@dataclass(frozen=True, init=False)
class Strategy(Adaptive):
    """The default strategy, with an emulator or a design rule of your own in place of its own.

    `emulator(inputs, runs, output, seed)` gets the dict of inputs, a DataFrame of all runs so far that have the output,
    its name and a seed. It returns an object whose `predict(points)` gives a mean and a variance.
    `design(match, count, seed)` returns a DataFrame of up to `count` inputs for the next wave.
    """

    fit_function: Callable[..., Any] | None
    design_function: Callable[..., Any] | None
    name: str

    def __init__(self, *, emulator: Callable[..., Any] | None = None, design: Callable[..., Any] | None = None) -> None:
        given = {role: each for role, each in (("emulator", emulator), ("design", design)) if each is not None}
        for role, function in given.items():
            if not callable(function):
                raise InputError(f"a strategy's {role} must be a function, not {function!r}")
        names = (f"{role} {getattr(each, '__name__', type(each).__name__)}" for role, each in given.items())
        vars(self).update(fit_function=emulator, design_function=design, name=f"{OWN} ({', '.join(names)})")
        vars(self).update(fits_from_table=emulator is not None, uses_approximations=not given)

    def kind(self, wave: int) -> str:
        return OWN if self.fit_function else super().kind(wave)

    def design(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        if self.design_function is None:
            return super().design(match, count, seed, workers)
        points = self.design_function(match, count, seed.number())
        if not isinstance(points, pd.DataFrame) or len(points) > count:
            raise InputError(f"the design function must return a DataFrame of at most {count:,} inputs")
        if points.empty:
            return match.nroy.sample(0)
        return read_ensemble(match.problem, points, [])[list(match.problem.inputs)]

    def fit(self, wave: int) -> Fit:
        return self._fit_own if self.fit_function else super().fit(wave)

    def _fit_own(self, request: FitRequest) -> Emulator:
        assert self.fit_function
        assert request.table is not None
        runs = request.table.iloc[request.rows].reset_index(drop=True)
        model = self.fit_function(dict(request.space.inputs), runs, request.output, request.seed.number())
        return UsersEmulator(model, request.space, request.output)

    def judge(self, target: Target, emulator: Emulator, before: Emulator | None) -> Judge:
        return super().judge(target, emulator, None if self.fit_function else before)

    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        if self.fit_function is None:
            super().check_limits(match, sizes)

    def design_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return (self.name,)

    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return (self.name,)


def without_its_code(name: str) -> Strategy:
    """Return a stand-in for a user's strategy that was stored by name. It says so if its code is needed."""

    def absent(*arguments: Any) -> Any:
        raise InputError(f"this needs the code of the strategy {name!r}; give it to hm.HistoryMatch with folder=")

    strategy = Strategy(emulator=absent if "(emulator " in name else None, design=absent if "design " in name else None)
    vars(strategy)["name"] = name
    return strategy
