"""The division of the cube among the separate parts of an NROY space, which emulators of format 1 may have."""

from dataclasses import dataclass, field

import numpy as np

from hmstudy.problem import Array


@dataclass(frozen=True, eq=False)
class Cells:
    """A division of the cube in which each point belongs to the same part as its nearest anchor point."""

    anchors: Array = field(default_factory=lambda: np.empty((0, 0)))
    labels: Array = field(default_factory=lambda: np.empty(0, int))

    def of(self, cube: Array) -> Array:
        """Return the label of the part that each row of `cube` belongs to."""
        return self.labels[np.argmin((self.anchors**2).sum(axis=1)[:, None] - 2 * self.anchors @ cube.T, axis=0)]
