"""Rejection sampling of uniform points of NROY space, in shards that each draw their own candidates."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from hmstudy.nroy.screen import Screen
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Array
from hmstudy.progress import counted
from hmstudy.seeds import Seed
from hmstudy.workers import Workers, blocks

FIRST_ROUND = 10_000
SHARD = 2**18
FIXED_SHARD = 2**22
# Below this size, subset simulation is quicker. The pilot is long enough to tell.
LEAST_SIZE = 1e-4
PILOT = 300_000


def _candidates(screen: Screen, seed: Seed, number: int, size: int) -> Iterator[tuple[int, Array]]:
    rng = seed.child("shard", number).rng()
    return ((block.start, screen.space.uniform(block.stop - block.start, rng)) for block in blocks(size, screen.block))


def _survivors(screen: Screen, seed: Seed, enough: int, shard: tuple[int, int]) -> tuple[Array, Array]:
    """Return the positions in a shard of the candidates that the screen keeps, and those candidates."""
    places, points = [], []
    for start, cube in _candidates(screen, seed, *shard):
        rows = np.flatnonzero(screen.keeps(cube))
        places.append(start + rows)
        points.append(cube[rows])
        if (enough := enough - len(rows)) <= 0:
            break
    return np.concatenate(places), np.concatenate(points)


def reject(screen: Screen, wanted: int, seed: Seed, workers: Workers) -> tuple[Volume | None, Array]:
    """Screen uniform points until `wanted` survive, and return the volume and the survivors.

    If that would take too long, return None for the volume, and the points found so far.
    """
    found, screened, numbers = np.empty((0, screen.space.dimension)), 0, count()
    pilot, least_size = PILOT / screen.space.draw_cost, LEAST_SIZE * screen.space.draw_cost
    while screened < pilot or len(found) >= least_size * screened:
        missing = wanted - len(found)
        needed = (missing + 2 * np.sqrt(missing)) * screened / (len(found) + 1)
        size = int(max(min(needed, 8 * screened if len(found) >= 10 else pilot), min(FIRST_ROUND, 4 * wanted + 500)))
        pieces = -(-size // SHARD)
        shards = [(next(numbers), -(-size // pieces)) for _ in range(pieces)]
        results = workers.map(partial(_survivors, screen, seed, missing), shards)
        for (_, shard_size), (places, points) in zip(shards, results, strict=True):
            if len(points) >= (missing := wanted - len(found)):
                volume = Volume.at_last_survivor(max(wanted, 2), screened + int(places[missing - 1]) + 1 + (wanted < 2))
                return volume, np.vstack([found, points[:missing]])
            found, screened = np.vstack([found, points]), screened + shard_size
    return None, found


def _count(screen: Screen, seed: Seed, shard: tuple[int, int]) -> int:
    return sum(int(screen.keeps(cube).sum()) for _, cube in _candidates(screen, seed, *shard))


def count_survivors(screen: Screen, points: int, seed: Seed, workers: Workers) -> Volume:
    """Return the volume estimated by screening a fixed number of uniform points."""
    shards = ((number, block.stop - block.start) for number, block in enumerate(blocks(points, FIXED_SHARD)))
    counts = workers.map(partial(_count, screen, seed), shards)
    return Volume.of_fixed_sample(sum(counted("screening shards", counts, -(-points // FIXED_SHARD))), points)
