"""The setting of a test's limit, from the posterior that it must hold and from the runs that it must not lose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, ndtr, softmax

from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.problem import Array, Field
from hmstudy.problem.tempering import tempered
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

PARTICLES, MOVES = 2000, 6
# Points are drawn from the posterior to this power, so that many fall in its tail, and are then weighted.
POWER = 0.45
# The few largest errors of the runs that are left out understate a heavy tail.
TAIL_MARGIN = 1.5
# A least misfit that honest errors would reach less often than this shows that no input fits.
BY_CHANCE = 1e-4
NOISE_DRAWS = 20
# An earlier test is always eased by this much, and by more if new runs show that its emulators were too sure.
EASING = 1.25
# It is eased by a further factor while this much of the posterior lies past this share of its limit.
FURTHER, PRESSING, EDGE, MOST_EASINGS = 1.5, 0.005, 0.9, 3


def _posterior(judge: FieldJudge, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return points of the cube, their log likelihoods, and the weights that make them a sample of the posterior."""
    space = judge.newest.model.space
    starts = space.uniform(PARTICLES, rng)
    allows = None if space.is_box else lambda cube: space.allows(space.snap(cube))
    cube, logs, _ = tempered(
        lambda x: judge.log_likelihood(space.snap(x)), starts, PARTICLES, MOVES, rng, allows, POWER
    )
    return space.snap(cube), logs, softmax((1 - POWER) * logs)


def _eased(earlier: Sequence[FieldTest], test: FieldTest, cube: Array, weights: Array) -> list[float]:
    """Ease further each earlier test that cuts into the posterior, where the newest emulators are sure of it."""
    sure = np.all(test.gaps(cube)[1] ** 2 < test.noises.mean(axis=0).diagonal(), axis=1)
    sure &= test.model.unused < 1  # Features that leave much out see less than the earlier ones may have.
    pressing = [
        weights @ (sure & ~old.passes(cube, EDGE * easing * old.cutoff)) > PRESSING
        for old, easing in zip(earlier, test.easings, strict=True)
    ]
    return [easing * FURTHER ** bool(pressed) for easing, pressed in zip(test.easings, pressing, strict=True)]


@one_thread
def with_limit(
    earlier: Sequence[FieldTest], targets: Mapping[str, Field], seed: Seed, test: FieldTest
) -> tuple[FieldTest, Array]:
    """Return the test with the least limit that holds the posterior, and the point of the cube that fits best.

    A limit from chi-square would lose power with every feature. This one does not depend on how many there are.
    """
    rng = seed.rng()
    cube, logs, weights = _posterior(FieldJudge([*earlier, test], targets), rng)
    for _ in range(MOST_EASINGS):
        if (easings := _eased(earlier, test, cube, weights)) == test.easings:
            break
        cube, logs, weights = _posterior(FieldJudge([*earlier, test := replace(test, easings=easings)], targets), rng)
    misfits, loss = test.at(cube).misfit, 2 * ndtr(-test.cutoff)
    floor, limit = misfits.min(), np.quantile(misfits, 1 - loss, weights=weights, method="inverted_cdf")
    # The truth may lie where the emulator does worse than it does on average over the posterior.
    errors, sds = test.model.left_out[:, :, : len(test.observed)]
    of_runs = TAIL_MARGIN * float(np.quantile(test.fit(errors, sds).misfit, 1 - loss))
    limit = max(limit, of_runs, floor + test.cutoff**2)
    outside = floor / max(chdtri(len(test.observed), min(BY_CHANCE, loss)), of_runs)

    noise = rng.multivariate_normal(0 * test.observed, test.noises[0], NOISE_DRAWS * len(errors))
    as_truths = test.fit(np.tile(errors, (NOISE_DRAWS, 1)) + noise, np.tile(sds, (NOISE_DRAWS, 1))).misfit
    losses = np.mean(as_truths > max(limit, chdtri(len(test.observed), loss)))
    outside = float(outside**0.5 * (outside > 1))
    test = replace(test, floor=float(floor), limit=float(limit), outside=outside, losses=float(losses))
    return test, cube[np.argmax(logs)]
