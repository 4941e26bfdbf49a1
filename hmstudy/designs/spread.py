"""Designs that need no emulator: over the whole domain at first, and spread over NROY space after that."""

from functools import partial

import pandas as pd

from hmstudy.designs.space_filling import farthest_first, latin_hypercube, maximin_hypercube, sobol_points
from hmstudy.nroy.domains import Domain
from hmstudy.problem import Array, Space
from hmstudy.seeds import Seed
from hmstudy.workers import Workers, one_thread

CANDIDATES_PER_RUN = 4
FEWEST_CANDIDATES = 600


def first_design(domain: Domain, kind: str, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
    """Return a design over the whole domain: `random`, `lhs` or `sobol`, or for any other kind a maximin hypercube.

    A hypercube would break constraints, so with those every kind but `random` is a well-spread choice of uniform
    points.
    """
    (cube,) = workers.map(partial(_whole_cube, domain.space, kind, count), [seed])
    return domain.nearest(cube)


def _whole_cube(space: Space, kind: str, count: int, seed: Seed) -> Array:
    if kind == "random":
        return space.uniform(count, seed.rng())
    if not space.is_box:
        candidates = space.uniform(CANDIDATES_PER_RUN * count, seed.rng())
        # Distances between ranks spread every input over its own values, as a hypercube does, however few those are.
        return candidates[farthest_first(pd.DataFrame(candidates).rank().to_numpy(), count)]
    method = {"lhs": latin_hypercube, "sobol": sobol_points}.get(kind, maximin_hypercube)
    return method(count, space.dimension, seed.rng())


def candidates_for(count: int) -> int:
    """Return how many uniform points a design of `count` is chosen from."""
    return max(CANDIDATES_PER_RUN * count, FEWEST_CANDIDATES)


@one_thread
def far_apart(space: Space, count: int, candidates: pd.DataFrame) -> pd.DataFrame:
    """Choose `count` of the candidates, each as far as can be from those before it."""
    return candidates.iloc[farthest_first(space.to_cube(candidates), count)]
