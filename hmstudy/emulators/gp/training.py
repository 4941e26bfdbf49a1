"""The runs that an emulator learns from, with the replicates at each point reduced to a count, mean and scatter."""

from dataclasses import dataclass

import numpy as np

from hmstudy.problem import Array

DECLARED_REPLICATES = 10


@dataclass(frozen=True, eq=False)
class Training:
    points: Array
    """The distinct points that were run, with a column for each."""
    values: Array
    """The mean output at each point."""
    counts: Array
    scatter: Array
    """The sum of squares of each point's replicates about their mean."""
    noise: Array
    """The relative noise variance at each point, which is 1 everywhere unless it is known to vary."""
    declared_noise: float = 0.0
    """A noise variance that the user has stated. It counts as much as `DECLARED_REPLICATES` a point would."""

    @classmethod
    def of(cls, cube: Array, outputs: Array) -> "Training":
        _, first, group = np.unique(cube.round(12) + 0.0, axis=0, return_index=True, return_inverse=True)
        group = np.argsort(np.argsort(first))[group]  # keep the runs' order
        first = np.sort(first)
        counts = np.bincount(group).astype(float)
        offsets = outputs - outputs[first][group]
        shifts = np.bincount(group, offsets) / counts
        scatter = np.bincount(group, (offsets - shifts[group]) ** 2)
        if not scatter.any():  # a deterministic simulator's repeats say nothing new
            counts[:] = 1
        return cls(np.ascontiguousarray(cube[first].T), outputs[first] + shifts, counts, scatter, np.ones(len(first)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> "Training":
        points = np.ascontiguousarray(self.points[:, rows])
        return Training(
            points, self.values[rows], self.counts[rows], self.scatter[rows], self.noise[rows], self.declared_noise
        )

    def without_twins(self, rng: np.random.Generator) -> "Training":
        """Keep one of each set of runs that differ only in an input that provably does nothing (factorial designs).

        A run with such a twin is predicted perfectly when it is left out, which would hide the emulator's errors.
        """
        runs = self
        for axis in range(len(self.points) if 1 < len(np.unique(self.values)) <= len(self) / 2 else 0):
            order = rng.permutation(len(runs))
            others = np.delete(runs.points, axis, axis=0).T[order]
            _, first, group = np.unique(others, axis=0, return_index=True, return_inverse=True)
            if 4 <= len(first) <= len(runs) / 2 and np.array_equal(
                runs.values[order], runs.values[order][first][group]
            ):
                runs = runs[np.sort(order[first])]
        return runs

    @property
    def nugget_weights(self) -> Array:
        return self.noise / self.counts

    @property
    def replicates(self) -> int:
        """The total number of runs beyond the first at each point."""
        return int(self.counts.sum()) - len(self) + DECLARED_REPLICATES * len(self) * (self.declared_noise > 0)

    @property
    def replicated(self) -> bool:
        """Whether replicates are more than a few odd ones."""
        return self.replicates > len(self) / 10

    @property
    def replicate_scatter(self) -> float:
        return float((self.scatter / self.noise).sum()) + DECLARED_REPLICATES * len(self) * self.declared_noise
