"""The verdict of all waves on the observed fields.

Each wave's features are chosen for, and learnt from, the region that the waves before it left. So its test holds only
there, and the earlier tests go on ruling out the rest.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtr

from hmstudy.emulators.field.errors import Errors
from hmstudy.emulators.field.features import FAINT
from hmstudy.nroy.fields.test import FieldTest, fit_of
from hmstudy.problem import Array, Field


class FieldJudge:
    def __init__(self, tests: Sequence[FieldTest], targets: Mapping[str, Field]) -> None:
        self.tests, self.newest = list(tests), tests[-1]
        self.targets = {name: targets[name] for name in self.newest.model.patterns}

    def _earlier(self) -> list[tuple[FieldTest, float]]:
        """Return each earlier test, newest first, with the factor that takes the newest's implausibility to its own."""
        pairs = zip(self.tests[-2::-1], self.newest.easings[::-1], strict=True)
        return [(test, easing * test.cutoff / self.newest.cutoff) for test, easing in pairs]

    def score(self, cube: Array) -> Array:
        scores = self.newest.implausibility(self.newest.at(cube).misfit)
        for test, factor in self._earlier():
            np.maximum(scores, test.implausibility(test.at(cube).misfit) / factor, out=scores)
        return np.hypot(scores, self.newest.outside * self.newest.cutoff)

    def passes(self, cube: Array, cutoff: float) -> Array:
        verdicts, tests = np.zeros(len(cube), bool), [(self.newest, 1.0), *self._earlier()]
        if (spare := cutoff**2 - (self.newest.outside * self.newest.cutoff) ** 2) > 0:
            # The newest test rules out the most among its own runs, and the oldest far from them.
            among = np.abs(self.newest.model.local(cube)).max(axis=1) < 1
            for rows, order in ((np.flatnonzero(among), tests), (np.flatnonzero(~among), tests[::-1])):
                for test, factor in order:
                    rows = rows[test.passes(cube[rows], factor * spare**0.5)]
                verdicts[rows] = True
        return verdicts

    def stage_of(self, cube: Array) -> Array:
        """Return how many of the earlier tests in a row each point passes, which numbers the model that serves it."""
        stages, rows = np.zeros(len(cube), int), np.arange(len(cube))
        for test, factor in self._earlier()[::-1]:
            rows = rows[test.passes(cube[rows], factor * self.newest.cutoff)]
            stages[rows] += 1
        return stages

    def log_likelihood(self, cube: Array) -> Array:
        """Return the newest test's log likelihood, less however far a point is past the limits of the earlier tests."""
        logs = self.newest.at(cube).log_likelihood
        for test, factor in self._earlier():
            rows = np.flatnonzero(~test.passes(cube, factor * self.newest.cutoff))
            logs[rows] -= np.maximum(test.at(cube[rows]).misfit - test.misfit_at(factor * self.newest.cutoff), 0) / 2
        return logs

    def misses(self, cube: Array) -> Array:
        """Return the observed features less the predicted ones, in typical sds, with a row for each point.

        Those of the first test, which holds everywhere, stand before those of the newest.
        """
        parts = []
        for test in dict.fromkeys([self.tests[0], self.newest]):
            model = test.model
            means = np.transpose([each.mean(model.local(cube)) for each in model.features[: model.judged]])
            errors = np.median(model.left_out[1, :, : model.judged], axis=0)
            parts.append((test.observed - means) / np.sqrt(errors**2 + test.noises.mean(axis=0).diagonal()))
        return np.hstack(parts)

    def score_by_field(self, cube: Array) -> dict[str, Array]:
        """Return the implausibility under each field alone. Several together rule out more than all do singly."""
        if len(self.targets) == 1:
            return dict.fromkeys(self.targets, self.score(cube))
        scores, stages = {name: np.zeros(len(cube)) for name in self.targets}, self.stage_of(cube)
        for stage in np.unique(stages):
            model, rows = self.tests[stage].model, stages == stage
            means, sds = model.moments(cube[rows])
            for name, (observed, loadings, noise) in self._alone[stage].items():
                misfit = fit_of(
                    observed - means @ loadings, loadings.T @ model.covariances(sds) @ loadings, noise
                ).misfit
                limit = chdtri(len(observed), 2 * ndtr(-self.newest.cutoff))
                scores[name][rows] = self.newest.cutoff * np.sqrt(misfit / limit)
        return scores

    @cached_property
    def _alone(self) -> list[dict[str, tuple[Array, Array, Array]]]:
        """The observations, loadings and noise of each field in each test, projected onto its own few patterns."""
        stages: list[dict[str, tuple[Array, Array, Array]]] = [{} for _ in self.tests]
        for name, field in self.targets.items():
            errors = Errors(field)
            for stage, test in zip(stages, self.tests, strict=True):
                if patterns := test.model.patterns.get(name):
                    loadings = errors.whiten(field.sampled(patterns.loadings).T)
                    directions, sizes, _ = np.linalg.svd(loadings * test.model.scores.std(axis=0), full_matrices=False)
                    directions = directions[:, : max(np.sum(sizes**2 > FAINT), 1)]
                    weights, centre = errors.weights_of(directions), field.sampled(patterns.centre.reshape(1, -1))[0]
                    # However its cells correlate, the leftover's sd in a weighted sum is at most this.
                    leftover = field.sampled(np.sqrt(patterns.leftover)[None])[0] @ np.abs(weights)
                    noise = np.diag(1 + leftover**2)[None]
                    stage[name] = (field.values - centre) @ weights, loadings.T @ directions, noise
        return stages
