"""The choice of the runs that a wave's fields are emulated from."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from hmstudy.emulators.adaptive.noise_shape import parting
from hmstudy.emulators.field.errors import Errors, likely_errors
from hmstudy.emulators.field.features import MOST_PATTERNS, RUNS_PER_PATTERN, principal_patterns
from hmstudy.emulators.field.fit import FieldRuns
from hmstudy.emulators.fitting import FEWEST_POINTS, LARGEST_VALUE
from hmstudy.emulators.odd_values import far_from_the_rest
from hmstudy.matching.history import History
from hmstudy.nroy.fields.limits import EASING
from hmstudy.problem import APPROXIMATION, Array, Field, Output, Problem
from hmstudy.problem.cells import stacked_cells

FEWEST_NEAR, NEAR_RUNS_PER_INPUT = 20, 8


def usable_runs_of(
    history: History, runs: pd.DataFrame, names: list[str], fewest: int = FEWEST_POINTS
) -> tuple[dict[str, Array], list[str]]:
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
        if points >= fewest:
            break
        del usable[name := min(usable, key=lambda name: usable[name].sum())]
        notes.append(f"{name} has values at {points} point(s) that the fields share; it needs {fewest}.")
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


def in_observed_mode(problem: Problem, runs: pd.DataFrame, rows: Array, names: list[str]) -> tuple[Array, list[str]]:
    """Return the `rows` to emulate from, with notes. If replicates go two ways, only the observed way is kept."""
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


def near_runs(history: History, runs: pd.DataFrame, rows: Array) -> Array:
    """Return the `rows` that pass the earlier waves' tests of fields, topped up with the next best."""
    if (judge := history.field_judge) is None:
        return rows
    space = history.problem.space
    cube = space.to_cube(runs.iloc[rows])
    scores = np.sqrt(np.maximum(judge.score(cube) ** 2 - (judge.newest.outside * judge.newest.cutoff) ** 2, 0))
    distinct = np.sort(scores[np.unique(cube, axis=0, return_index=True)[1]])
    enough = distinct[: max(FEWEST_NEAR, NEAR_RUNS_PER_INPUT * space.dimension)][-1]
    return rows[scores <= max(EASING * judge.newest.cutoff, enough)]


def best_approximation(
    history: History, runs: pd.DataFrame, cheap: pd.DataFrame, names: list[str]
) -> dict[str, pd.DataFrame]:
    """Return, by its name, the usable runs of any approximation whose fields vary most as the simulator's do."""
    problem, found = history.problem, {}
    runs = runs[np.all([problem.has_value(name, runs[name]) for name in names], axis=0)]
    for label, own in cheap.groupby(APPROXIMATION, sort=False) if len(cheap) and len(runs) else ():
        usable = usable_runs_of(history, own, names)[0]
        if list(usable) == names and all(own[n][usable[n]].iloc[0].shape == runs[n].iloc[0].shape for n in names):
            found[label] = own.iloc[near_runs(history, own, np.flatnonzero(np.all(list(usable.values()), axis=0)))]

    def likeness(label: str) -> float:
        """Correlate each of the simulator's runs with the approximation's nearest."""
        twins = found[label].iloc[KDTree(problem.space.to_cube(found[label])).query(problem.space.to_cube(runs))[1]]
        total = 0.0
        for name in names:
            first, second = (np.nan_to_num((c := stacked_cells(each[name])) - c.mean(axis=0)) for each in (runs, twins))
            total += np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300)
        return total

    return {label: found[label] for label in sorted(found, key=likeness)[-1:]}


def training_of(
    history: History, runs: pd.DataFrame, names: list[str], cheap: Mapping[str, pd.DataFrame]
) -> tuple[FieldRuns, dict[str, list[Errors]]]:
    """Return what a model is fitted to, and the likely errors of each observed field."""
    problem, space = history.problem, history.problem.space
    cube, values = space.to_cube(runs), {name: stacked_cells(runs[name]) for name in names}
    guides = {label: (space.to_cube(each), {n: stacked_cells(each[n]) for n in names}) for label, each in cheap.items()}
    most = next((arrays for _, arrays in guides.values()), values)
    errors = {name: _likely_errors(problem.fields[name], most[name]) for name in names if name in problem.fields}
    region = None
    if history.field_judge:
        sample = history.waves[-1].sample
        region = space.to_cube(sample) if len(sample) else cube
    training = FieldRuns(
        space=space,
        cube=cube,
        values=values,
        errors={name: draws[0] for name, draws in errors.items()},
        region=region,
        known=Output(noise_sd=0.0 if problem.deterministic else None),
        seed=history.seed.child("fit", history.next_wave, *names),
    )
    cheaper = {label: replace(training, cube=points, values=arrays) for label, (points, arrays) in guides.items()}
    return replace(training, cheap=cheaper), errors


def _likely_errors(target: Field, values: Array) -> list[Errors]:
    if not target.learns:
        return [Errors(target)]
    sampled, sds = target.sampled(values.reshape(len(values), -1)), np.sqrt(target.variances)
    most = min(MOST_PATTERNS, len(values) // RUNS_PER_PATTERN, len(sds) // 2)
    patterns = principal_patterns((sampled - sampled.mean(axis=0)) / sds, most)[1][:most] * sds
    return likely_errors(target, target.values - sampled.mean(axis=0), patterns.T)
