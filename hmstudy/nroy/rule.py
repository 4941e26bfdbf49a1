"""The rule that joins several targets' implausibilities into one verdict."""

import math
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

import numpy as np

from hmstudy.errors import InputError
from hmstudy.problem import Array, require_count

THREE_SIGMA = 3.0
TRUTH_TO_KEEP = 0.99


@dataclass(frozen=True)
class Rule:
    """The rule that a point is ruled out when the `nth` largest of its implausibilities reaches `cutoff`.

    Attributes:
        cutoff: The implausibility at which a point is ruled out.
        nth: Which of the targets' implausibilities counts, where 1 is the largest.
    """

    cutoff: float = THREE_SIGMA
    nth: int = 1

    def __post_init__(self) -> None:
        require_count("nth", self.nth)
        if not isinstance(self.cutoff, Real) or not 0 < self.cutoff < math.inf:
            raise InputError(f"cutoff must be a finite number above 0, not {self.cutoff!r}")

    @classmethod
    def choose(cls, targets: int, cutoff: float | None = None, nth: int | None = None) -> "Rule":
        """Return the rule that the user gave or, if neither `cutoff` nor `nth` is given, the default rule.

        The default cut-off is 3, raised by Sidak's rule where so many `targets` would lose the truth over 1% of the
        time.
        """
        if cutoff is not None or nth is not None:
            return cls(THREE_SIGMA if cutoff is None else cutoff, 1 if nth is None else nth)
        kept_by_each = TRUTH_TO_KEEP ** (1 / max(targets, 1))
        return cls(max(THREE_SIGMA, round(NormalDist().inv_cdf((1 + kept_by_each) / 2), 2)))

    def require_targets(self, count: int) -> None:
        """Raise InputError if `count` targets are too few for this rule ever to rule anything out."""
        if self.nth > count:
            raise InputError(f"nth = {self.nth} needs that many targets, and there are {count}")

    def combine(self, by_target: Array) -> Array:
        """Return each point's `nth` largest implausibility. `by_target` has shape `(targets, points)`."""
        if len(by_target) < self.nth:
            return np.zeros(by_target.shape[1])
        return by_target.max(axis=0) if self.nth == 1 else np.partition(by_target, -self.nth, axis=0)[-self.nth]

    def __str__(self) -> str:
        which = {1: "maximum", 2: "second maximum", 3: "third maximum"}.get(self.nth, f"maximum number {self.nth}")
        return f"{which} implausibility, cut-off {self.cutoff:g}"
