"""Doubt about where a plateau or a small regime ends.

The runs show no slope towards such an edge, so any form that parts them from the others fits perfectly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from hmstudy.emulators.gp.process import OTHER_SIDE_SDS, GaussianProcess
from hmstudy.problem import Array, Target

NEIGHBOURS, IDLE_STRETCH = 6, 0.2
# A plateau holds this share of the runs, and all plateaus together the second.
LEAST_SHARE, LEAST_TOTAL = 0.1, 0.5
# A regime is small if it has under this share of the space.
SMALL, PROBES, FEWEST_BEFORE = 0.05, 1000, 10


@dataclass(frozen=True, eq=False)
class Edges:
    """The runs of an emulator that lie within such an edge."""

    points: Array
    """All of its runs, a row each."""
    within: Array
    stretches: Array
    """How much each input counts in the distance between points."""
    outside: Array
    """The least and the most that a prediction may be for its point to count as outside the edge."""
    neighbours: Array = field(default_factory=lambda: np.array(NEIGHBOURS))
    """How many of the nearest runs must agree with a prediction for it to be free of this doubt."""

    @classmethod
    def of(cls, members: Sequence[GaussianProcess], target: Target | None, checked: bool) -> "Edges | None":
        """Find the edge, if there is one. That of a large regime is doubted only until new runs have `checked` it."""
        lead, values = members[0], members[0].training.values
        if lead.training.replicates or not np.ptp(values):
            return None
        within, outside = _on_plateaus(values), np.array([-np.inf, np.inf])
        if within.mean() < LEAST_TOTAL:
            if target is None or not (within := _beyond(values, outside := _short_of(lead, target))).any():
                return None
            anywhere = lead.scale.forward(lead.mean(lead.space.uniform(PROBES, np.random.default_rng(0))))
            if checked and _beyond(anywhere, outside).mean() > SMALL:
                return None
        active = {name for member in members for name in member.active_inputs}
        stretches = np.array([1.0 if name in active else IDLE_STRETCH for name in lead.space.names])
        return cls(lead.training.points[: lead.space.dimension].T, within, stretches, outside)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points * self.stretches)

    def variance(self, lead: GaussianProcess, cube: Array, mean: Array) -> Array:
        """Return a variance that, beside an edge, allows for what any of the nearest runs gave."""
        nearest = self._tree.query(cube * self.stretches, range(1, min(int(self.neighbours), len(self.points)) + 1))[1]
        beside = (self.within[nearest] != _beyond(mean, self.outside)[:, None]).any(axis=1)
        return beside * (np.abs(lead.training.values[nearest] - mean[:, None]).max(axis=1) / OTHER_SIDE_SDS) ** 2


def _on_plateaus(outputs: Array) -> Array:
    _, level, counts = np.unique(outputs, return_inverse=True, return_counts=True)
    return counts[level] >= max(LEAST_SHARE * len(outputs), 3)


def _short_of(lead: GaussianProcess, target: Target) -> Array:
    """Return the range of the runs that a jump parts from the target, on the emulator's scale, or the whole line.

    A jump is a gap between outputs that is wider than the range of all those before it.
    """
    outputs = lead.scale.back(lead.training.values)
    for sign, goal in ((1, target.low), (-1, -target.high)):
        ordered = np.sort(sign * outputs)
        jumps = (np.diff(ordered) > ordered[:-1] - ordered[0]) & (ordered[:-1] < goal)
        if len(at := np.flatnonzero(jumps[FEWEST_BEFORE:]) + FEWEST_BEFORE):
            return np.sort([-sign * np.inf, *lead.scale.forward(sign * ordered[at[0] : at[0] + 2].mean(keepdims=True))])
    return np.array([-np.inf, np.inf])


def _beyond(values: Array, ends: Array) -> Array:
    return (values < ends[0]) | (values > ends[1])
