"""Observations, and how a prediction is judged against one."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import log_ndtr

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.checks import Array, require_count, require_number
from hmstudy.problem.scale import Prediction, Scale


@with_explanations
@dataclass(frozen=True)
class Target:
    """An observation to match: a value or, with `upper`, the interval from `value` to `upper` (see `between`)."""

    value: float
    sd: float = 0.0
    discrepancy_sd: float = 0.0
    _: KW_ONLY
    from_wave: int = 1
    upper: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high", "sd", "discrepancy_sd"):
            require_number("value" if name == "low" and self.upper is None else name, getattr(self, name))
        require_count("from_wave", self.from_wave)

    @classmethod
    def between(
        cls, low: float, high: float, *, sd: float = 0.0, discrepancy_sd: float = 0.0, from_wave: int = 1
    ) -> "Target":
        """Return a target that any output from `low` to `high` matches. One end may be infinite."""
        return cls(low, sd, discrepancy_sd, from_wave=from_wave, upper=high)

    @property
    def low(self) -> float:
        return self.value

    @property
    def high(self) -> float:
        return self.value if self.upper is None else self.upper

    @property
    def variance(self) -> float:
        """The variance of the observation's error plus that of the model discrepancy."""
        return self.sd**2 + self.discrepancy_sd**2

    def nearest(self, outputs: Array) -> Array:
        """Return the value that matches the target and is nearest to each output."""
        return np.clip(outputs, self.low, self.high)

    def distance(self, outputs: Array) -> Array:
        return np.abs(outputs - self.nearest(outputs))

    @property
    def floored_variance(self) -> float:
        """The variance, kept above 0 so that implausibility is finite and ordered for an exact emulator and target."""
        return max(self.variance, 1e-300)

    def implausibility(self, mean: Array, variance: Array | float) -> Array:
        """Return the implausibility I = distance / sqrt(emulator + observation + discrepancy variance)."""
        return self.distance(mean) / np.sqrt(variance + self.floored_variance)

    def ends_on(self, scale: Scale) -> Array:
        """Return the lowest and highest matching values, on the scale that an output is emulated on."""
        return scale.forward(np.array([self.low, self.high], float))

    def implausibility_on(self, scale: Scale, mean: Array, variance: Array | float) -> Array:
        """Return the implausibility of a mean and variance that are given on `scale`.

        The variance is carried to the target along the chord between them. The moments of a wide lognormal would
        instead keep points that miss by orders of magnitude.
        """
        if scale.linear:
            return self.implausibility(mean, variance)
        latent_gap = mean - np.clip(mean, *self.ends_on(scale))
        return self._standardised(self.distance(scale.back(mean)), latent_gap, variance)

    def log_likelihood(self, prediction: Prediction) -> Array:
        """Return the log density of the observation or, for an interval, the log of the chance of lying inside it."""
        low, high = (self._deviations(end, prediction) for end in (self.low, self.high))
        if self.low == self.high:
            slope = prediction.scale.slope(np.array(float(self.value)))
            return -0.5 * (low**2 + np.log(slope**2 * prediction.variance + self.floored_variance))
        # Mirrored into the lower tail, where the distribution function keeps its digits.
        inner, outer = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
        with np.errstate(invalid="ignore"):
            return inner + np.log(np.fmax(-np.expm1(outer - inner), 1e-300))

    def _deviations(self, value: float, prediction: Prediction) -> Array:
        """Return how many standard deviations above the prediction a value lies."""
        scale, mean, variance, _ = prediction
        gap, latent_gap = value - scale.back(mean), scale.forward(np.array(float(value))) - mean
        return np.sign(gap) * self._standardised(gap, latent_gap, variance)

    def _standardised(self, gap: Array, latent_gap: Array, variance: Array | float) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return ((variance + 1e-300) / latent_gap**2 + self.floored_variance / gap**2) ** -0.5

    def check(self, name: str) -> None:
        """Raise InputError if the limits or the sds are unusable. `Problem` calls this with the target's name."""
        if self.upper is None and not math.isfinite(self.value):
            raise InputError(f"target {name!r}: the observation is {self.value}; it must be a finite number")
        if not self.low <= self.high or not (math.isfinite(self.low) or math.isfinite(self.high)):
            raise InputError(f"target {name!r}: needs low <= high and a finite end, not {self.low} to {self.high}")
        for key, sd in (("sd", self.sd), ("discrepancy_sd", self.discrepancy_sd)):
            if not 0 <= sd < math.inf:
                raise InputError(f"target {name!r}: {key} is {sd}; it must be finite and not negative")
