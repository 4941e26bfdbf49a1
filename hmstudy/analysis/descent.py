"""A search that moves many points at once towards the targets, by damped Gauss-Newton steps on emulators' means.

NROY space is often a thin sheet, which random search takes thousands of tries to hit and this takes a few steps.
"""

from collections.abc import Collection

import numpy as np

from hmstudy.analysis.subject import Subject
from hmstudy.problem import Array

NUDGE = 1e-4
# In typical standard deviations.
CLOSE_ENOUGH = 0.5


class Descent:
    def __init__(self, subject: Subject, typical: Array, outputs: Collection[str]) -> None:
        """Weight each target by its variance at `typical` points, because variances cost far more than means."""
        cuts = subject.region.screen.cuts
        self.subject = subject
        self.judges = [judge for cut in cuts for output, judge in cut.judges.items() if output in outputs]
        self.emulators = [judge.emulator.nearest_mode(judge.target) for judge in self.judges]
        variances = [np.median(each.prediction(typical).moments()[1]) for each in self.emulators]
        spreads = [np.ptp(each.mean(typical)) for each in self.emulators]
        sds = np.sqrt(
            [variance + judge.target.variance for variance, judge in zip(variances, self.judges, strict=True)]
        )
        # An exact emulator of an exact target has no variance at all.
        self.sds = np.where(sds > 0, sds, 1e-6 * np.array(spreads) + 1e-12)
        fields = subject.region.fields
        self.fields = fields if fields and fields.targets.keys() & set(outputs) else None
        self.movable = np.array([not limits.integer for limits in subject.space.free.values()])

    def _misses(self, cube: Array) -> Array:
        cube = cube if self.subject.space.is_box else self.subject.space.feasible.settle(cube)
        means = (emulator.mean(cube) for emulator in self.emulators)
        gaps = [mean - judge.target.nearest(mean) for mean, judge in zip(means, self.judges, strict=True)]
        misses = np.reshape(gaps, (-1, len(cube))).T / self.sds
        return np.clip(np.hstack([misses, self.fields.misses(cube)]) if self.fields else misses, -1e50, 1e50)

    def _slopes(self, cube: Array, misses: Array) -> Array:
        """Return the derivatives of the misses, indexed by point, input and target."""
        count, dimension = cube.shape
        nudges = np.where(cube > 0, -NUDGE, NUDGE)[:, :, None]
        nudged = self._misses((cube[:, None] + nudges * np.eye(dimension)).reshape(-1, dimension))
        return (nudged.reshape(count, dimension, -1) - misses[:, None]) / nudges

    def run(self, starts: Array, low: Array, high: Array, steps: int) -> Array:
        """Return the points reached from `starts`, each kept between its own rows of `low` and `high`.

        Integer inputs stay as they start.
        """
        cube = self.subject.space.snap(starts.clip(low, high))
        misses, damping = self._misses(cube), np.full(len(cube), 1e-4)
        for _ in range(steps):
            rows = np.flatnonzero(np.abs(misses).max(axis=1) > CLOSE_ENOUGH)
            if not len(rows):
                break
            tried = self._step(cube[rows], misses[rows], low[rows], high[rows], damping[rows])
            new = self._misses(tried)
            better = (new**2).sum(axis=1) < (misses[rows] ** 2).sum(axis=1)
            cube[rows[better]], misses[rows[better]] = tried[better], new[better]
            damping[rows] = np.where(better, np.maximum(damping[rows] / 10, 1e-10), np.maximum(10 * damping[rows], 0.1))
        return self.subject.space.snap(cube)

    def _step(self, cube: Array, misses: Array, low: Array, high: Array, damping: Array) -> Array:
        slopes = self._slopes(cube, misses)
        uphill = np.einsum("pit,pt->pi", slopes, misses)
        free = self.movable & np.where(uphill > 0, cube > low, cube < high)
        slopes *= free[:, :, None]
        curvature = slopes @ slopes.transpose(0, 2, 1)
        ridge = damping * np.trace(curvature, axis1=1, axis2=2) + 1e-100
        step = np.linalg.solve(curvature + ridge[:, None, None] * np.eye(cube.shape[1]), (uphill * free)[:, :, None])
        return np.where(free, (cube - step[:, :, 0]).clip(low, high), cube)
