"""The places that a design has not seen at all, where no fitted form can be trusted.

They are found from the inputs alone. A fixed, smooth Gaussian process is conditioned on the runs, and a place is unseen
as far as its variance there passes that at any run which is left out. A space-filling design has no such places.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array, Input, Space

MOST_RUNS, MOST_CANDIDATES, PROBES = 250, 2000, 1000
ALLOWANCE, LEAST_VARIANCE, MOST_EXCESS = 1.5, 1e-5, 2.0
LEAST_SHARE = 0.03
# An input is named if the runs leave out this much of its range, beyond what chance would.
NARROW, FEW_LEVELS = 0.15, 3


@dataclass(frozen=True, eq=False)
class BlindSpots:
    points: Array
    """The runs, or a well-spread choice of them, with a column for each."""

    @classmethod
    def of(cls, points: Array) -> "BlindSpots":
        if points.shape[1] <= MOST_RUNS:
            return cls(points)
        points = points[:, :: -(-points.shape[1] // MOST_CANDIDATES)]
        correlations = _kernel(len(points)).matrix(points, points) + 1e-9 * np.eye(points.shape[1])
        order = lapack.dpstrf(correlations.T, lower=True, overwrite_a=True)[1] - 1
        return cls(np.ascontiguousarray(points[:, order[:MOST_RUNS]]))

    @cached_property
    def posterior(self) -> Posterior:
        ones = np.ones(self.points.shape[1])
        posterior = Posterior(Training(self.points, 0 * ones, ones, 0 * ones, ones), Basis(), _kernel(len(self.points)))
        posterior.scale = 1.0
        return posterior

    @cached_property
    def _usual(self) -> float:
        return max(ALLOWANCE * float(np.quantile(1 / self.posterior.precision_diagonal(), 0.99)), LEAST_VARIANCE)

    def excess(self, cube: Array) -> Array:
        """Return how unseen each row of `cube` is, from 0 to `MOST_EXCESS`."""
        return np.clip(self.posterior.moments(cube.T)[1] / self._usual - 1, 0, MOST_EXCESS)

    def share(self, space: Space) -> float:
        """Return the share of the space that is unseen, or 0 if that is no more than any design leaves."""
        share = float(np.mean(self.excess(space.uniform(PROBES, np.random.default_rng(0))) > 0))
        return share * (share > LEAST_SHARE + 3 / self.points.shape[1])

    def note(self, space: Space) -> str:
        gaps = [_gap(name, limits, row) for (name, limits), row in zip(space.free.items(), self.points, strict=True)]
        why = "; ".join([*filter(None, gaps)][:10])
        why = why or f"many combinations of {', '.join(space.names[:20])} were never tried"
        return f"The runs leave much of the input space unseen: {why}. Nothing is ruled out there until runs go there."


def _gap(name: str, limits: Input, coordinates: Array) -> str:
    """Say how the runs fall short of covering one input, or nothing if they cover it."""
    values, (start, end) = (
        limits.from_cube(np.unique(coordinates)),
        limits.to_cube(np.array([limits.low, limits.high], float)),
    )
    if len(values) == 1:
        return f"{name} never varied"
    if np.ptp(np.clip(coordinates, start, end)) / (end - start) < 1 - NARROW - min(2 / len(coordinates), 0.5):
        return f"{name} only went from {values[0]:.4g} to {values[-1]:.4g}"
    return f"{name} took only {len(values)} values" * (len(values) <= FEW_LEVELS and not limits.integer)


def _kernel(dimension: int) -> Kernel:
    """Return a Matern 5/2 kernel whose length is the cube's diagonal."""
    return Kernel(np.full(dimension, 4.8 * dimension), 1e-8, "matern52")
