"""What one wave makes of its fields: their models, the test of the observed ones, and the checks of both."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chdtri, ndtr

from hmstudy.emulators.adaptive.noise_shape import parting
from hmstudy.emulators.checking import Fitted
from hmstudy.emulators.field.checking import check_field
from hmstudy.emulators.field.errors import Errors, likely_errors
from hmstudy.emulators.field.features import MOST_PATTERNS, RUNS_PER_PATTERN, principal_patterns
from hmstudy.emulators.field.fit import FieldRuns, fit_fields
from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.fitting import FEWEST_POINTS, LARGEST_VALUE
from hmstudy.emulators.odd_values import far_from_the_rest
from hmstudy.matching.findings import CHANCE, FEWEST_UNSEEN, USUAL_MISSES
from hmstudy.matching.history import History
from hmstudy.nroy.fields.limits import with_limit
from hmstudy.nroy.fields.strays import Stray, residuals, strays_of, where_it_strays
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.problem import Array, Field, Output, Problem
from hmstudy.problem.cells import has_array, stacked_cells
from hmstudy.workers import Workers, one_thread

# An earlier test is always eased by this much, and by more if new runs show that its emulators were too sure.
EASING = 1.25
FEWEST_NEAR, NEAR_RUNS_PER_INPUT = 20, 8


@dataclass(frozen=True, eq=False)
class FittedFields:
    models: tuple[FieldModel, ...] = ()
    """That of the observed fields, if there is one, and then one for each forecast."""
    test: FieldTest | None = None
    checks: list[Fitted] = field(default_factory=list)


def field_names(problem: Problem, runs: pd.DataFrame) -> list[str]:
    """Name the outputs that are arrays: the observed fields, and the forecasts that the runs show to be."""
    return [*problem.fields, *(name for name in problem.forecasts if has_array(runs[name]).any())]


@one_thread
def analyse_fields(history: History, runs: pd.DataFrame, fresh: int, cutoff: float, workers: Workers) -> FittedFields:
    """Emulate the fields from all runs so far, of which the last `fresh` are new, and test the observed ones."""
    problem, names = history.problem, field_names(history.problem, runs)
    due = [name for name in problem.fields if name in problem.targets_at(history.next_wave)]
    groups = [due] * bool(due) + [[name] for name in names if name not in problem.fields]
    models, test, checks = [], None, []
    for group in groups:
        usable, notes = _usable(history, runs, group)
        checks.append(Fitted(notes))
        if not usable:
            continue
        rows = np.flatnonzero(np.all(list(usable.values()), axis=0))
        rows, notes = _in_observed_mode(problem, runs, rows, [name for name in usable if name in problem.fields])
        checks.append(Fitted(notes))
        near, new = runs.iloc[_near(history, runs, rows)], runs.iloc[rows[rows >= len(runs) - fresh]]
        training, errors = _training(history, near, list(usable))
        models.append(model := fit_fields(training, workers))
        if errors:
            test = _test(history, model, training, errors, new, cutoff, workers)
            checks.append(Fitted([test.complaint] * bool(test.complaint)))
        for name in usable:
            earlier = history.field_emulators.get(name) if len(new) else None
            unseen = (problem.space.to_cube(new), stacked_cells(new[name]), earlier.moments) if earlier else None
            checks.append(check_field(model, training, name, unseen))
    return FittedFields(tuple(models), test, checks)


def _usable(history: History, runs: pd.DataFrame, names: list[str]) -> tuple[dict[str, Array], list[str]]:
    """Say which runs have each field. One is left out, with a note, if too few runs have it beside the others."""
    problem, notes = history.problem, []
    usable = {name: problem.has_value(name, runs[name]) for name in names}
    for name in names:
        if len(shapes := {cell.shape for cell in runs[name][usable[name]]}) > 1:
            notes.append(f"{name} has arrays of shapes {' and '.join(map(str, sorted(shapes)[:3]))}.")
        elif any(np.nanmax(np.abs(cell)) > LARGEST_VALUE for cell in runs[name][usable[name]]):
            notes.append(
                f"{name} passes the limit of {LARGEST_VALUE:g}. If that means no output, list it in `missing`."
            )
        else:
            continue
        del usable[name]
    while usable:
        points = len(runs[np.all(list(usable.values()), axis=0)].drop_duplicates(problem.space.names))
        if points >= FEWEST_POINTS:
            break
        del usable[name := min(usable, key=lambda name: usable[name].sum())]
        notes.append(f"{name} has values at {points} point(s) that the fields share; it needs {FEWEST_POINTS}.")
    return usable, [f"{note} It is left out of this wave." for note in notes] + [
        note for name in usable for note in _far_values(name, runs[name][usable[name]])
    ]


def _far_values(name: str, arrays: pd.Series) -> list[str]:
    largest = np.array([cell.flat[np.nanargmax(np.abs(cell))] for cell in arrays])
    if not (far := far_from_the_rest(largest)).any():
        return []
    return [
        f"{name} reaches {largest[far][0]:.10g} in {far.sum():,} run(s), far from the rest. That is used as data; "
        "if it means that there is no output, list it in the problem's `missing`."
    ]


def _in_observed_mode(problem: Problem, runs: pd.DataFrame, rows: Array, names: list[str]) -> tuple[Array, list[str]]:
    """If replicates of the observed fields go two ways, keep those of some rows that went the way that was observed."""
    cube = problem.space.to_cube(runs.iloc[rows])
    if not names or len(np.unique(cube, axis=0)) == len(cube):
        return rows, []
    parts = []
    for name, target in ((name, problem.fields[name]) for name in names):
        sampled = target.sampled(stacked_cells(runs[name].iloc[rows]).reshape(len(rows), -1))
        parts.append(np.vstack([sampled, target.values]) / np.sqrt(target.variances))
    values, point = np.hstack(parts), np.unique(cube, axis=0, return_inverse=True)[1]
    scatter = values[:-1] - pd.DataFrame(values[:-1]).groupby(point).transform("mean").to_numpy()
    scores = values @ principal_patterns(scatter, 1)[1][0]
    if (line := parting(cube, scores[:-1])) is None:
        return rows, []
    upper = scores[:-1] > line[0] + cube @ line[1:]
    same = upper == upper[np.argmin(np.sum((values[:-1] - values[-1]) ** 2, axis=1))]
    if len(np.unique(point[same])) < FEWEST_POINTS:
        return rows, []
    return rows[same], [f"Runs of {', '.join(names[:10])} go two ways. Only those like the observations are emulated."]


def _near(history: History, runs: pd.DataFrame, rows: Array) -> Array:
    """Return those of some rows that the earlier waves' fields leave, topped up with the next best."""
    if (judge := history.field_judge) is None:
        return rows
    space = history.problem.space
    cube = space.to_cube(runs.iloc[rows])
    scores = np.sqrt(np.maximum(judge.score(cube) ** 2 - (judge.newest.outside * judge.newest.cutoff) ** 2, 0))
    distinct = np.sort(scores[np.unique(cube, axis=0, return_index=True)[1]])
    enough = distinct[: max(FEWEST_NEAR, NEAR_RUNS_PER_INPUT * space.dimension)][-1]
    return rows[scores <= max(EASING * judge.newest.cutoff, enough)]


