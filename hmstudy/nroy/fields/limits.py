"""The setting of a test's limit, from the posterior that it must hold and from the runs that it must not lose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, ndtr, softmax

from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.nroy.tempering import tempered
from hmstudy.problem import Array, Field
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

PARTICLES, MOVES = 2000, 6
# Points are drawn from the posterior to this power, so that many fall in its tail, and are then weighted.
POWER = 0.45
# The emulator's error alone may fail so many of the runs that are left out.
LOST_RUNS = 0.01
# A least misfit that honest errors would reach less often than this shows that no input fits.
BY_CHANCE = 1e-4
NOISE_DRAWS = 20


@one_thread
def with_limit(
    earlier: Sequence[FieldTest], targets: Mapping[str, Field], seed: Seed, test: FieldTest
) -> tuple[FieldTest, Array]:
    """Return the test with the least limit that holds the posterior, and the point of the cube that fits best.

    A limit from chi-square would lose power with every feature. This one does not depend on how many there are.
    """
    space, rng, judge = test.model.space, seed.rng(), FieldJudge([*earlier, test], targets)

    def log_likelihood(cube: Array) -> Array:
        return judge.log_likelihood(space.snap(cube))

    cube, logs, _ = tempered(log_likelihood, space.uniform(PARTICLES, rng), PARTICLES, MOVES, rng, power=POWER)
    cube, weights = space.snap(cube), softmax((1 - POWER) * logs)
    misfits, loss = test.at(cube).misfit, 2 * ndtr(-test.cutoff)
    floor, limit = misfits.min(), np.quantile(misfits, 1 - loss, weights=weights, method="inverted_cdf")
    # The truth may lie where the emulator does worse than it does on average over the posterior.
    errors, sds = test.model.left_out[:, :, : len(test.observed)]
    of_runs = float(np.quantile(test.fit(errors, sds).misfit, 1 - max(LOST_RUNS, loss)))
    limit = max(limit, of_runs, floor + test.cutoff**2 * (limit < floor + 1))
    outside = floor / max(chdtri(len(test.observed), min(BY_CHANCE, loss)), of_runs)

    noise = rng.multivariate_normal(0 * test.observed, test.noises[0], NOISE_DRAWS * len(errors))
    as_truths = test.fit(np.tile(errors, (NOISE_DRAWS, 1)) + noise, np.tile(sds, (NOISE_DRAWS, 1))).misfit
    losses = np.mean(as_truths > max(limit, chdtri(len(test.observed), loss)))
    outside = float(outside**0.5 * (outside > 1))
    test = replace(test, floor=float(floor), limit=float(limit), outside=outside, losses=float(losses))
    return test, cube[np.argmax(logs)]
