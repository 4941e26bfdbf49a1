"""The making of a wave's test of the observed fields, from their model and from how the last test fared."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtri, ndtr

from hmstudy.emulators.field.errors import Errors
from hmstudy.emulators.field.fit import FieldRuns
from hmstudy.emulators.field.model import FieldModel
from hmstudy.matching.findings import CHANCE, FEWEST_UNSEEN, USUAL_MISSES
from hmstudy.matching.history import History
from hmstudy.nroy.fields.limits import EASING, with_limit
from hmstudy.nroy.fields.strays import Stray, residuals, strays_of, where_it_strays
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.problem import Array
from hmstudy.problem.cells import stacked_cells
from hmstudy.workers import Workers


def wave_test(
    history: History,
    model: FieldModel,
    training: FieldRuns,
    errors: dict[str, list[Errors]],
    new: pd.DataFrame,
    cutoff: float,
    workers: Workers,
) -> FieldTest:
    """Return the test for a model. `errors` has likely draws of each field's errors, and `new` the wave's own runs."""
    targets, seed = history.problem.fields, history.seed.child("field test", history.next_wave)
    strays = strays_of(training.errors, training.sampled_with_cheap)
    noises = sum(
        strays[name].widening * _noises(draws, model.patterns[name].weights, seed.child(name).rng())
        for name, draws in errors.items()
    )
    earlier = history.field_judge.tests if history.field_judge else []
    shortfall, confirmed = _checked(history, earlier[-1], new) if earlier else (1.0, False)
    test = FieldTest(
        model=model,
        observed=model.features_of({name: targets[name].values for name in errors}),
        noises=np.asarray(noises),
        cutoff=cutoff,
        widenings={name: stray.widening for name, stray in strays.items()},
        shares={name: [each.shares for each in draws] for name, draws in errors.items()},
        easings=[*earlier[-1].easings, EASING * shortfall**0.5] if earlier else [],
        confirmed=confirmed,
    )
    ((test, best),) = workers.map(partial(with_limit, earlier, targets, seed), [test])
    if model.has_blind_spots:  # Where no run has been, anything may be made.
        return replace(test, outside=0.0, limit=max(test.limit, chdtri(model.judged, 2 * ndtr(-cutoff))))
    outside = max(test.outside, *(stray.outside for stray in strays.values()))
    return replace(test, outside=outside, complaint=_complaint(history, model, strays, best, bool(outside)))


def _noises(draws: Sequence[Errors], weights: Array, rng: np.random.Generator) -> Array:
    """Return the covariance that each draw of a field's errors gives the features, in a random order."""
    distinct = {each.shares: each for each in reversed(draws)}
    covariances = {shares: each.covariance_of(weights) for shares, each in distinct.items()}
    return rng.permutation([covariances[each.shares] for each in draws])


def _checked(history: History, last: FieldTest, new: pd.DataFrame) -> tuple[float, bool]:
    """Take each new run as an exact observation of itself, and judge it by the last wave's test.

    Returns the factor, at least 1, by which that test's variances fell short, and whether the runs bore it out.
    """
    problem, model = history.problem, last.model
    new = new[np.all([problem.has_value(name, new[name]) for name in model.patterns], axis=0)]
    if len(new) < FEWEST_UNSEEN:
        return 1.0, False
    cube = problem.space.to_cube(new)
    flat = {name: stacked_cells(new[name]).reshape(len(new), -1) for name in model.patterns}
    features = model.features_of({name: problem.fields[name].sampled(values) for name, values in flat.items()})
    gaps, sds = np.transpose([model.gap(at, cube, column) for at, column in enumerate(features.T)], (1, 2, 0))
    misfits = last.fit(gaps, sds).misfit
    misses = int(np.sum(misfits > max(last.limit, chdtri(model.judged, USUAL_MISSES / 2))))
    confirmed = not misses or bdtrc(misses - 1, len(new), USUAL_MISSES) > CHANCE
    return max(float(np.quantile(misfits, 0.95) / chdtri(model.judged, 0.05)), 1.0), bool(confirmed)


def _complaint(history: History, model: FieldModel, strays: dict[str, Stray], best: Array, outside: bool) -> str:
    """Say which observations lie outside what the runs can make, and where, or nothing if none do."""
    targets = history.problem.fields
    blamed = [name for name, stray in strays.items() if stray.outside or (stray.widening > 1 and not outside)]
    if not (blamed or outside):
        return ""
    errors = {name: residuals(model, name, targets[name], best) for name in blamed or strays}
    worst = sorted(errors, key=lambda name: -np.mean(errors[name] ** 2))[:3]
    places = "; ".join(where_it_strays(name, targets[name], errors[name]) for name in worst)
    if outside:
        return f"The observations lie outside anything that the runs can make: {places}."
    factor = max(stray.widening for stray in strays.values()) ** 0.5
    return (
        f"The observations lie a little outside what the runs can make: {places}. The errors are taken to be up to "
        f"{factor:.3g} times as large as stated. A discrepancy, or a length for the errors, may be missing."
    )
