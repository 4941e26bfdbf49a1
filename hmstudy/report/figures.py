"""Every figure of the report as a function that returns a Plotly figure."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from plotly.graph_objects import Figure

from hmstudy.progress import stage
from hmstudy.report import field_views, views
from hmstudy.report.charts.style import Spec

Arguments = ParamSpec("Arguments")


def _figure(view: Callable[Arguments, Spec]) -> Callable[Arguments, Figure]:
    @wraps(view, assigned=["__doc__"])
    @stage("drawing a figure")
    def plot(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        return Figure(view(*args, **kwargs))

    return plot


plot_comparison = _figure(views.paired)
plot_line = _figure(views.along_line)
plot_composition = _figure(views.composition)
plot_conflicts = _figure(views.conflicts)
plot_cost = _figure(views.cost)
plot_failures = _figure(views.failures)
plot_field = _figure(field_views.field)
plot_main_effects = _figure(views.main_effects)
plot_observed_series = _figure(views.observed_series)
plot_pairs = _figure(views.pairs)
plot_posterior = _figure(views.posterior)
plot_ranges = _figure(views.ranges)
plot_reality = _figure(field_views.reality)
plot_redraws = _figure(views.redraws)
plot_replicates = _figure(views.replicates)
plot_ruled_out = _figure(views.ruled_out)
plot_runs = _figure(views.runs)
plot_sizes = _figure(views.sizes)
plot_sobol = _figure(views.sobol)
plot_sobol_pairs = _figure(views.sobol_pairs)
plot_sweep = _figure(views.sweep)
plot_true_space = _figure(views.true_space)
plot_uncertainty = _figure(views.uncertainty)
plot_validation = _figure(views.validation)
