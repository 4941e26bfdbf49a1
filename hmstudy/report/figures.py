"""Every figure of the report as a public function that returns a Plotly figure. `views` and `field_views` draw them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from hmstudy.analysis.line import Point
from hmstudy.problem import Input, Problem, Target
from hmstudy.progress import stage
from hmstudy.report import field_views, views

_drawing = stage("drawing a figure")


@_drawing
def plot_sizes(source: Any, problem: str | None = None, condition: str | None = None) -> Figure:
    return Figure(views.sizes(source, problem, condition))


@_drawing
def plot_replicates(results: Any, problem: str | None = None, condition: str | None = None) -> Figure:
    return Figure(views.replicates(results, problem, condition))


@_drawing
def plot_sweep(results: Any, problem: str | None = None) -> Figure:
    return Figure(views.sweep(results, problem))


@_drawing
def plot_cost(source: Any, problem: str | None = None) -> Figure:
    return Figure(views.cost(source, problem))


@_drawing
def plot_comparison(results: Any, by: str = "branch", baseline: object = None) -> Figure:
    return Figure(views.paired(results, by, baseline))


@_drawing
def plot_redraws(results: Any, problem: str | None = None) -> Figure:
    return Figure(views.redraws(results, problem))


@_drawing
def plot_composition(
    source: Any,
    output: str | None = None,
    *,
    problem: str | None = None,
    condition: str | None = None,
    branches: Sequence[str] | None = None,
    replicates: int = 10,
) -> Figure:
    return Figure(
        views.composition(
            source, output, problem=problem, condition=condition, branches=branches, replicates=replicates
        )
    )


@_drawing
def plot_observed_series(problem: Problem | None = None) -> Figure:
    return Figure(views.observed_series(problem))


@_drawing
def plot_true_space(match: Any) -> Figure:
    return Figure(views.true_space(match))


@_drawing
def plot_pairs(
    source: Any, wave: int | None = None, names: Sequence[str] | None = None, *, steps: int = 10, seed: int | None = 0
) -> Figure:
    return Figure(views.pairs(source, wave, names, steps=steps, seed=seed))


@_drawing
def plot_ranges(source: Any, names: Sequence[str] | None = None) -> Figure:
    return Figure(views.ranges(source, names))


@_drawing
def plot_runs(match: Any, names: Sequence[str] | None = None) -> Figure:
    return Figure(views.runs(match, names))


@_drawing
def plot_failures(match: Any) -> Figure:
    return Figure(views.failures(match))


@_drawing
def plot_field(match: Any, output: str | None = None) -> Figure:
    return Figure(field_views.field(match, output))


@_drawing
def plot_reality(
    match: Any,
    output: str | None = None,
    *,
    at: Any = None,
    n: int = 1000,
    over: pd.DataFrame | None = None,
    seed: int | None = 0,
) -> Figure:
    return Figure(field_views.reality(match, output, at=at, n=n, over=over, seed=seed))


@_drawing
def plot_ruled_out(source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0) -> Figure:
    return Figure(views.ruled_out(source, wave, points=points, seed=seed))


@_drawing
def plot_conflicts(source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0) -> Figure:
    return Figure(views.conflicts(source, wave, points=points, seed=seed))


@_drawing
def plot_validation(match: Any, output: str | None = None, wave: int | None = None) -> Figure:
    return Figure(views.validation(match, output, wave))


@_drawing
def plot_line(
    sources: Any,
    start: Point,
    end: Point,
    output: str | None = None,
    *,
    target: Target | None = None,
    truth: Callable[[pd.DataFrame], Any] | None = None,
    inputs: Mapping[str, Input] | None = None,
) -> Figure:
    return Figure(views.along_line(sources, start, end, output, target=target, truth=truth, inputs=inputs))


@_drawing
def plot_sobol(
    source: Any,
    output: str | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int | None = None,
    seed: int | None = 0,
) -> Figure:
    return Figure(views.sobol(source, output, inputs=inputs, within_nroy=within_nroy, points=points, seed=seed))


@_drawing
def plot_sobol_pairs(
    source: Any,
    output: str | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int | None = None,
    seed: int | None = 0,
) -> Figure:
    return Figure(views.sobol_pairs(source, output, inputs=inputs, within_nroy=within_nroy, points=points, seed=seed))


@_drawing
def plot_main_effects(
    source: Any,
    output: str | None = None,
    *,
    names: Sequence[str] | None = None,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int = 256,
    seed: int | None = 0,
) -> Figure:
    return Figure(
        views.main_effects(
            source, output, names=names, inputs=inputs, within_nroy=within_nroy, points=points, seed=seed
        )
    )


@_drawing
def plot_uncertainty(
    source: Any,
    over: Mapping[Any, Any] | pd.DataFrame | None = None,
    *,
    outputs: Sequence[str] | str | None = None,
    inputs: Mapping[str, Input] | None = None,
    n: int = 10_000,
    seed: int | None = 0,
) -> Figure:
    return Figure(views.uncertainty(source, over, outputs=outputs, inputs=inputs, n=n, seed=seed))


@_drawing
def plot_posterior(
    source: Any,
    names: Sequence[str] | None = None,
    *,
    n: int = 4000,
    moves: int = 20,
    within_nroy: bool = True,
    priors: Mapping[str, Any] | None = None,
    seed: int | None = 0,
) -> Figure:
    return Figure(views.posterior(source, names, n=n, moves=moves, within_nroy=within_nroy, priors=priors, seed=seed))
