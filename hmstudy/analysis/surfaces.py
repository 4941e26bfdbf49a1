"""An output as surfaces over the cube, its mean and draws of it, and the intervals that those give an average."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from hmstudy.analysis.subject import Subject
from hmstudy.emulators.adaptive.fit_average import fit_average
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.volume import TAIL
from hmstudy.problem import Array, Output
from hmstudy.seeds import Seed

Surfaces = Callable[[Array], Array]
"""A function from points of the cube to an array with a row for each point and a column for each surface."""

SCRAMBLES = 8
"""The number of independent samples whose spread shows the error of integration."""
REALISATIONS = 100
# With more runs than the last, a form cannot be bent to fit a few of them.
FOLDS, FEWEST_REFITTED, MOST_REFITTED = 4, 12, 250


@lru_cache(maxsize=16)
def _refits(emulator: Emulator) -> list[Emulator]:
    """Return emulators whose forms were each chosen afresh without a share of the runs, or none if that is not done.

    Leaving a run out of a chosen form hides how far that form was bent to fit it, which matters far from NROY space.
    """
    runs = emulator.single_runs()
    if runs is None or not FEWEST_REFITTED <= len(runs[1]) <= MOST_REFITTED:
        return []
    (cube, outputs, _), known = runs, Output(low=emulator.limits.bounds[0], high=emulator.limits.bounds[1])
    folds = np.arange(len(outputs)) % FOLDS
    return [
        fit_average(
            FitRequest(
                space=emulator.space,
                output="",
                cube=cube[rest],
                outputs=outputs[rest],
                seed=Seed(0),
                targets=0,
                known=known,
            )
        )
        for rest in folds != np.arange(FOLDS)[:, None]
    ]


def _surprise(refit: Emulator, cube: Array, mean: Array) -> Array:
    """Return how far a refit lies from the mean beyond two of its own sds, which the draws allow for already."""
    own_mean, variance = refit.prediction(cube).moments()
    return np.sign(own_mean - mean) * np.sqrt(np.maximum((own_mean - mean) ** 2 - 4 * variance, 0))


def number_surfaces(
    subject: Subject, output: str | None, seed: Seed, broad: bool = True
) -> tuple[Surfaces, Surfaces, float]:
    """Return a function for the emulator's mean, one for the mean followed by its realisations, and 0.

    An emulator that has only `predict` cannot give joint draws, so it has no realisations.
    """
    emulator = subject.number(output, broad)
    draws = emulator.realisations(REALISATIONS, seed.child("realisations"))
    refits = _refits(emulator) if broad else []
    # These weights give the refits the variance of the grouped jackknife.
    weights = seed.child("refits").rng().standard_normal((len(refits), REALISATIONS)) * (1 - 1 / FOLDS) ** 0.5

    def with_draws(cube: Array) -> Array:
        mean, drawn = emulator.mean(cube), draws(cube)
        if refits:
            drawn = (drawn + np.transpose([_surprise(each, cube, mean) for each in refits]) @ weights).clip(
                *emulator.limits.bounds
            )
        return np.column_stack([mean, drawn])

    return lambda cube: emulator.mean(cube)[:, None], with_draws, 0.0


def field_surfaces(emulator: FieldEmulator, seed: Seed) -> tuple[Surfaces, Surfaces, float]:
    """Return `number_surfaces` for a whole field, and the share of its variance that they miss.

    Each surface has a last axis of a few parts, whose variances add up to that of all the cells.
    """
    model, given = emulator.broad, emulator.cells_given
    patterns, draws = model.patterns[emulator.output], model.realisations(REALISATIONS, seed.child("realisations"))
    to_parts, missed = np.linalg.qr(patterns.loadings[:, given].T).R.T, patterns.leftover[given].sum()

    def mean(cube: Array) -> Array:
        return np.transpose([[feature.mean(model.local(cube)) for feature in model.features]], (2, 0, 1)) @ to_parts

    total = missed + (model.scores @ to_parts).var(axis=0).sum() + 1e-300
    return mean, lambda cube: np.hstack([mean(cube), draws(cube) @ to_parts]), float(missed / total)


def with_limits(scrambles: Array, deviations: Array) -> Array:
    """Return columns of each quantity's value, low and high. The two independent sources of error add in squares."""
    value = scrambles.mean(axis=1)
    integration = stdtrit(SCRAMBLES - 1, 1 - TAIL) * scrambles.std(axis=1, ddof=1) / math.sqrt(SCRAMBLES)
    below, middle, above = np.quantile(deviations, [TAIL, 0.5, 1 - TAIL], axis=1)
    # Draws that lean to one side widen that side, and must not take the other's room away.
    below, above = below - np.maximum(middle, 0), above - np.minimum(middle, 0)
    low, high = value - np.hypot(below, integration), value + np.hypot(above, integration)
    return np.column_stack([value, low, high])
