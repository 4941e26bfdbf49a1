"""The scale on which an output is emulated."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hmstudy.problem.checks import Array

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


class Prediction(NamedTuple):
    """A normal distribution on the scale that the output was emulated on."""

    scale: Scale
    mean: Array
    variance: Array

    def at(self, deviations: Array | float) -> Array:
        """The output at so many standard deviations from the mean."""
        return self.scale.back(self.mean + deviations * np.sqrt(self.variance))

    def moments(self) -> tuple[Array, Array]:
        return self.scale.moments(self.mean, self.variance)
