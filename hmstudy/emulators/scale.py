"""The scale on which an output is emulated."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmstudy.problem import Array, Target

# Beyond these, the moments in the user's units would overflow and mean nothing.
_LARGEST, _WIDEST = 150.0, 50.0


@dataclass(frozen=True)
class Scale:
    """t = asinh((y - centre) / width): linear near the centre and logarithmic away from it, for either sign.

    An infinite width is the output's own scale.
    """

    centre: float = 0.0
    width: float = math.inf

    @property
    def linear(self) -> bool:
        return self.width == math.inf

    def forward(self, outputs: Array) -> Array:
        return outputs if self.linear else np.arcsinh((outputs - self.centre) / self.width)

    def back(self, latent: Array) -> Array:
        return latent if self.linear else self.centre + self.width * np.sinh(np.clip(latent, -_LARGEST, _LARGEST))

    def slope(self, outputs: Array) -> Array:
        """dy/dt."""
        return np.ones_like(outputs) if self.linear else np.hypot(outputs - self.centre, self.width)

    def chord(self, first: Array, second: Array) -> Array:
        """The mean of dy/dt between two values of t."""
        start, apart = self.back(first), np.abs(first - second) > 1e-6
        return np.divide(start - self.back(second), first - second, out=self.slope(start), where=apart)

    def moments(self, mean: Array, variance: Any) -> tuple[Array, Array]:
        """The mean and variance of y, for normal t."""
        if self.linear:
            return mean, variance
        mean, variance = np.clip(mean, -_LARGEST, _LARGEST), np.minimum(variance, _WIDEST)
        spread = np.expm1(variance) * (np.cosh(2 * mean) * np.exp(variance) + 1) / 2
        return self.centre + self.width * np.sinh(mean) * np.exp(variance / 2), self.width**2 * spread

    def implausibility(self, target: Target, mean: Array, variance: Array | float) -> Array:
        """For a mean and variance on this scale, with the variance carried to the target along the chord between them.

        The moments of a wide lognormal would instead keep points that miss by orders of magnitude.
        """
        if self.linear:
            return target.implausibility(mean, variance)
        latent_gap = mean - np.clip(mean, *self.ends(target))
        gap = target.distance(self.back(mean))
        with np.errstate(divide="ignore", over="ignore"):
            return ((variance + 1e-300) / latent_gap**2 + target.floored_variance / gap**2) ** -0.5

    def ends(self, target: Target) -> Array:
        return self.forward(np.array([target.low, target.high], float))
