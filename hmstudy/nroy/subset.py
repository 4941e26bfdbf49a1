"""Subset simulation (Au and Beck 2001) for NROY spaces too small for rejection.

A population is led down through levels of implausibility, each holding a known share of the last. Islands do this
independently, a shard each, and their spread gives an interval that needs no assumption about the chains' mixing.
Where emulators are so dear that there are fewer islands, the spread is that of families within each.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtrit

from hmstudy.nroy.screen import Screen
from hmstudy.nroy.volume import TAIL, Volume
from hmstudy.problem import Array
from hmstudy.problem.particles import Particles
from hmstudy.progress import counted
from hmstudy.seeds import Seed
from hmstudy.workers import Workers

ISLANDS = 8
POPULATION, FEWEST_MOVED = 800, 300
MOST_WORK = 4e9
"""Islands are halved until they take no more than about this many correlations of a point with a run."""
KEPT_SHARE = 0.25
LEAST_SIZE = 1e-40
MOST_MOVES = 1000
"""About how many moves are proposed for each point on the way to a very small space."""
LAST_LEVEL_EFFORT = 4
TRAIL_LEVELS = 16


@dataclass(frozen=True, eq=False)
class Island:
    """The result of one independent run of subset simulation."""

    reached: bool
    sizes: Array
    """Each of `ISLANDS` families' estimates of the size of NROY space if it was reached, or else of the last level."""
    points: Array
    """Uniform points of NROY space if it was reached, and otherwise the one least implausible point."""
    screened: int

    @property
    def size(self) -> float:
        return float(self.sizes.mean())


def _is_below(screen: Screen, level: float, cube: Array) -> Array:
    return screen.keeps(screen.space.snap(cube), level)


def _stalled(levels: list[tuple[float, float]], cutoff: float) -> bool:
    """Return whether the population has closed in on a least implausibility that is far above the cut-off."""
    spreads = [level - best for level, best in levels[-4:]]
    return len(spreads) == 4 and spreads[-1] <= spreads[0] and spreads[-1] < 0.01 * (levels[-1][1] - cutoff)


def _island(screen: Screen, population: int, seed: Seed, trail: list[Array] | None = None) -> Island:
    """Descend to the cut-off. Given a `trail`, add each level's points to it, and stop after `TRAIL_LEVELS`."""
    rng, space = seed.rng(), screen.space
    starts = rng.uniform(-1, 1, (population, space.dimension)) if space.is_box else space.uniform(population, rng)
    particles, size, families = Particles(starts, rng), 1.0, np.arange(population) % ISLANDS
    levels: list[tuple[float, float]] = []
    while True:
        scores = screen.score(space.snap(particles.points))
        ordered = np.sort(scores)
        level = ordered[int(KEPT_SHARE * population)]
        if level == ordered[0]:  # a plateau holds the lowest share: step to its edge instead
            level = ordered[min(np.searchsorted(ordered, level, "right"), population - 1)]
        level = max(level, screen.cutoff)
        below = scores < level
        levels.append((level, ordered[0]))
        if trail is not None:
            trail.append(space.snap(particles.points[scores <= level]))
        if not below.any() or size < LEAST_SIZE or _stalled(levels, screen.cutoff) or len(trail or ()) == TRAIL_LEVELS:
            return Island(
                False, np.full(ISLANDS, size), space.snap(particles.points[[np.argmin(scores)]]), particles.proposals
            )
        size *= below.mean()
        last = level == screen.cutoff
        shares = np.bincount(families[below], minlength=ISLANDS) / below.sum()
        families = families[particles.resample(below, population)]
        particles.mix(partial(_is_below, screen, level), LAST_LEVEL_EFFORT if last else 1)
        if last:
            return Island(
                True, size * ISLANDS * shares, space.snap(np.unique(particles.points, axis=0)), particles.proposals
            )


def towards_least_implausible(screen: Screen, count: int, seed: Seed) -> Array:
    """Return `count` points, shared evenly among ever smaller regions of ever lower implausibility."""
    trail: list[Array] = []
    _island(screen, max(POPULATION, count), seed, trail)
    points = np.vstack([level[: -(-count // len(trail))] for level in map(seed.rng().permutation, trail)])
    return points[-count:]


def subset_simulation(screen: Screen, wanted: int, seed: Seed, workers: Workers) -> tuple[Volume, Array]:
    """Return the volume and up to `wanted` points or, for an empty space, 0 and the least implausible point found."""
    population = max(POPULATION, wanted // 3)
    seeds = [seed.child("island", number) for number in range(ISLANDS)]
    search, count = partial(_island, screen, population), ISLANDS
    # Cheap islands all start at once. Otherwise the first shows how many can be afforded.
    may_be_dear = screen.cost * population * MOST_MOVES * ISLANDS > MOST_WORK
    islands = list(workers.map(search, seeds[:1])) if may_be_dear else []
    while islands and count > 1 and count * islands[0].screened * screen.cost > MOST_WORK:
        count //= 2
    islands += counted(
        "searches for a tiny space", workers.map(search, seeds[len(islands) : count]), count - len(islands)
    )
    screened = sum(island.screened for island in islands)
    reached = [island for island in islands if island.reached]
    if not reached:
        best = np.vstack([island.points for island in islands])
        most = 3 * max(island.size for island in islands) / population
        return Volume(0.0, 0.0, most, "subset simulation", screened), best[[np.argmin(screen.score(best))]]
    sizes = np.reshape([island.sizes * island.reached for island in islands], (ISLANDS, -1)).mean(axis=1)
    factor = np.exp(stdtrit(ISLANDS - 1, 1 - TAIL) * sizes.std(ddof=1) / np.sqrt(ISLANDS) / sizes.mean())
    value = float(sizes.mean())
    volume = Volume(value, float(value / factor), min(float(value * factor), 1.0), "subset simulation", screened)
    # An island that lost a part of the space has a smaller estimate, so weighting by it restores the balance.
    weights = np.concatenate([np.full(len(island.points), island.size / len(island.points)) for island in reached])
    pool = np.vstack([island.points for island in reached])
    points = pool[seed.rng().choice(len(pool), min(wanted, len(pool)), replace=False, p=weights / weights.sum())]
    if len(islands) < ISLANDS and len(points) < wanted:
        points = np.vstack([points, moved_from(screen, points, wanted - len(points), seed.child("more"))])
    return volume, points


def moved_from(screen: Screen, sample: Array, count: int, seed: Seed) -> Array:
    """Return up to `count` other uniform points of NROY space, by moving a uniform sample that a search has found."""
    rng = seed.rng()
    particles = Particles(sample, rng)
    particles.resample(np.ones(len(sample)), max(count + count // 50, min(len(sample), FEWEST_MOVED)))
    particles.mix(partial(_is_below, screen, screen.cutoff), 1 if count <= 2 * len(sample) else LAST_LEVEL_EFFORT)
    return screen.space.snap(rng.permutation(np.unique(particles.points, axis=0))[:count])
