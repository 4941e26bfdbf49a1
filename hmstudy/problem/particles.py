"""The resampling and moving steps of sequential Monte Carlo, for tiny regions and for posteriors."""

from collections.abc import Callable

import numpy as np

from hmstudy.problem.checks import Array

JUMP_SHARE = 0.15
WANTED_ACCEPTANCE = 0.3
MOST_STEPS = 60

Accept = Callable[[Array, Array], Array]
"""A function that takes the rows of some particles and a proposal for each, and returns which are accepted."""


class Particles:
    """A population of points in the cube, moved by differential evolution (ter Braak 2006)."""

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.points, self.proposals = points, 0
        self._rng, self._stride = rng, 1 / np.sqrt(points.shape[1])

    def resample(self, weights: Array, count: int) -> Array:
        """Replace the population by `count` copies drawn in proportion to the weights, and return each one's parent.

        Copies of a point stay side by side, and so in the same half for `move`. A point that was guided by its own copy
        would be drawn inwards.
        """
        order = self._rng.permutation(np.flatnonzero(weights))
        edges = weights[order].cumsum()
        parents = order[np.searchsorted(edges, edges[-1] * (self._rng.random() + np.arange(count)) / count)]
        self.points = self.points[parents]
        return parents

    def move(self, accept: Accept) -> float:
        """Make one Metropolis step of every point, each half guided by the other, and return the share that moved."""
        halves, moved = np.array_split(np.arange(len(self.points)), 2), 0.0
        for rows, guides in (halves, halves[::-1]):
            proposals = self._propose(self.points[rows], self.points[guides])
            accepted = accept(rows, proposals)
            self.points[rows[accepted]] = proposals[accepted]
            self._stride = min(self._stride * np.exp(accepted.mean() - WANTED_ACCEPTANCE), 0.7)
            moved += accepted.mean() / 2
        self.proposals += len(self.points)
        return moved

    def mix(self, inside: Callable[[Array], Array], effort: int = 1) -> None:
        """Move the points, keeping them uniform where `inside` is true, until each has moved a few times."""
        moves = 0.0
        for _ in range(MOST_STEPS * effort):
            moves += self.move(lambda _, proposals: inside(proposals))
            if moves >= effort * (3 + self.points.shape[1] / 4):
                return

    def _propose(self, points: Array, guides: Array) -> Array:
        """Propose steps along differences between guides, which follow the region's shape however thin it is."""
        rng, count = self._rng, len(points)
        differences = guides[rng.integers(len(guides), size=count)] - guides[rng.integers(len(guides), size=count)]
        # A whole difference carries a point between separate parts; short ones serve curved and narrow places.
        strides = np.where(rng.random(count) < JUMP_SHARE, 1.0, self._stride * np.exp(rng.normal(0, 0.7, count)))
        # Moving only some inputs frees those that the targets hardly constrain.
        moving = rng.random(points.shape) < np.where(strides == 1, 1, rng.choice([0.3, 1.0], count))[:, None]
        jitter = 1 + 0.02 * rng.standard_normal(points.shape) * (strides != 1)[:, None]
        # Wrapping round keeps the proposal symmetric, and wastes none on the cube's faces.
        return (points + strides[:, None] * differences * moving * jitter + 1) % 2 - 1
