"""Sampling of a likelihood over the cube, by raising it to ever higher powers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from hmstudy.problem.checks import Array
from hmstudy.problem.particles import Particles

MAX_STAGES = 60
# Each stage keeps this share of the effective sample size.
KEPT_BY_STAGE = 0.3

OfPoints = Callable[[Array], Array]


def tempered(
    log_likelihood: OfPoints,
    starts: Array,
    count: int,
    moves: int,
    rng: np.random.Generator,
    allows: OfPoints | None = None,
    power: float = 1.0,
) -> tuple[Array, Array, Array]:
    """Return `count` draws from the likelihood to some `power`, their log likelihoods, and the start each came from.

    The prior is uniform where `allows` is true, and `starts` is a sample of it. At each stage the points are resampled
    and make `moves` Metropolis steps.
    """
    particles, logs, ancestors, remaining = (
        Particles(starts, rng),
        log_likelihood(starts),
        np.arange(len(starts)),
        power,
    )

    def accept(reached: float, rows: Array, to: Array) -> Array:
        new_logs = log_likelihood(to)
        accepted = -rng.exponential(size=len(rows)) < reached * (new_logs - logs[rows])
        if allows and accepted.any():
            accepted[accepted] = allows(to[accepted])
        logs[rows[accepted]] = new_logs[accepted]
        return accepted

    for stage in range(1, MAX_STAGES + 1):
        step = remaining if stage == MAX_STAGES else _next_step(logs, remaining)
        remaining -= step
        parents = particles.resample(softmax(step * logs), count)
        logs, ancestors = logs[parents], ancestors[parents]
        for _ in range(moves):
            particles.move(partial(accept, power - remaining))
        if remaining <= 0:
            break
    return particles.points, logs, ancestors


def _next_step(logs: Array, remaining: float) -> float:
    def spare(log_step: float) -> float:
        return 1 / np.sum(softmax(math.exp(log_step) * logs) ** 2) - KEPT_BY_STAGE * len(logs)

    if spare(math.log(remaining)) >= 0:
        return remaining
    return math.exp(brentq(spare, -740, math.log(remaining), xtol=0.01))
