"""The search for one more ridge for an emulator, from where its present fit is steepest, most bent or most wrong.

Arrays of points have a column for each point.
"""

from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement, pairwise

import numpy as np

from hmstudy.emulators.adaptive.borders import STEEPNESS, Borders, relevant_axes, with_room
from hmstudy.emulators.gp.basis import Basis, Term
from hmstudy.emulators.gp.forward import Forward
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.ridges import Ridges, ridge
from hmstudy.problem import Array

FEWEST_ON_A_SIDE = 5
PROBES, BEST_PROBES, PROBE_STEP = 120, 12, 0.15
GENTLE, GENTLE_DEGREE = 0.6, 5


@dataclass(frozen=True, eq=False)
class Proposal:
    evidence: float
    """The likelihood-ratio statistic for the new ridge, less what its parameters would gain by chance."""
    ridges: Ridges
    basis: Basis


class _Search:
    def __init__(self, posterior: Posterior, ridges: Ridges) -> None:
        self.posterior, self.new_axis = posterior, len(posterior.training.points)
        self.points = posterior.training.points[: self.new_axis - len(ridges)]
        self.axes = relevant_axes(posterior, ridges, len(self.points))
        self.ridges = with_room(ridges, self.axes)
        self.terms = self.ridges.basis(self.points)
        self.unit = dict(zip(self.ridges.basis.terms, np.eye(len(self.terms)), strict=True))
        self.linear = np.array([self.unit[(axis,)] for axis in self.axes])
        self.probes = self.points[:, :: -(-self.points.shape[1] // PROBES)]
        self.gradients, self.hessians = self._differences(ridges)

    def _differences(self, ridges: Ridges) -> tuple[Array, Array]:
        """Return first and second differences of the present mean at the probes, along the relevant axes."""
        steps = PROBE_STEP * np.eye(len(self.points))[self.axes]
        pairs = steps[:, None] + steps
        shifts = np.vstack([np.zeros(len(self.points)), steps, *pairs])
        moved = (self.probes[:, :, None] * (1 - PROBE_STEP) + (shifts - steps.mean(axis=0)).T[:, None]).reshape(
            len(self.points), -1
        )
        values = self.posterior.mean(ridges.extend(moved)).reshape(self.probes.shape[1], -1)
        gradients = values[:, 1 : len(steps) + 1] - values[:, :1]
        second = values[:, len(steps) + 1 :].reshape(-1, len(steps), len(steps)) - values[:, :1, None]
        return gradients, second - gradients[:, None] - gradients[:, :, None]

    def _planes_through_probes(self, normals: Array, strengths: Array) -> Array:
        best = np.argsort(-strengths)[:BEST_PROBES]
        normals = normals[best] / (np.linalg.norm(normals[best], axis=1, keepdims=True) + 1e-300)
        return normals @ self.linear - np.outer((normals * self.probes[self.axes].T[best]).sum(axis=1), self.unit[()])

    def _across(self, shapes: list[Array]) -> Array:
        offsets = -np.quantile(shapes @ self.terms, np.linspace(0.08, 0.92, 6), axis=1)
        return np.tile(shapes, (len(offsets), 1)) + np.outer(offsets.ravel(), self.unit[()])

    def _starts(self, step: bool) -> list[Array]:
        """Return three kinds of starting weights for a new border.

        The borders lie across an input or a diagonal, across a product of inputs, or where the fit is steepest (for a
        step) or most sharply bent (for a kink).
        """
        diagonals = [(a + sign * b) / np.sqrt(2) for a, b in combinations(self.linear, 2) for sign in (1, -1)]
        products = [self.unit[pair] for pair in combinations_with_replacement(self.axes, 2)]
        regular = [self._across([*self.linear, *diagonals]), self._across(products)]
        if step:
            excess = self.gradients - np.median(self.gradients, axis=0)
            return [*regular, self._planes_through_probes(excess, (excess**2).sum(axis=1))]
        bends, directions = np.linalg.eigh(self.hessians - np.median(self.hessians, axis=0))
        normals = directions[np.arange(len(bends)), :, np.abs(bends).argmax(axis=1)]
        return [*regular, self._planes_through_probes(normals, np.abs(bends).max(axis=1))]

    def _propose(self, starts: Array, step: bool, new_terms: list[Term], stages: tuple[float, ...]) -> Proposal:
        posterior = self.posterior
        basis = Basis(tuple(dict.fromkeys([*posterior.basis.terms, *new_terms])))
        trials = [self.ridges.plus(start, step) for start in starts]
        borders = Borders(posterior, basis, trials[0], self.points, first_movable=len(self.ridges))
        fits = [borders.grow(borders.fit(trial.weights, stages[0]), stages[0]) for trial in trials]
        for steepness in stages[1:]:  # the better half goes on to each sharper stage
            fits = [borders.grow(fit, steepness) for fit in sorted(fits, key=borders.cost)[: (len(fits) + 1) // 2]]
        fit = min(fits, key=borders.cost)
        added = len(basis) - len(posterior.basis) + 3 * np.count_nonzero(fit.weights[-1])
        evidence = (posterior.freedom - added) * np.log(posterior.residual @ posterior.residual / fit.squares) - added
        lopsided = np.bincount(fit.weights[-1] @ self.terms > 0, minlength=2).min() < FEWEST_ON_A_SIDE
        usable = added < posterior.freedom / 2 and not (lopsided and stages[0] > GENTLE)
        return Proposal(float(evidence) * usable, replace(trials[0], weights=fit.weights).compact(), basis)

    def abrupt(self, step: bool) -> Proposal:
        """Propose a sharp step or, if `step` is false, a kink."""
        kinds = self._starts(step)
        starts = np.vstack(kinds) * (STEEPNESS[0] if step else 1)
        values = ridge(starts @ self.terms, step)
        gains = Forward(self.posterior, values.T).gains()
        # Another regime may have other slopes too, and then the mean step across its border can be nothing.
        slopes = self.axes if step and self.posterior.freedom > 6 * len(self.axes) else []
        gains += sum(Forward(self.posterior, (values * self.points[axis]).T).gains() for axis in slopes) / 2
        terms = [*((axis,) for axis in self.axes), (self.new_axis,), *((axis, self.new_axis) for axis in slopes)]
        ends = np.cumsum([0, *map(len, kinds)])
        chosen = [start + np.argmax(gains[start:stop]) for start, stop in pairwise(ends)]
        return self._propose(starts[chosen], step, terms, STEEPNESS if step else STEEPNESS[-1:])

    def gentle(self) -> Proposal:
        """Propose a very wide step along the output's main direction, to fit any smooth function of that direction."""
        normal = np.linalg.eigh(self.gradients.T @ self.gradients)[1][:, -1] @ self.linear
        powers = [(self.new_axis,) * power for power in range(1, GENTLE_DEGREE + 1)]
        return self._propose(GENTLE * normal[None], True, powers, (GENTLE,))


def propose_ridges(posterior: Posterior, ridges: Ridges) -> list[Proposal]:
    search = _Search(posterior, ridges)
    return [search.abrupt(step=True), search.abrupt(step=False), search.gentle()]
