"""The division of the cube among the separate parts of an NROY space."""

from dataclasses import dataclass, field

import numpy as np

from hmstudy.problem import Array


@dataclass(frozen=True, eq=False)
class Cells:
    """A division of the cube in which each point belongs to the same part as its nearest anchor point."""

    anchors: Array = field(default_factory=lambda: np.empty((0, 0)))
    labels: Array = field(default_factory=lambda: np.empty(0, int))

    def distances(self, cube: Array) -> Array:
        """Return the squared distance from each point to each part's nearest anchor, with a row for each part."""
        squares = (self.anchors**2).sum(axis=1)[:, None] - 2 * self.anchors @ cube.T + (cube**2).sum(axis=1)
        return np.array([squares[self.labels == label].min(axis=0) for label in range(self.labels.max() + 1)])

    def of(self, cube: Array) -> Array:
        """Return the label of the part that each row of `cube` belongs to."""
        return self.distances(cube).argmin(axis=0)
