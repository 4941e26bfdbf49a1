"""Subset simulation (Au and Beck 2001) for NROY spaces too small for rejection.

A population is led down through levels of implausibility, each holding a known share of the last. Islands do this
independently, a shard each, and their spread gives an interval that needs no assumption about the chains' mixing.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtrit

from hmstudy.nroy.screen import Screen
from hmstudy.nroy.volume import TAIL, Volume
from hmstudy.problem import Array
from hmstudy.seeds import Seed
from hmstudy.workers import Workers

ISLANDS = 8
POPULATION = 800
KEPT_SHARE = 0.25
LEAST_SIZE = 1e-40
MOST_STEPS = 60
LAST_LEVEL_EFFORT = 4
JUMP_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Island:
    reached: bool
    size: float
    """Of NROY space if it was reached, otherwise of the last level."""
    points: Array
    """Uniform over NROY space if it was reached, otherwise the one least implausible point."""
    screened: int


class _Chains:
    """Metropolis moves that keep a population uniform below a level."""

    def __init__(self, screen: Screen, rng: np.random.Generator) -> None:
        self.screen, self.rng, self.screened = screen, rng, 0
        self.stride = 1 / np.sqrt(screen.space.dimension)

    def _proposals(self, points: Array, guides: Array) -> Array:
        """Differential evolution: differences of other points have the region's own shape, however thin it is."""
        rng, count = self.rng, len(points)
        differences = guides[rng.integers(len(guides), size=count)] - guides[rng.integers(len(guides), size=count)]
        # A whole difference carries a point between separate parts; short ones serve curved and narrow places.
        strides = np.where(rng.random(count) < JUMP_SHARE, 1.0, self.stride * np.exp(rng.normal(0, 0.7, count)))
        # Moving only some inputs frees those that the targets hardly constrain.
        moving = rng.random(points.shape) < np.where(strides == 1, 1, rng.choice([0.3, 1.0], count))[:, None]
        jitter = 1 + 0.02 * rng.standard_normal(points.shape) * (strides != 1)[:, None]
        # Wrapping round keeps the proposal symmetric, and wastes none on the cube's faces.
        return (points + strides[:, None] * differences * moving * jitter + 1) % 2 - 1

    def mix(self, points: Array, level: float, effort: int = 1) -> Array:
        """Step until the points have moved a few times each. Each half is guided by the other, as it stands."""
        halves, moves = np.array_split(points, 2), 0.0
        for _ in range(MOST_STEPS * effort):
            for moved, guides in (halves, halves[::-1]):
                proposals = self._proposals(moved, guides)
                accepted = self.screen.keeps(self.screen.space.snap(proposals), level)
                moved[accepted] = proposals[accepted]
                self.screened += len(moved)
                self.stride = min(self.stride * np.exp(accepted.mean() - 0.3), 0.7)
                moves += accepted.mean() / 2
            if moves >= effort * (3 + points.shape[1] / 4):
                break
        return np.vstack(halves)


def _stalled(levels: list[tuple[float, float]], cutoff: float) -> bool:
    """The population has closed in on a least implausibility that is still far from the cut-off."""
    spreads = [level - best for level, best in levels[-4:]]
    return len(spreads) == 4 and spreads[-1] <= spreads[0] and spreads[-1] < 0.01 * (levels[-1][1] - cutoff)


def _island(screen: Screen, population: int, seed: Seed) -> Island:
    rng, space = seed.rng(), screen.space
    chains, size = _Chains(screen, rng), 1.0
    points = rng.uniform(-1, 1, (population, space.dimension))
    levels: list[tuple[float, float]] = []
    while True:
        scores = screen.score(space.snap(points))
        ordered = np.sort(scores)
        level = ordered[int(KEPT_SHARE * population)]
        if level == ordered[0]:  # a plateau holds the lowest share: step to its edge instead
            level = ordered[min(np.searchsorted(ordered, level, "right"), population - 1)]
        level = max(level, screen.cutoff)
        below = np.flatnonzero(scores < level)
        levels.append((level, ordered[0]))
        if not len(below) or size < LEAST_SIZE or _stalled(levels, screen.cutoff):
            return Island(False, size, space.snap(points[[np.argmin(scores)]]), chains.screened)
        size *= len(below) / population
        last = level == screen.cutoff
        # Copies stay in one half. A point guided by its own copy would be drawn inwards, and the size overstated.
        parents = rng.permutation(below)[np.arange(population) * len(below) // population]
        points = chains.mix(points[parents], level, LAST_LEVEL_EFFORT if last else 1)
        if last:
            return Island(True, size, space.snap(np.unique(points, axis=0)), chains.screened)


def subset_simulation(screen: Screen, wanted: int, seed: Seed, workers: Workers) -> tuple[Volume, Array]:
    """The volume and `wanted` points; for an empty space, a volume of 0 and the least implausible point found."""
    population = max(POPULATION, wanted // 3)
    seeds = [seed.child("island", number) for number in range(ISLANDS)]
    islands = list(workers.map(partial(_island, screen, population), seeds))
    screened = sum(island.screened for island in islands)
    reached = [island for island in islands if island.reached]
    if not reached:
        best = np.vstack([island.points for island in islands])
        most = 3 * max(island.size for island in islands) / population
        return Volume(0.0, 0.0, most, "subset simulation", screened), best[[np.argmin(screen.score(best))]]
    sizes = np.array([island.size * island.reached for island in islands])
    factor = np.exp(stdtrit(ISLANDS - 1, 1 - TAIL) * sizes.std(ddof=1) / np.sqrt(ISLANDS) / sizes.mean())
    value = float(sizes.mean())
    volume = Volume(value, float(value / factor), min(float(value * factor), 1.0), "subset simulation", screened)
    # An island that lost a part of the space has a smaller estimate, so weighting by it restores the balance.
    weights = np.concatenate([np.full(len(island.points), island.size / len(island.points)) for island in reached])
    pool = np.vstack([island.points for island in reached])
    return volume, pool[seed.rng().choice(len(pool), min(wanted, len(pool)), replace=False, p=weights / weights.sum())]
