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
    """An observation of an output that is a single number. For a series or a map, use `hm.Field`.

    Args:
        value: The observed value, in the output's units.
        sd: The standard deviation of the observation's error, in the output's units. The default is 0. Leave the
            simulator's own noise out, as the emulators learn that.
        discrepancy_sd: The standard deviation of the model's error at its best inputs, in the output's units. The
            default is 0.
        from_wave: The first wave at which the target is used, 1 by default.
        upper: The upper end of an interval that starts at `value`. `Target.between` is the plainer way to give one.

    Example:
        >>> import hmstudy as hm
        >>> target = hm.Target(10, sd=3, discrepancy_sd=4)
        >>> float(target.implausibility(mean=20, variance=0))
        2.0
    """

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
        """Return a target that any output in an interval matches.

        Args:
            low: The lower end, which may be minus infinity.
            high: The upper end, which may be infinity if `low` is finite.
            sd: The standard deviation of the observation's error, in the output's units. The default is 0. Leave the
                simulator's own noise out, as the emulators learn that.
            discrepancy_sd: The standard deviation of the model's error at its best inputs, in the output's units. The
                default is 0.
            from_wave: The first wave at which the target is used, 1 by default.

        Example:
            >>> import hmstudy as hm
            >>> hm.Target.between(35, 80).distance([30, 50, 90]).tolist()
            [5, 0, 10]
        """
        return cls(low, sd, discrepancy_sd, from_wave=from_wave, upper=high)

    @property
    def low(self) -> float:
        """The lowest output that matches exactly, which is `value`."""
        return self.value

    @property
    def high(self) -> float:
        """The highest output that matches exactly, which is `value` unless the target is an interval."""
        return self.value if self.upper is None else self.upper

    @property
    def variance(self) -> float:
        """The variance of the observation's error plus that of the model discrepancy."""
        return self.sd**2 + self.discrepancy_sd**2

    def nearest(self, outputs: Array) -> Array:
        """Return, for each of `outputs`, the nearest value that matches the target exactly."""
        return np.clip(outputs, self.low, self.high)

    def distance(self, outputs: Array) -> Array:
        """Return how far each of `outputs` lies from the observed value, or outside the interval."""
        return np.abs(outputs - self.nearest(outputs))

    @property
    def floored_variance(self) -> float:
        """The variance, kept above 0 so that implausibility is finite and ordered for an exact emulator and target."""
        return max(self.variance, 1e-300)

    def implausibility(self, mean: Array, variance: Array | float) -> Array:
        """Return `distance(mean) / sqrt(variance + sd**2 + discrepancy_sd**2)` for each prediction.

        Args:
            mean: The predicted outputs.
            variance: The variance of each prediction, or one variance for all.
        """
        return self.distance(mean) / np.sqrt(variance + self.floored_variance)

    def ends_on(self, scale: Scale) -> Array:
        """Return the lowest and highest matching values, on the `scale` that an output is emulated on."""
        return scale.forward(np.array([self.low, self.high], float))

    def implausibility_on(self, scale: Scale, mean: Array, variance: Array | float) -> Array:
        """Return the implausibility of a `mean` and a `variance` that are given on `scale`.

        The variance is carried to the target along the chord between them. The moments of a wide lognormal would
        instead keep points that miss by orders of magnitude.
        """
        if scale.linear:
            return self.implausibility(mean, variance)
        latent_gap = mean - np.clip(mean, *self.ends_on(scale))
        return self._standardised(self.distance(scale.back(mean)), latent_gap, variance)

    def log_likelihood(self, prediction: Prediction) -> Array:
        """Return the observation's log density under a `prediction`, or an interval's log probability."""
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
        """Raise InputError if the limits or the sds are unusable. `name` is the target's name, for the message."""
        if self.upper is None and not math.isfinite(self.value):
            raise InputError(f"target {name!r}: the observation is {self.value}; it must be a finite number")
        if not self.low <= self.high or not (math.isfinite(self.low) or math.isfinite(self.high)):
            raise InputError(f"target {name!r}: needs low <= high and a finite end, not {self.low} to {self.high}")
        for key, sd in (("sd", self.sd), ("discrepancy_sd", self.discrepancy_sd)):
            if not 0 <= sd < math.inf:
                raise InputError(f"target {name!r}: {key} is {sd}; it must be finite and not negative")
