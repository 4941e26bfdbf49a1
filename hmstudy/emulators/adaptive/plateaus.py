"""Doubt about where a plateau ends, for an output that is mostly one of a few exact values.

Runs on a plateau show no slope towards its edge, so any form that separates them from the others fits perfectly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from hmstudy.emulators.gp.process import OTHER_SIDE_SDS
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array

NEIGHBOURS = 6
# A plateau holds this share of the runs, and all plateaus together the second.
LEAST_SHARE, LEAST_TOTAL = 0.1, 0.5


def on_plateaus(values: Array) -> Array:
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[level] >= max(LEAST_SHARE * len(values), 3)


def mostly_plateaus(runs: Training) -> bool:
    return bool(np.ptp(runs.values) and not runs.replicates and on_plateaus(runs.values).mean() >= LEAST_TOTAL)


@dataclass(frozen=True, eq=False)
class Plateaus:
    runs: Training
    stretches: Array
    """How much each input counts in the distance between points."""

    @cached_property
    def _tree_and_flags(self) -> tuple[KDTree, Array]:
        return KDTree(self.runs.points[: len(self.stretches)].T * self.stretches), on_plateaus(self.runs.values)

    def variance(self, cube: Array, mean: Array) -> Array:
        """Return a variance that, beside a plateau, allows for what any of the nearest runs gave."""
        tree, flat = self._tree_and_flags
        nearest = tree.query(cube * self.stretches, range(1, min(NEIGHBOURS, len(flat)) + 1))[1]
        farthest = np.abs(self.runs.values[nearest] - mean[:, None]).max(axis=1)
        return flat[nearest].any(axis=1) * (farthest / OTHER_SIDE_SDS) ** 2
