"""The implausibility of points under one emulator and one target.

An array called `cube` has a row for each point. Those called `points` and `bracket` have a column for each.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import log_ndtr, ndtri_exp

from hmstudy.emulators.gp.bounds import Bound, Ladder, tighten
from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.rule import THREE_SIGMA
from hmstudy.problem import Array, Target

# A bound settles a verdict only with this much to spare; nearer the cut-off, the plain formula decides.
MARGIN = 1e-6
FEW_POINTS, PILOT_POINTS = 200, 128
# For a point, in the bounds' unit: to judge a bracket and drop what it settles.
SETTLING_COST = 500
# Bounds are made once the plain formula would have cost about as much as making them.
WORTH_BOUNDS = 10**8
# An implausibility above any default cut-off.
CLEAR = 5.0


@jit
def _settle_linear(
    mean: Array, error: Array, least: float, most: Array, low: float, high: float, cutoff: float
) -> tuple[Array, Array]:
    """Do what `Judge._settle` does, in one pass, where the variances include the target's and no scale intervenes."""
    sure, still_open = np.empty(len(mean), np.bool_), np.empty(len(mean), np.bool_)
    inner, outer = cutoff * (1 - MARGIN) * np.sqrt(least), cutoff * (1 + MARGIN)
    for i in range(len(mean)):
        distance = max(low - mean[i], mean[i] - high, 0.0)
        sure[i] = distance + error[i] < inner
        still_open[i] = (distance - error[i] < outer * np.sqrt(most[i])) & (distance + error[i] >= inner)
    return sure, still_open


