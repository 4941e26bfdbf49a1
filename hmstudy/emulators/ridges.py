"""Kinks and changes of regime, as derived inputs that the mean and the kernel use like any other."""

from dataclasses import dataclass

import numpy as np

from hmstudy.problem import Array


@dataclass(frozen=True, eq=False)
class Ridges:
    """Functions of u = weights . x + offset: tanh(u) for a step, |u| for a kink."""

    planes: Array
    """A row for each ridge: its weights, then its offset."""
    steps: Array

    @classmethod
    def none(cls, dimension: int) -> "Ridges":
        return cls(np.empty((0, dimension + 1)), np.empty(0, bool))

    def __len__(self) -> int:
        return len(self.steps)

    def labels(self) -> list[str]:
        return [f"{'step' if step else 'kink'}{number}" for number, step in enumerate(self.steps, 1)]

    def extend(self, points: Array) -> Array:
        """The points' coordinates, then the ridges' values, a column for each point."""
        if not len(self):
            return points
        u = self.planes[:, :-1] @ points + self.planes[:, -1:]
        return np.vstack([points, *(np.tanh(row) if step else np.abs(row) for row, step in zip(u, self.steps))])
