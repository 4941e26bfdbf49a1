"""The part of the cube that the inputs may take: its test, and uniform draws from it however small it is."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array
from hmstudy.problem.constraints import Constraint, Values
from hmstudy.problem.inputs import Input
from hmstudy.problem.particles import Particles

PROBES, POOL, FEWEST_MOVED = 2000, 20_000, 500
KEPT_SHARE, LEAST_SHARE = 0.25, 1e-40
# In a smaller share of the box, moving a pool of points is quicker than rejection.
REJECTION_ABOVE = 0.01
MOST_CANDIDATES = 2**17
# How far, in the cube, the rounding of saved numbers may take a point from a sum or a fixed value.
ROUNDING = 5e-3


class Feasible:
    """The points that are within the `inputs`' ranges and meet the constraints, in a cube whose `axes` may be wider.

    An axis is settled by the others if its input is fixed, or if it is the one that makes up a sum.
    """

    def __init__(self, inputs: Mapping[str, Input], axes: Mapping[str, Input], texts: Sequence[str]) -> None:
        self._inputs, self._axes, self._place = inputs, axes, {name: at for at, name in enumerate(axes)}
        ends = {
            name: axis.to_cube(np.array([limits.low - limits.integer / 2, limits.high + limits.integer / 2], float))
            for name, axis in axes.items()
            if (limits := inputs[name]).low < limits.high
        }
        self._fixed = {name: axes[name].to_cube(np.full(1, float(inputs[name].low))) for name in axes.keys() - ends}
        self.low, self.high = np.transpose([ends.get(name, (-1, 1)) for name in axes]).astype(float)
        typical = self.values(self._in_box(PROBES, np.random.default_rng(0)), list(inputs))
        known = {name: limits if name in self._fixed else axes.get(name, limits) for name, limits in inputs.items()}
        known |= {name: axes[name] for name in self._fixed if inputs[name].choices}
        constraints = [Constraint.parse(text, known, typical) for text in texts]
        self._conditions = [each for each in constraints if not each.is_sum]
        self._sums = _solved([each for each in constraints if each.is_sum], inputs, typical)
        self._texts, self._mentioned = texts, {name for each in self._conditions for name in each.names}
        self.tied = {name for each in constraints if each.is_sum for name in each.names}
        """The inputs that cannot change unless another does."""
        self.settled = [self._place[name] for name in (*self._fixed, *self._sums)]

    def values(self, cube: Array, names: Sequence[str] | set[str]) -> Values:
        """Return some inputs' values at the points, as floats."""
        return {
            name: self._axes[name].from_cube(cube[:, self._place[name]]).astype(float, copy=False)
            if name in self._axes and name not in self._fixed
            else np.full(len(cube), float(self._inputs[name].low))
            for name in names
        }

    def settle(self, cube: Array) -> Array:
        """Return the points with each settled axis at the value that the others leave it."""
        cube = cube.copy(order="F") if self.settled else cube
        for name, coordinate in self._fixed.items():
            cube[:, self._place[name]] = coordinate
        for name, (constant, weights) in self._sums.items():
            others = self.values(cube, list(weights))
            total = sum((weight * others[other] for other, weight in weights.items()), np.full(len(cube), constant))
            cube[:, self._place[name]] = self._axes[name].to_cube(total)
        return cube

    def violation(self, cube: Array) -> Array:
        """Return how far each point is from being feasible, which is at most 0 if it is. Axes are not settled first."""
        worst = np.maximum(self.low - cube, cube - self.high).max(axis=1) - 2e-6
        values = self.values(cube, self._mentioned)
        with np.errstate(all="ignore"):
            for condition in self._conditions:
                worst = np.maximum(worst, condition.margin(values))
        return np.nan_to_num(worst, nan=np.inf, posinf=np.inf)

    def allows(self, cube: Array) -> Array:
        allowed = self.violation(cube) <= 0
        if self.settled:
            allowed &= np.abs(self.settle(cube) - cube)[:, self.settled].max(axis=1) <= ROUNDING
        return allowed

    def _in_box(self, count: int, rng: np.random.Generator) -> Array:
        return (self.low[:, None] + (self.high - self.low)[:, None] * rng.random((len(self.low), count))).T

    def _is_below(self, level: float, cube: Array) -> Array:
        return self.violation(self.settle(cube)) <= level

    def _descend(self, population: int) -> tuple[float, Array]:
        """Lead points through ever smaller violations, and return the feasible share of the box and uniform points."""
        rng, share = np.random.default_rng(0), 1.0
        particles = Particles(self._in_box(population, rng), rng)
        while share > LEAST_SHARE:
            scores = self.violation(self.settle(particles.points))
            lower = scores[scores < scores.max()]  # So that a plateau is left behind too.
            level = max(min(np.quantile(scores, KEPT_SHARE, method="lower"), lower.max(initial=-np.inf)), 0)
            if not (below := scores <= level).any() or 0 < level - scores.min() < 1e-4 * level:
                break
            share *= below.mean()
            if level == 0 and share > REJECTION_ABOVE:
                return share, particles.points[below]
            particles.resample(below, population)
            particles.mix(partial(self._is_below, level), 2 if level else 6)
            if level == 0:
                return share, particles.points
        together = " together" * (len(self._texts) > 1)
        raise InputError(
            "no inputs within their ranges were found that meet "
            f"{' and '.join(map(repr, self._texts[:10]))}{together}. "
            "For inputs that must add up exactly, write an equation, such as a + b == 1"
        )

    @cached_property
    def share(self) -> float:
        """The rough share of the ranges' box that is feasible. Raises InputError if none of it is."""
        return self._descend(PROBES)[0]

    @cached_property
    def _pool(self) -> Array:
        return self._descend(POOL)[1]

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        if self.share <= REJECTION_ABOVE:
            starts = np.resize(rng.permutation(len(self._pool)), max(count, FEWEST_MOVED))
            particles = Particles(self._pool[starts], rng)
            particles.mix(partial(self._is_below, 0), 2)
            return self.settle(particles.points[:count])
        found, missing = [np.empty((0, len(self.low)))], count
        while missing > 0:
            cube = self.settle(self._in_box(min(int(1.1 * missing / self.share) + 50, MOST_CANDIDATES), rng))
            found.append(cube[self.violation(cube) <= 0][:missing])
            missing -= len(found[-1])
        return np.vstack(found)


