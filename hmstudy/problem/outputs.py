"""What a user may know about an output, beyond its runs."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.checks import require_number

Family = Literal["gaussian", "matern52", "matern32"]
ScaleName = Literal["linear", "log"]


@with_explanations
@dataclass(frozen=True, kw_only=True)
class Output:
    """What you know of an output that is a single number, for the `declared` argument of `hm.Problem`.

    The default emulator uses these facts in place of its own choices. The paper's emulators keep their published form.

    Args:
        low: A bound that the output cannot fall below, such as 0 for a mass. There is none by default.
        high: A bound that the output cannot rise above. There is none by default.
        scale: The scale to emulate on, `"linear"` or `"log"`. By default the emulator chooses.
        kernel: `"gaussian"`, `"matern52"` or `"matern32"`. By default the emulator chooses.
        noise_sd: The standard deviation of repeated runs, in the output's units. Above 0, it cannot go with a log
            scale. By default it is learned.

    Example:
        >>> import hmstudy as hm
        >>> declared = {"share": hm.Output(low=0, high=1)}
        >>> problem = hm.Problem({"a": hm.Input(0, 5)}, {"share": hm.Target(0.9, sd=0.01)}, declared=declared)
        >>> problem.declared["share"].high
        1
    """

    low: float = -math.inf
    high: float = math.inf
    scale: ScaleName | None = None
    kernel: Family | None = None
    noise_sd: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            require_number(name, getattr(self, name))
        if not self.low < self.high:
            raise InputError(f"an output's bounds need low < high, not {self.low} and {self.high}")
        for name, allowed in (("scale", get_args(ScaleName)), ("kernel", get_args(Family))):
            if getattr(self, name) not in (None, *allowed):
                raise InputError(f"unknown {name} {getattr(self, name)!r}; use one of {', '.join(allowed)}")
        if self.noise_sd is not None:
            require_number("noise_sd", self.noise_sd)
            if not 0 <= self.noise_sd < math.inf:
                raise InputError(f"noise_sd is {self.noise_sd}; it must be finite and not negative")
            if self.noise_sd and self.scale == "log":
                raise InputError("noise_sd is one figure in the output's own units, so it needs a linear scale")
