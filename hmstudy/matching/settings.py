"""How a match is carried out."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from hmstudy.errors import InputError
from hmstudy.nroy.rule import Rule
from hmstudy.problem import require_count

Design = Literal["default", "random", "lhs", "maximin", "sobol", "maximin_nroy"]
Lengths = Literal["search", "likelihood"]
Kind = Literal["adaptive", "regression", "gp"]

MAX_DEGREE = 8


@dataclass(frozen=True, kw_only=True)
class Settings:
    strategy: str = "adaptive"
    """`adaptive`, `regression`, or `gpK`: regression before wave K and the paper's GP from then on."""
    cutoff: float | None = None
    nth: int | None = None
    design: Design = "default"
    degree: int = 2
    """The highest degree of the paper's stepwise terms."""
    lengths: Lengths = "search"
    """How the paper's GP gets its lengths: appendix B, or restricted likelihood."""
    survivors: int = 1000
    """A size is estimated from this many points of NROY space."""
    repeats: int = 1
    """Runs at each design point, for a stochastic simulator."""

    def __post_init__(self) -> None:
        if not isinstance(self.strategy, str) or not re.fullmatch(r"adaptive|regression|gp[1-9]\d*", self.strategy):
            raise InputError(f"unknown strategy {self.strategy!r}; use adaptive, regression, gp1, gp2, ...")
        for key, allowed in (("design", get_args(Design)), ("lengths", get_args(Lengths))):
            if getattr(self, key) not in allowed:
                raise InputError(f"unknown {key} {getattr(self, key)!r}; use one of {', '.join(allowed)}")
        require_count("degree", self.degree)
        if self.degree > MAX_DEGREE:
            raise InputError(f"degree {self.degree} is past the limit of {MAX_DEGREE}")
        require_count("survivors", self.survivors, 10)
        require_count("repeats", self.repeats)
        self.rule(1)

    def kind(self, wave: int) -> Kind:
        """The kind of emulator fitted at a wave."""
        if self.strategy == "adaptive":
            return "adaptive"
        return "gp" if self.strategy != "regression" and wave >= int(self.strategy[2:]) else "regression"

    def rule(self, targets: int) -> Rule:
        return Rule.choose(targets, self.cutoff, self.nth)

    def design_key(self, wave: int) -> tuple[object, ...]:
        """Matches with the same earlier waves, the same number of runs and equal keys have the same design."""
        family = "adaptive" if self.strategy == "adaptive" else "paper"
        return (self.design, self.repeats) if wave == 1 else (self.design, self.repeats, family)

    def analysis_key(self, wave: int) -> tuple[object, ...]:
        """Matches with the same earlier waves, the same runs and equal keys have the same wave."""
        kind = self.kind(wave)
        fit = {"adaptive": (), "regression": (self.degree,), "gp": (self.degree, self.lengths)}[kind]
        return (kind, *fit, self.cutoff, self.nth, self.survivors)
