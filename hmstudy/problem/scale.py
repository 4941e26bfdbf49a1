"""The scale on which an output is emulated."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hmstudy.problem.checks import Array

# Beyond these, the moments in the user's units would overflow and mean nothing.
_LARGEST, _WIDEST = 150.0, 50.0
REACH, SURE = 3.0, 3.0
_NODES = np.linspace(-5, 5, 61)[:, None]
_WEIGHTS = np.exp(-(_NODES[:, 0] ** 2) / 2) / np.exp(-(_NODES**2) / 2).sum()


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


class Limits(NamedTuple):
    """How far predictions may go, in the user's units."""

    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The lowest and the highest value that the output can take."""
    seen: tuple[float, float] | None = None
    """The range of the runs. If it is given, mere doubt takes a prediction only `REACH` such ranges further."""


class Prediction(NamedTuple):
    """A normal distribution on the scale that the output was emulated on, with its tails held at the limits."""

    scale: Scale
    mean: Array
    variance: Array
    limits: Limits = Limits()

    def within_limits(self, outputs: Array) -> Array:
        """Clip outputs in the user's units, whose last axis runs over the points."""
        (low, high), seen = self.limits
        if seen:
            spread = SURE * np.sqrt(self.variance)
            least = np.minimum(self.scale.back(self.mean + spread), seen[0])
            most = np.maximum(self.scale.back(self.mean - spread), seen[1])
            outputs = np.clip(outputs, least - REACH * (most - least), most + REACH * (most - least))
        return outputs if (low, high) == Limits().bounds else np.clip(outputs, low, high)

    def at(self, deviations: Array | float) -> Array:
        """Return the output, in the user's units, that lies `deviations` standard deviations above the mean."""
        return self.within_limits(self.scale.back(self.mean + deviations * np.sqrt(self.variance)))

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the variance in the user's units."""
        mean, variance = self.scale.moments(self.mean, self.variance)
        if self.limits == Limits():
            return mean, variance
        ends = self.scale.back(self.mean + _NODES[[0, -1]] * np.sqrt(self.variance))
        held = (self.within_limits(ends) != ends).any(axis=0) | (self.variance > 1) & (not self.scale.linear)
        outputs = self._replace(mean=self.mean[held], variance=self.variance[held]).at(_NODES)
        mean, variance = mean.copy(), variance.copy()
        mean[held] = np.clip(_WEIGHTS @ outputs, *self.limits.bounds)
        variance[held] = _WEIGHTS @ (outputs - mean[held]) ** 2
        return mean, variance
