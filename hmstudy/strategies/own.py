"""A strategy made of a user's own parts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.fitting import Fit, FitRequest
from hmstudy.emulators.paper.fit import fit_gp, fit_regression
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError, blaming
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.judge import Judge
from hmstudy.problem import Target
from hmstudy.seeds import Seed
from hmstudy.simulators.code_digests import code_digest
from hmstudy.simulators.ensemble import read_ensemble, within_problem
from hmstudy.simulators.function import with_keywords
from hmstudy.simulators.shipping import LiveFunction, Shipped, shipped
from hmstudy.strategies.adaptive import Adaptive
from hmstudy.strategies.own_emulators import fit_own, has_parameter, is_regressor
from hmstudy.strategies.paper import Paper
from hmstudy.strategies.protocol import Evidence, Judgement, MatchSoFar, Settings
from hmstudy.workers import Workers

OWN = "own"
FITS: dict[str, Fit] = {"adaptive": fit_adaptive, "regression": fit_regression, "gp": fit_gp}
Region = Literal["newest", "every wave"]
Training = Literal["all runs", "own wave"]
AS_THE_PAPER = Paper("")


@with_explanations
class Strategy(Adaptive):
    """The default strategy, with any of its parts replaced by your own.

    Give it as the `strategy` of a match, or as a branch of an `hm.Study`. `hm.plugins` has ready-made parts. This class
    cannot be subclassed, and its methods are for the match to call.

    Args:
        emulator: A function `fit(inputs, runs, output, seed)`, a scikit-learn regressor or its class, or `"gp"` or
            `"regression"` for the paper's emulators. The function gets the dict of inputs, a DataFrame of the runs that
            have the output, the output's name and a seed below 2^31. It returns an object whose `predict(points)` gives
            a mean and a variance, or only a mean, for which cross-validation then finds a variance. Series and maps
            always use the built-in emulator.
        design: A function `choose(match, count, seed)` that returns a DataFrame of up to `count` points for the next
            wave, or None for the default's design. `match` has `problem`, `runs`, `nroy`, `emulators` and `waves`.
        train_on: `"all runs"` (the default), or `"own wave"` to fit each wave's runs alone, as the paper does.
        region: `"newest"` if the newest emulators judge every point, or `"every wave"` if what a wave rules out stays
            out. The default is the first with `"all runs"`. `"own wave"` needs and implies the second.
        parameters: Keyword arguments for whichever of your parts takes them.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> def choose(match, count, seed):
        ...     return match.nroy.sample(count, seed) if match.waves else None
        >>> strategy = hm.Strategy(emulator="gp", design=choose)
        >>> hm.history_match(problem, waves=2, runs_per_wave=12, seed=1, strategy=strategy).nroy.volume().value < 0.2
        True
    """

    def __init__(
        self,
        *,
        emulator: Any = None,
        design: Any = None,
        train_on: Training = "all runs",
        region: Region | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        region = region or ("newest" if train_on == "all runs" else "every wave")
        for key, value, allowed in (("train_on", train_on, get_args(Training)), ("region", region, get_args(Region))):
            if value not in allowed:
                raise InputError(f"unknown {key} {value!r}; use {' or '.join(map(repr, allowed))}")
        if (train_on, region) == ("own wave", "newest"):
            raise InputError(
                "an emulator of one wave's runs knows nothing outside them, so it needs region='every wave'"
            )
        kind = emulator if isinstance(emulator, str) and emulator in FITS else None
        given = {"emulator": None if kind else emulator, "design": design}
        self._parts = {role: _checked(role, code) for role, code in given.items() if code is not None}
        self._kind, self._train_on, self._region = kind, train_on, region
        self._parameters: dict[str, Any] = {}
        words = [f"{role} {_name_of(code)}" for role, code in self._parts.items()] + [f"kind {kind}"] * bool(kind)
        words += [f"train on {train_on}"] * (train_on != "all runs") + [f"region {region}"] * (region != "newest")
        self.name = f"{OWN} ({', '.join(words)})"
        self.cumulative, self.uses_approximations = train_on == "all runs", not words
        self.fits_from_table = "emulator" in self._parts or kind not in (None, "adaptive")
        self._parameters = self.with_parameters(parameters or {})._parameters

    def __init_subclass__(cls) -> None:
        raise InputError("hm.Strategy cannot be subclassed; give it your functions as emulator= and design=")

    def takes(self, parameter: str) -> bool:
        """Return whether any of the user's parts has a `parameter` of this name."""
        return any(has_parameter(code.load(), parameter) for code in self._parts.values())

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Strategy":
        if unknown := [key for key in parameters if not self.takes(key)]:
            raise InputError(f"no part of the strategy {self.name} has a parameter {unknown[0]!r}")
        changed = copy(self)
        changed._parameters = {**self._parameters, **parameters}
        return changed

    def _parameters_of(self, role: str) -> dict[str, Any]:
        code = self._parts[role].load()
        return {key: value for key, value in sorted(self._parameters.items()) if has_parameter(code, key)}

    def ready_to_send(self) -> "Strategy":
        sent = copy(self)
        sent._parts = {role: shipped(code, Path.cwd()) for role, code in self._parts.items()}
        return sent

    def digests(self) -> dict[str, str]:
        return {role: code_digest(code.as_given(), self._parameters_of(role)) for role, code in self._parts.items()}

    def kind(self, wave: int) -> str:
        return OWN if "emulator" in self._parts else self._kind or super().kind(wave)

    def _chosen(self, match: MatchSoFar, count: int, seed: Seed) -> Any:
        choose = with_keywords(self._parts["design"].load(), self._parameters_of("design"))
        with blaming("the design function"):
            return choose(replace(match, problem=match.problem.without_simulator), count, seed.number())  # type: ignore[type-var]

    def leaves_first_design(self, start: MatchSoFar, count: int) -> bool:
        """Return whether a design function, asked for `count` points of a match at its `start`, gives None."""
        with suppress(InputError):  # Its branch will fail, and say why.
            return "design" in self._parts and self._chosen(start, count, start.seed) is None
        return False

    def without_design(self) -> "Strategy":
        """Return the same strategy with the default's design."""
        changed = copy(self)
        changed._parts = {role: code for role, code in self._parts.items() if role != "design"}
        return changed

    def design(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        asked = "design" in self._parts and (not match.waves or match.nroy.volume().value)
        points = self._chosen(match, count, seed) if asked else None
        if points is None:
            return super().design(match, count, seed, workers)
        if not isinstance(points, pd.DataFrame) or not 0 < len(points) <= count:
            found = f"{len(points):,} rows" if isinstance(points, pd.DataFrame) else f"a {type(points).__name__}"
            raise InputError(f"the design function must return a DataFrame of 1 to {count:,} inputs, not {found}")
        try:
            points = read_ensemble(match.problem, points, [])[list(match.problem.inputs)]
        except InputError as error:
            raise InputError(f"the design function's table: {error}") from None
        if match.problem.constraints and not within_problem(match.problem.space, points).all():
            raise InputError("the design function returned a point that breaks a constraint")
        return match.domain.to_run(points, match.runs)

    def evidence(self, match: MatchSoFar, runs: pd.DataFrame) -> Evidence:
        return super().evidence(match, runs) if self.cumulative else AS_THE_PAPER.evidence(match, runs)

    def fit(self, wave: int) -> Fit:
        if "emulator" in self._parts:
            return partial(_fit, self._parts["emulator"], self._parameters_of("emulator"))
        return FITS[self._kind] if self._kind else super().fit(wave)

    def region(self, waves: Sequence[Judgement]) -> list[Cut]:
        return super().region(waves) if self._region == "newest" else AS_THE_PAPER.region(waves)

    def judge(self, target: Target, emulator: Emulator, before: Emulator | None) -> Judge:
        return super().judge(target, emulator, None if self.fits_from_table else before)

    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        if "emulator" not in self._parts:
            super().check_limits(match, sizes)

    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return self.kind(wave), self._train_on, self._region, settings.degree, settings.lengths


def _checked(role: str, code: Any) -> Shipped:
    if isinstance(code, Shipped):
        return code
    if not (callable(code) or (role == "emulator" and is_regressor(code))):
        others = f", a regressor, or one of {', '.join(FITS)}" * (role == "emulator")
        raise InputError(f"a strategy's {role} must be a function{others}, not {code!r}")
    return LiveFunction(code)


def _name_of(code: Shipped) -> str:
    return getattr(loaded := code.load(), "__name__", type(loaded).__name__)


def _fit(code: Shipped, parameters: Mapping[str, Any], request: FitRequest) -> Emulator:
    return fit_own(code.load(), parameters, request)


def without_its_code(name: str) -> Strategy:
    """Return a stand-in for a user's strategy that was stored by name. It says so if its code is needed."""

    def absent(*arguments: Any) -> Any:
        raise InputError(f"this needs the code of the strategy {name!r}; give it to hm.HistoryMatch with folder=")

    words = name.removeprefix(f"{OWN} (").removesuffix(")").replace("train on", "train_on").split(", ")
    parts: dict[str, Any] = dict(word.split(" ", 1) for word in words if word)
    parts |= {role: absent for role in ("emulator", "design") if role in parts}
    strategy = Strategy(**({"emulator": parts.pop("kind")} if "kind" in parts else {}) | parts)
    strategy.name = name
    return strategy