def _solved(
    sums: Sequence[Constraint], inputs: Mapping[str, Input], typical: Values
) -> dict[str, tuple[float, dict[str, float]]]:
    """Solve each equation for one of its inputs, as a constant and a weight for each of the other inputs.

    That is the input with the most room, so that the fewest draws are lost to its range.
    """
    names, pivots = list(inputs), {}
    rows = np.reshape([_coefficients(each, names, typical) for each in sums], (len(sums), len(names) + 1))
    widths = np.array([each.high - each.low for each in inputs.values()], float)
    can_settle = np.array([each.scale == "linear" and not each.integer for each in inputs.values()])
    for at, (constraint, size) in enumerate(zip(sums, np.abs(rows[:, :-1]) @ widths, strict=True)):
        reach = np.abs(rows[at, :-1]) * widths
        if reach.max() <= 1e-9 * size:  # The earlier equations imply it, or contradict it.
            if abs(rows[at] @ [*(each.low for each in inputs.values()), 1]) > 1e-9 * size:
                raise InputError(f"constraint {constraint.text!r} cannot be met together with the other equations")
            continue
        if (reach * can_settle).max() <= 1e-9 * size:
            raise InputError(f"constraint {constraint.text!r}: an equation needs a continuous input on a linear scale")
        pivots[at] = pivot = len(names) - 1 - int(np.argmax((reach * can_settle)[::-1]))
        rows[at] /= rows[at, pivot]
        rows -= np.outer(rows[:, pivot] * (np.arange(len(rows)) != at), rows[at])
    return {
        names[pivot]: (-rows[at, -1], {names[k]: -rows[at, k] for k in np.flatnonzero(rows[at, :-1]) if k != pivot})
        for at, pivot in pivots.items()
    }


def _coefficients(equation: Constraint, names: list[str], typical: Values) -> Array:
    """Return the weight of each input in an equation, and then its constant. Raises InputError if it is not linear."""
    steps = np.array([np.abs(typical[name]).max() or 1.0 for name in names])
    with np.errstate(all="ignore"):
        *ahead, constant = equation.margin(
            dict(zip(names, np.eye(len(names), len(names) + 1) * steps[:, None], strict=True))
        )
        weights = (np.array(ahead) - constant) / steps
        errors = equation.margin(typical) - constant - weights @ [typical[name] for name in names]
    if not np.abs(errors).max() <= 1e-9 * (np.abs(weights) @ steps):
        raise InputError(
            f"constraint {equation.text!r}: an equation must be a weighted sum, such as a + 2 * b == 1. "
            "Otherwise, work one input out from the others inside the simulator"
        )
    return np.append(weights, constant)
