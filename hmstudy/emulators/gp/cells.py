"""The division of the cube among the separate parts of an NROY space."""

from dataclasses import dataclass, field

import numpy as np

from hmstudy.problem import Array


@dataclass(frozen=True, eq=False)
class Cells:
    """Each point belongs to the part of the anchor nearest to it."""

    anchors: Array = field(default_factory=lambda: np.empty((0, 0)))
    labels: Array = field(default_factory=lambda: np.empty(0, int))

    def distances(self, cube: Array) -> Array:
        """Squared, to each part: a row a part."""
        squares = (self.anchors**2).sum(axis=1)[:, None] - 2 * self.anchors @ cube.T + (cube**2).sum(axis=1)
        return np.array([squares[self.labels == label].min(axis=0) for label in range(self.labels.max() + 1)])

    def of(self, cube: Array) -> Array:
        return self.distances(cube).argmin(axis=0)
