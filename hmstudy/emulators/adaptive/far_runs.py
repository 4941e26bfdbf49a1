"""A few runs whose outputs are far from all the others, as when a run blows up or a rare regime is met.

No smooth form can pass through them and still resolve the rest. So the form is fitted to the rest, and each far run
speaks for the points that it is the nearest run to.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq

from hmstudy.emulators.gp.process import OTHER_SIDE_SDS
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.odd_values import FAR, far_from_the_rest
from hmstudy.problem import Array, Scale, Target


@dataclass(frozen=True, eq=False)
class FarRuns:
    cube: Array
    outputs: Array

    @classmethod
    def among(cls, runs: Training, target: Target | None) -> tuple["FarRuns | None", Training]:
        """Part the far runs from the rest. One that is not far from the target is a clue, and stays."""
        far = far_from_the_rest(runs.values)
        rest = runs.values[~far]
        if target is not None:
            far &= target.distance(runs.values) > FAR * target.distance(rest).min()
        return (cls(runs.points.T[far], runs.values[far]), runs[~far]) if far.any() else (None, runs)

    def variance(self, cube: Array, mean: Array, scale: Scale, others: Array) -> Array:
        """Return a variance that allows for a far run's output wherever it is nearer than all of `others`."""
        variance = np.zeros(len(cube))
        if len(cube):
            nearest = vq(cube, np.vstack([self.cube, others]), check_finite=False)[0]
            rows = nearest < len(self.cube)
            variance[rows] = ((scale.forward(self.outputs)[nearest[rows]] - mean[rows]) / OTHER_SIDE_SDS) ** 2
        return variance