def _training(history: History, runs: pd.DataFrame, names: list[str]) -> tuple[FieldRuns, dict[str, list[Errors]]]:
    """Return what a model is fitted to, and the likely errors of each observed field."""
    problem, space = history.problem, history.problem.space
    cube, values = space.to_cube(runs), {name: stacked_cells(runs[name]) for name in names}
    errors = {name: _likely_errors(problem.fields[name], values[name]) for name in names if name in problem.fields}
    region = None
    if history.field_judge:
        sample = history.waves[-1].sample
        region = space.to_cube(sample) if len(sample) else cube
    return FieldRuns(
        space=space,
        cube=cube,
        values=values,
        errors={name: draws[0] for name, draws in errors.items()},
        region=region,
        known=Output(noise_sd=0.0 if problem.deterministic else None),
        seed=history.seed.child("fit", history.next_wave, *names),
    ), errors


def _likely_errors(target: Field, values: Array) -> list[Errors]:
    if not target.learns:
        return [Errors(target)]
    sampled, sds = target.sampled(values.reshape(len(values), -1)), np.sqrt(target.variances)
    most = min(MOST_PATTERNS, len(values) // RUNS_PER_PATTERN, len(sds) // 2)
    patterns = principal_patterns((sampled - sampled.mean(axis=0)) / sds, most)[1][:most] * sds
    return likely_errors(target, target.values - sampled.mean(axis=0), patterns.T)


def _test(
    history: History,
    model: FieldModel,
    training: FieldRuns,
    errors: dict[str, list[Errors]],
    new: pd.DataFrame,
    cutoff: float,
    workers: Workers,
) -> FieldTest:
    targets, seed = history.problem.fields, history.seed.child("field test", history.next_wave)
    strays = strays_of(training.errors, training.sampled)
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