class Judge:
    """A test of points against one target, by one emulator. The emulator's bounds settle most verdicts early.

    A log-scale emulator is judged on that scale, and not by the moments that `predict` gives.
    """

    def __init__(self, target: Target, emulator: Emulator) -> None:
        self.target, self.emulator = target, emulator
        self._plans: dict[Emulator, tuple[float, int, list[Bound]]] = {}
        self._plain_work = 0
        self.latent_ends = target.ends_on(emulator.scale)
        self._finite_ends = np.clip(self.latent_ends, -1e300, 1e300).tolist()  # Compiled code assumes no infinities.

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the plans, whose bounds are large and may be with the receiver already."""
        return vars(self) | {"_plans": {}}

    def of_latent(self, mean: Array, variance: Array | float) -> Array:
        """Return the implausibility of a mean and a variance that are on the emulator's own scale."""
        return self.target.implausibility_on(self.emulator.scale, mean, variance)

    def score(self, cube: Array) -> Array:
        scores = self._emulated_score(cube)
        rows, own = self._at_runs(cube)
        scores[rows] = own
        return scores

    def passes(self, cube: Array, cutoff: float) -> Array:
        verdicts = self._emulated_passes(cube, cutoff)
        rows, own = self._at_runs(cube)
        verdicts[rows] = own < cutoff
        return verdicts

    @cached_property
    def _overruling_runs(self) -> tuple[Array, Array]:
        """The points at which a run's own output gives another verdict than the emulator, and their scores."""
        runs = self.emulator.single_runs()
        assert runs
        cube, outputs, noise = runs
        exact, emulated = self.target.implausibility(outputs, 0.0), np.full(len(cube), np.inf)
        if (near := self._emulated_passes(cube, CLEAR)).any():
            emulated[near] = self._emulated_score(cube[near])
        if_noisy = self.of_latent(self.emulator.scale.forward(outputs), noise)
        matches, misses = (
            (exact < THREE_SIGMA) & (emulated >= THREE_SIGMA),
            (if_noisy > np.maximum(emulated, THREE_SIGMA)) & (emulated < CLEAR),
        )
        return cube[matches | misses], np.where(matches, exact, if_noisy)[matches | misses]

    def _at_runs(self, cube: Array) -> tuple[Array, Array]:
        """Return the rows that are points of `_overruling_runs`, and the scores there."""
        # For a few points, seeing that none is a run is quicker than judging all the runs.
        runs = self.emulator.single_runs()
        if runs is None or (len(cube) <= FEW_POINTS and not np.isin(cube[:, 0], runs[0][:, 0]).any()):
            return np.empty(0, int), np.empty(0)
        points, scores = self._overruling_runs
        rows = np.flatnonzero(np.isin(cube[:, 0], points[:, 0])) if len(points) else np.empty(0, int)
        if not len(rows):
            return rows, scores[:0]
        distances, nearest = KDTree(points).query(cube[rows], distance_upper_bound=1e-12)
        return rows[distances < 1], scores[nearest[distances < 1]]

    def _emulated_score(self, cube: Array) -> Array:
        return self._plain(cube)

    def _plain(self, cube: Array) -> Array:
        scores = []
        for mode in self.emulator.modes:
            mean, own, noise = mode.latent(cube)
            scores.append(self.target.implausibility_on(mode.scale, mean, own + noise))
        if len(scores) == 1:
            return scores[0]
        # As far out in one normal as the chance of so large a miss in any of the modes.
        logs = log_ndtr(-np.minimum(scores, 1e100)) + np.log(self.emulator.chances(cube, self.target) + 1e-300)
        return -ndtri_exp(np.logaddexp.reduce(logs))

    def _settle(self, ladder: Ladder, bracket: Array, cutoff: float) -> tuple[Array, Array]:
        """Return masks of the points that a bracket shows to pass, and of those that it leaves undecided."""
        (mean, error), scale = bracket[:2], self.emulator.scale
        least, most = ladder.least_variance, ladder.most_variance(bracket)
        if scale.linear:
            budget = self.target.floored_variance
            return _settle_linear(mean, error, least + budget, most + budget, *self._finite_ends, float(cutoff))
        low, high = mean - error, mean + error
        nearest = np.clip(np.clip(mean, *self.latent_ends), low, high)
        possible, sure = self.of_latent(nearest, most) < cutoff * (1 + MARGIN), np.zeros(len(mean), bool)
        highest = np.maximum(self.of_latent(low[possible], least), self.of_latent(high[possible], least))
        sure[possible] = highest < cutoff * (1 - MARGIN)
        return sure, possible & ~sure

    def _plan(self, ladder: Ladder, points: Array, cutoff: float) -> list[Bound]:
        """Return the selection of bounds that is cheapest on a few of the points. All give the same verdicts."""
        pilot = np.ascontiguousarray(points[:, :: points.shape[1] // PILOT_POINTS])
        # Selection number s holds the bounds whose bits are set in s.
        brackets = ladder.unknown(pilot.shape[1])
        for bound in ladder.rungs:
            copies = brackets.shape[1] // pilot.shape[1]
            brackets = np.hstack([brackets, tighten(brackets.copy(), np.tile(bound(pilot), copies))])
        still_open = self._settle(ladder, brackets, cutoff)[1].reshape(-1, pilot.shape[1])
        shares, spent = (still_open.sum(axis=1) + 0.5) / pilot.shape[1], np.zeros(1)
        for bound in ladder.rungs:
            spent = np.append(spent, spent + shares[: len(spent)] * (bound.cost + SETTLING_COST))
        best = int(np.argmin(spent + shares * (ladder.full_cost + SETTLING_COST)))
        return [bound for bit, bound in enumerate(ladder.rungs) if best >> bit & 1]

    def _emulated_passes(self, cube: Array, cutoff: float) -> Array:
        return self.emulator.by_patch(cube, partial(self._passes, cutoff))

    def _passes(self, cutoff: float, emulator: Emulator, cube: Array) -> Array:
        self._plain_work += len(cube) * (emulator.correlated_runs + 50) ** 2
        if len(cube) <= FEW_POINTS or self._plain_work < WORTH_BOUNDS or (ladder := emulator.bounds) is None:
            return self._plain(cube) < cutoff
        points = ladder.features(cube)
        planned_cutoff, planned_points, plan = self._plans.get(emulator, (0.0, 0, []))
        if planned_cutoff != cutoff or len(cube) > 4 * planned_points:
            plan = self._plan(ladder, points, cutoff)
            self._plans[emulator] = cutoff, len(cube), plan
        verdicts, rows, bracket = np.zeros(len(cube), bool), np.arange(len(cube)), ladder.unknown(len(cube))
        for bound in plan:
            sure, still_open = self._settle(ladder, tighten(bracket, bound(points)), cutoff)
            verdicts[rows[sure]] = True
            # Until a good share is settled, carrying those points along costs less than dropping them.
            if len(left := np.flatnonzero(still_open)) < 0.9 * len(rows) or bound is plan[-1]:
                rows, points, bracket = rows[left], points.take(left, axis=1), bracket.take(left, axis=1)
        verdicts[rows] = self._plain(points[: cube.shape[1]].T) < cutoff
        if len(exempt := ladder.exempt(cube)):
            verdicts[exempt] = self._plain(cube[exempt]) < cutoff
        return verdicts


class RetrialJudge(Judge):
    """A judge for an adaptive emulator that follows another, whose verdicts it overturns only on evidence.

    A point stays out if the last emulator's error bar, widened by as much as its check found it short, excludes the
    target both around the old mean and around the new. A new bar that is merely wider lets nothing back in.
    """

    def __init__(self, target: Target, emulator: Any, last: Emulator) -> None:
        super().__init__(target, emulator)
        self.last, self._shortfall = Judge(target, last), emulator.last_shortfall

    def _standing(self, cube: Array) -> Array:
        last = self.last.emulator
        mean, own, noise = last.latent(cube)
        variance = (own + noise) * self._shortfall
        new_mean = last.scale.forward(self.emulator.mean(cube))
        return np.minimum(self.last.of_latent(mean, variance), self.last.of_latent(new_mean, variance))

    def _emulated_score(self, cube: Array) -> Array:
        return np.maximum(self._plain(cube), self._standing(cube))

    def _emulated_passes(self, cube: Array, cutoff: float) -> Array:
        verdicts = super()._emulated_passes(cube, cutoff)
        kept = np.flatnonzero(verdicts)
        disputed = kept[~self.last._emulated_passes(cube[kept], cutoff)]
        verdicts[disputed] = self._standing(cube[disputed]) < cutoff
        return verdicts
