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
    """The transform t = asinh((y - centre) / width), linear near the centre and logarithmic on either side of it.

    An infinite width is the output's own scale.
    """

    centre: float = 0.0
    width: float = math.inf

    @property
    def linear(self) -> bool:
        return self.width == math.inf

    def forward(self, outputs: Array) -> Array:
        """Return t for each output y."""
        return outputs if self.linear else np.arcsinh((outputs - self.centre) / self.width)

    def back(self, latent: Array) -> Array:
        """Return the output y for each value of t."""
        return latent if self.linear else self.centre + self.width * np.sinh(np.clip(latent, -_LARGEST, _LARGEST))

    def slope(self, outputs: Array) -> Array:
        """Return the derivative dy/dt at each output y."""
        return np.ones_like(outputs) if self.linear else np.hypot(outputs - self.centre, self.width)

    def chord(self, first: Array, second: Array) -> Array:
        """Return the mean of dy/dt between two values of t."""
        start, apart = self.back(first), np.abs(first - second) > 1e-6
        return np.divide(start - self.back(second), first - second, out=self.slope(start), where=apart)

    def moments(self, mean: Array, variance: Any) -> tuple[Array, Array]:
        """Return the mean and variance of y when t is normal with the given mean and variance."""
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
        """Return the output, in the user's units, that lies `deviations` standard deviations above the mean."""
        return self.scale.back(self.mean + deviations * np.sqrt(self.variance))

    def moments(self) -> tuple[Array, Array]:
        return self.scale.moments(self.mean, self.variance)
