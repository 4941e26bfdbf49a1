"""The places that a design has not seen at all, where no fitted form can be trusted.

They are found from the inputs alone. A fixed, smooth Gaussian process is conditioned on the runs, and a place is unseen
as far as its variance there passes that at any run which is left out. A space-filling design has no such places.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array, Input, Space
from hmstudy.problem.inputs import shown

MOST_RUNS, MOST_CANDIDATES, PROBES = 250, 2000, 1000
ALLOWANCE, LEAST_VARIANCE, MOST_EXCESS = 1.5, 1e-5, 2.0
LEAST_SHARE = 0.03
# An input is named if the runs leave out this much of its range, beyond what chance would.
NARROW, FEW_LEVELS = 0.15, 3
# Runs are lonely if their variance is this many times that of all the rest.
LONELY = 8.0
# Whole numbers in so short a range may be codes for unrelated choices.
MOST_LEVELS = 10
# A gap takes this share of an input's range, and is wholly unseen from this share of the way in.
LEAST_GAP, FULL_DEPTH, CHANCE = 0.4, 0.15, 0.002


@dataclass(frozen=True, eq=False)
class BlindSpots:
    points: Array
    """The runs, or a well-spread choice of them, with a column for each."""

    gaps: Array
    """Stretches of one input that no run lies in. Each row holds the axis, the start and the end."""

    @classmethod
    def of(cls, points: Array, space: Space) -> "BlindSpots":
        gaps = [(axis, *gap) for axis, each in enumerate(space.free.values()) for gap in _gaps(each, points[axis])]
        if points.shape[1] > MOST_RUNS:
            points = points[:, :: -(-points.shape[1] // MOST_CANDIDATES)]
            correlations = _kernel(len(points)).matrix(points, points) + 1e-9 * np.eye(points.shape[1])
            points = points[:, lapack.dpstrf(correlations.T, lower=True, overwrite_a=True)[1][:MOST_RUNS] - 1]
        return cls(np.ascontiguousarray(points), np.reshape(gaps, (-1, 3)))

    @cached_property
    def posterior(self) -> Posterior:
        ones = np.ones(self.points.shape[1])
        posterior = Posterior(Training(self.points, 0 * ones, ones, 0 * ones, ones), Basis(), _kernel(len(self.points)))
        posterior.scale = 1.0
        return posterior

    @cached_property
    def _usual(self) -> float:
        """The variance past which a place is unseen. A few runs far from all the rest do not raise it."""
        ordered = np.sort(1 / self.posterior.precision_diagonal())[::-1]
        few = ordered[: len(ordered) // 10 + 1]
        lonely = max(np.flatnonzero(few[:-1] > LONELY * few[1:]) + 1, default=0)
        return max(ALLOWANCE * float(np.quantile(ordered[lonely:], 0.99)), LEAST_VARIANCE)

    def excess(self, cube: Array) -> Array:
        """Return how unseen each row of `cube` is, from 0 to `MOST_EXCESS`."""
        excess = self.posterior.moments(cube.T)[1] / self._usual - 1
        for axis, start, end in self.gaps:
            depth = np.minimum(cube[:, int(axis)] - start, end - cube[:, int(axis)]) / (end - start)
            np.maximum(excess, MOST_EXCESS * (np.maximum(depth, 0) / FULL_DEPTH) ** 2, out=excess)
        return np.clip(excess, 0, MOST_EXCESS)

    def share(self, space: Space, region: Array | None = None) -> float:
        """Return the share of the space that is unseen, or 0 if that is no more than any design leaves.

        If `region` holds uniform points of a part of the space, the share is of that part.
        """
        probes = space.uniform(PROBES, np.random.default_rng(0)) if region is None else region
        share = float(np.mean(self.excess(probes) > 0))
        return share * (share > LEAST_SHARE + 3 / self.points.shape[1] or len(self.gaps) > 0)

    def note(self, space: Space) -> str:
        gaps = [_gap(name, limits, row) for (name, limits), row in zip(space.free.items(), self.points, strict=True)]
        for axis, *ends in self.gaps:
            start, end = space.free[name := space.names[int(axis)]].from_cube(np.array(ends))
            gaps[int(axis)] = gaps[int(axis)] or f"no run has {name} between {shown(start)} and {shown(end)}"
        why = "; ".join([*filter(None, gaps)][:10])
        why = why or f"many combinations of {', '.join(space.names[:20])} were never tried"
        return f"The runs leave much of the input space unseen: {why}. Little is ruled out there until runs go there."


def _gap(name: str, limits: Input, coordinates: Array) -> str:
    """Say how the runs fall short of covering one input, or nothing if they cover it."""
    values, (start, end) = (
        limits.from_cube(np.unique(coordinates)),
        limits.to_cube(np.array([limits.low, limits.high], float)),
    )
    if limits.choices:
        untried = [choice for at, choice in enumerate(limits.choices) if at not in values]
        return f"{name} was never {' or '.join(untried)}" * bool(untried)
    if len(values) == 1:
        return f"{name} never varied"
    if np.ptp(np.clip(coordinates, start, end)) / (end - start) < 1 - NARROW - min(2 / len(coordinates), 0.5):
        return f"{name} only went from {values[0]:.4g} to {values[-1]:.4g}"
    return f"{name} took only {len(values)} values" * (len(values) <= FEW_LEVELS and not limits.integer)


def _gaps(limits: Input, coordinates: Array) -> list[tuple[float, float]]:
    """Return the stretches between runs that are wide, or that skip a whole number, and that chance would not leave."""
    values = np.unique(coordinates.clip(-1, 1))
    if limits.choices:  # One choice says nothing of another, however many runs there are.
        cells = np.linspace(-1, 1, len(limits.choices) + 1)
        return [(cells[at], cells[at + 1]) for at in np.setdiff1d(range(len(limits.choices)), limits.from_cube(values))]
    if len(values) == 1:  # Nor does one value of any input. Each gap reaches as far past the cube as into it.
        return [(values[0] - 4, values[0] - 1e-9), (values[0] + 1e-9, values[0] + 4)]
    step = 2 / (limits.high - limits.low + 1) if limits.integer else 0.0
    missed = (np.diff(values) - step) / 2
    unlikely = len(values) * (1 - missed) ** len(coordinates) < CHANCE
    wide = missed > (step / 4 if limits.integer and limits.high - limits.low < MOST_LEVELS else LEAST_GAP)
    return [(values[at], values[at + 1]) for at in np.flatnonzero(unlikely & wide)]


def _kernel(dimension: int) -> Kernel:
    """Return a Matern 5/2 kernel whose length is the cube's diagonal."""
    return Kernel(np.full(dimension, 4.8 * dimension), 1e-8, "matern52")


_latest: list[tuple[tuple[object, ...], BlindSpots, float]] = []


def unseen_by(points: Array, space: Space, region: Array | None) -> tuple[BlindSpots, float]:
    """Return the blind spots of some runs and their `share`. The last answer is kept, as outputs mostly share runs."""
    asked = points.tobytes(), space, None if region is None else region.tobytes()
    for before, spots, share in _latest:
        if before == asked:
            return spots, share
    share = (spots := BlindSpots.of(points, space)).share(space, region)
    _latest[:] = [(asked, spots, share)]
    return spots, share
