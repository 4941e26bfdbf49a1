"""The size of NROY space as a fraction of the input space, with a 95% interval."""

from dataclasses import dataclass
from typing import Literal

from scipy.special import betaincinv

TAIL = 0.025


@dataclass(frozen=True)
class Volume:
    """The size of NROY space, as a share of the input space from 0 to 1. `float(volume)` gives its `value`.

    Attributes:
        value: The estimate.
        low: The lower end of its 95% interval.
        high: The upper end of that interval.
        method: How it was found, which is `"rejection"`, `"subset simulation"` or `"database"`.
        points: The number of points that were screened to find it.
    """

    value: float
    low: float
    high: float
    method: Literal["rejection", "subset simulation", "database"] = "rejection"
    points: int = 0

    @classmethod
    def at_last_survivor(cls, survivors: int, points: int) -> "Volume":
        """Return Haldane's estimate, with exact limits, for sampling that stopped on the last of its `survivors`.

        The number of `points` is then negative binomial.
        """
        misses = points - survivors
        high = betaincinv(survivors, misses, 1 - TAIL) if misses else 1.0
        low = betaincinv(survivors, misses + 1, TAIL)
        return cls((survivors - 1) / (points - 1), float(low), float(high), points=points)

    @classmethod
    def of_fixed_sample(cls, survivors: int, points: int) -> "Volume":
        """Return the share of `survivors` among a fixed number of `points`, with Clopper and Pearson's limits."""
        misses = points - survivors
        low = betaincinv(survivors, misses + 1, TAIL) if survivors else 0.0
        high = betaincinv(survivors + 1, misses, 1 - TAIL) if misses else 1.0
        return cls(survivors / points, float(low), float(high), points=points)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{100 * self.value:.3g}% (95% interval {100 * self.low:.3g}% to {100 * self.high:.3g}%)"
