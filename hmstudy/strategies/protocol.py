"""What a match asks of its strategy, and what the strategy may know of the match."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Protocol, get_args

import pandas as pd

from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.fitting import Fit
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.domains import Domain
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.nroy.region import NROY
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Problem, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import Workers

Design = Literal["default", "random", "lhs", "maximin", "sobol", "maximin_nroy"]
Lengths = Literal["search", "likelihood"]

MAX_DEGREE = 8


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a match is carried out."""

    strategy: "BaseStrategy"
    cutoff: float | None = None
    nth: int | None = None
    design: Design = "default"
    degree: int = 2
    """The highest degree of the paper's stepwise terms."""
    lengths: Lengths = "search"
    """How the paper's Gaussian process gets its lengths: by appendix B, or by restricted likelihood."""
    survivors: int = 1000
    """A size is estimated from this many points of NROY space."""
    repeats: int = 1
    """How many runs are made at each design point, for a stochastic simulator."""

    def __post_init__(self) -> None:
        for key, allowed in (("design", get_args(Design)), ("lengths", get_args(Lengths))):
            if getattr(self, key) not in allowed:
                raise InputError(f"unknown {key} {getattr(self, key)!r}; use one of {', '.join(allowed)}")
        require_count("degree", self.degree)
        if self.degree > MAX_DEGREE:
            raise InputError(f"degree {self.degree} is past the limit of {MAX_DEGREE}")
        require_count("survivors", self.survivors, 10)
        require_count("repeats", self.repeats)
        self.rule(1)

    def rule(self, targets: int) -> Rule:
        return Rule.choose(targets, self.cutoff, self.nth)

    def plain(self) -> dict[str, Any]:
        """Return the settings as JSON can hold them, with the strategy by its name."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"strategy": self.strategy.name}


@dataclass(frozen=True, kw_only=True, eq=False)
class Judgement:
    """What a wave needs in order to rule inputs out."""

    number: int
    problem: Problem
    """The problem that the wave was judged under, without its simulator."""
    emulators: dict[str, Emulator]
    """The emulator of each single number, forecasts included. An output that could not be emulated is absent."""
    rule: Rule
    field_models: tuple[FieldModel, ...] = ()
    """The model of the observed fields, if there is a `field_test`, and then the models of forecasts."""
    field_test: FieldTest | None = None
    crashes: Emulator | None = None
    """The emulator of whether a run fails, if that rules its inputs out and some run has."""


class MatchSoFar(Protocol):
    """The history of a match up to the wave that is about to be made."""

    @property
    def problem(self) -> Problem: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def seed(self) -> Seed: ...
    @property
    def domain(self) -> Domain: ...
    @property
    def waves(self) -> Sequence[Any]: ...
    @property
    def next_wave(self) -> int: ...
    @property
    def emulators(self) -> Mapping[str, Emulator]: ...
    @property
    def runs(self) -> pd.DataFrame: ...
    @property
    def nroy(self) -> NROY: ...


@dataclass(frozen=True, eq=False)
class Evidence:
    """Which runs train a wave's emulators, and which check them."""

    training: pd.DataFrame
    validation: pd.DataFrame
    held_back: Array
    """Whether each of the wave's own runs is kept from training."""


class BaseStrategy(ABC):
    """A design, a fit and a region, each worked out from the match so far."""

    name: str
    cumulative: bool
    """Whether each wave's emulators learn from all runs so far, and so hold over the whole input space."""
    advice: str
    """What to try when the emulators keep NROY space from shrinking."""
    uses_approximations = False
    """Whether it spends part of each wave on the problem's approximations, and learns from their runs."""
    shares_forms = False
    """Whether, among many outputs, its fits start from `FitRequest.related`."""
    fits_from_table = False
    """Whether its fits need `FitRequest.table`, which is costly to send to a worker."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseStrategy) and (self.name, self.digests()) == (other.name, other.digests())

    def __hash__(self) -> int:
        return hash(self.name)

    def digests(self) -> dict[str, str]:
        """Return a digest of each part that is a user's own code, under `emulator` or `design`."""
        return {}

    def with_parameters(self, parameters: Mapping[str, Any]) -> "BaseStrategy":
        """Return the strategy with other values for some of its parts' own `parameters`, as a sweep asks."""
        if parameters:
            raise InputError(f"the strategy {self.name} has no parameter {min(parameters)!r}")
        return self

    def ready_to_send(self) -> "BaseStrategy":
        """Return the strategy in a form that serves on a node which cannot see the user's files."""
        return self

    @abstractmethod
    def kind(self, wave: int) -> str:
        """Name the kind of emulator that is fitted at the `wave` of this number."""

    @abstractmethod
    def design(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        """Return up to `count` points for the next wave of a `match`, drawn from `seed` on `workers`."""

    @abstractmethod
    def evidence(self, match: MatchSoFar, runs: pd.DataFrame) -> Evidence:
        """Divide the next wave's `runs`, and any earlier ones of the `match`, between training and validation."""

    @abstractmethod
    def fit(self, wave: int) -> Fit:
        """Return the function that fits one output's emulator at the `wave` of this number."""

    @abstractmethod
    def region(self, waves: Sequence[Judgement]) -> list[Cut]:
        """Return the cuts that a point must pass to be in NROY space after these `waves`."""

    @abstractmethod
    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        """Raise InputError if the `match` could not fit further waves of these `sizes`, in distinct points."""

    def check_memory(self, match: MatchSoFar, evidence: Evidence, outputs: int) -> None:  # noqa: B027  It is optional.
        """Raise InputError if a `match` lacks the memory to emulate so many `outputs` from the `evidence`."""

    @abstractmethod
    def design_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        """Return a key that is equal for all `settings` which, after the same waves, draw the same design at `wave`.

        Stored runs are filed under these keys, so they are part of the format of a results folder.
        """

    @abstractmethod
    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        """Return a key that is equal for all `settings` that fit the same emulators to the same runs at `wave`."""
