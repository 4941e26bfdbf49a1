"""Functions that make the Plotly specification of each figure of a series or a map."""

from typing import Any

import numpy as np

from hmstudy.analysis.reality import Reality
from hmstudy.analysis.reality import reality as draw_reality
from hmstudy.analysis.subject import Subject, history_of, pick
from hmstudy.problem import Array
from hmstudy.problem.cells import stacked_cells
from hmstudy.problem.coordinates import Coordinates
from hmstudy.report.charts import fields
from hmstudy.report.charts.panels import thinned
from hmstudy.report.charts.style import Spec
from hmstudy.report.views import colour_of
from hmstudy.seeds import Seed

RUNS_SHOWN, DRAWS = 20, 200


def field(match: Any, output: str | None = None) -> Spec:
    """Plot a field's runs, its band over NROY space and its residuals, against the observations.

    A map is shown as observed, as emulated over NROY space, and as the difference. If that space is empty, the runs of
    the last wave stand in for it.
    """
    history, subject = history_of(match), Subject.of(match)
    problem, emulator = history.problem, subject.fields[name := pick(list(subject.fields), output, "field")]
    target, at = problem.fields.get(name), Coordinates.of_cells(emulator.shape)
    at = target.places if target else at
    cells = fields.shown_cells(at).ravel()
    # Only the simulator's cells that are needed are drawn, as a map may be large.
    needed, to_shown = cells, None
    if target and target.simulated_at:
        inside = np.flatnonzero(np.isin(cells, target.seen))
        matrix = target.interpolation(at.points[cells[inside]])
        needed = np.unique(matrix.indices)
        to_shown = matrix[:, needed]

    def shown(values: Array) -> Array:
        if to_shown is None:
            return values
        placed = np.full((len(values), len(cells)), np.nan)
        placed[:, inside] = (to_shown @ values.T).T
        return placed

    runs = {}
    for wave in dict.fromkeys([history.waves[0], history.waves[-1]]):
        if len(made := thinned(wave.runs[name][problem.has_value(name, wave.runs[name])], RUNS_SHOWN)):
            runs[f"runs of wave {wave.number}"] = shown(stacked_cells(made).reshape(len(made), -1)[:, needed])
    cube, label = subject.some_points(Seed(0))[:DRAWS], "NROY space"
    draws = shown(emulator.draws(cube, Seed(0).rng(), needed)) if len(cube) else list(runs.values())[-1]
    label = label if len(cube) else list(runs)[-1]
    observed, residuals = np.full(len(cells), np.nan), None
    if target:
        observed, sds = target.observed.ravel()[cells], np.full(target.observed.size, np.nan)
        sds[target.seen] = np.sqrt(target.variances)
        residuals = (observed - np.median(draws, axis=0)) / sds[cells]
    if fields.is_series(at):
        return fields.series(name, at, observed, runs, {label: draws}, residuals, colour_of(match))
    values = ({"Observed": observed} if target else {}) | {f"Median over {label}": np.median(draws, axis=0)}
    last = ("Sd over it", draws.std(axis=0), False) if residuals is None else ("Observed less that", residuals, True)
    return fields.maps(name, at, values, last)


def reality(match: Any, output: str | None = None, **options: Any) -> Spec:
    """Plot the forecast of a field as it really is, beside the simulator's. The arguments are those of `hm.reality`."""
    return reality_of(draw_reality(match, output, **options), colour_of(match))


def reality_of(found: Reality, colour: str) -> Spec:
    cells = fields.shown_cells(found.at).ravel()
    draws, simulated = (each.reshape(len(each), -1)[:, cells] for each in (found.draws, found.simulated))
    differs = not np.array_equal(draws, simulated, equal_nan=True)
    if fields.is_series(found.at):
        spreads = ({"simulator alone": simulated} if differs else {}) | {"reality": draws}
        return fields.series(found.output, found.at, found.observed.ravel()[cells], {}, spreads, None, colour)
    values = {"Reality": draws.mean(axis=0)} | ({"Simulator alone": simulated.mean(axis=0)} if differs else {})
    return fields.maps(found.output, found.at, values, ("Sd of reality", draws.std(axis=0), False))
