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
    """Plot the size of NROY space and the truth kept, by wave and branch (the paper's figures 4, 7 and 11).

    Bars cover the middle 90% of replicates.

    Args:
        source: A match, a study's results, or their table of waves.
        problem: The name of the one problem to show. The default is all of them.
        condition: The one condition of a sweep to show, such as `"cutoff=2.5"`. The default is all of them.

    Returns:
        A Plotly figure.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.plot_sizes(match).write_json("sizes.json")  # Or use .show() or .write_html(path).
    """
    return Figure(views.sizes(source, problem, condition))


@_drawing
def plot_replicates(results: Any, problem: str | None = None, condition: str | None = None) -> Figure:
    """Plot how the size of NROY space and the truth kept at the last wave vary between replicates.

    Args:
        results: A study's results, from `hm.run_study` or `hm.load`.
        problem: The name of the one problem to show. The default is all of them.
        condition: The one condition of a sweep to show, such as `"cutoff=2.5"`. The default is all of them.

    Returns:
        A Plotly figure.
    """
    return Figure(views.replicates(results, problem, condition))


@_drawing
def plot_sweep(results: Any, problem: str | None = None) -> Figure:
    """Plot the size of NROY space and the truth kept at the last wave, under each condition of a sweep.

    Args:
        results: A study's results, from `hm.run_study` or `hm.load`.
        problem: The name of the one problem to show. The default is all of them.

    Returns:
        A Plotly figure.
    """
    return Figure(views.sweep(results, problem))


@_drawing
def plot_cost(source: Any, problem: str | None = None) -> Figure:
    """Plot the size of NROY space and the truth kept against the simulator runs and the seconds spent.

    Args:
        source: A match, a study's results, or their table of waves.
        problem: The name of the one problem to show. The default is all of them.

    Returns:
        A Plotly figure.
    """
    return Figure(views.cost(source, problem))


@_drawing
def plot_comparison(results: Any, by: str = "branch", baseline: object = None) -> Figure:
    """Plot each alternative's ratio of sizes, change in truth kept and share of wins, from `hm.compare`.

    Args:
        results: A study's results, from `hm.run_study` or `hm.load`.
        by: What to compare. This is `"branch"` (the default), `"condition"` or the name of a swept setting.
        baseline: The branch, condition or value that the others are compared with. The default is the first.

    Returns:
        A Plotly figure.
    """
    return Figure(views.paired(results, by, baseline))


@_drawing
def plot_redraws(results: Any, problem: str | None = None) -> Figure:
    """Plot the size of NROY space and the truth kept for every draw of each redrawn wave (the paper's appendix D).

    Args:
        results: The results of a study that has `redraw`, or their table `redraws`.
        problem: The name of the one problem to show. The default is all of them.

    Returns:
        A Plotly figure.

    Raises:
        InputError: If the results have no redraws.
    """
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
    """Plot an output's weighted density over NROY space, from `hm.composition` (the paper's figure 5).

    Args:
        source: A match, or a study's results.
        output: The target's name, which may be left out if there is only one. A field stands for its mean over the
            cells.
        problem: For results, the problem's name. The default is the first.
        condition: For results, the condition of a sweep. The default is the first.
        branches: For results, the branches to use. The default is all.
        replicates: For results, how many of the first replicates to pool, 10 by default. Emulated values come from one
            replicate alone.

    Returns:
        A Plotly figure.
    """
    return Figure(
        views.composition(
            source, output, problem=problem, condition=condition, branches=branches, replicates=replicates
        )
    )


@_drawing
def plot_observed_series(problem: Problem | None = None) -> Figure:
    """Plot the built-in reservoir's three series, with the values that are matched (the paper's figure 6).

    For a series of your own, use `hm.plot_field`.

    Args:
        problem: A version of the reservoir problem, whose targets are marked. The default is the built-in one.

    Returns:
        A Plotly figure.
    """
    return Figure(views.observed_series(problem))


@_drawing
def plot_true_space(match: Any) -> Figure:
    """Plot a database's true NROY space against the one that a match found (the paper's figures 8 and 9).

    The three most constrained inputs are shown.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.

    Returns:
        A Plotly figure.

    Raises:
        InputError: If the match does not draw its runs from a database.
    """
    return Figure(views.true_space(match))


@_drawing
def plot_pairs(
    source: Any, wave: int | None = None, names: Sequence[str] | None = None, *, steps: int = 10, seed: int | None = 0
) -> Figure:
    """Plot the density of NROY space and the least implausibility, for each pair of inputs.

    Density is the share of the other inputs' space behind a cell that is not ruled out. The least implausibility comes
    from a search of each cell that stops below 1, so it is an upper bound.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        names: The inputs to show. The default is the six most constrained.
        steps: The most steps of the search in each cell, 10 by default. With 0, no search is made.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> figure = hm.plot_pairs(match, names=["a", "b"])
        >>> "heatmap" in {trace.type for trace in figure.data}
        True
    """
    return Figure(views.pairs(source, wave, names, steps=steps, seed=seed))


@_drawing
def plot_ranges(source: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot what is left of each input's range, from `hm.nroy_ranges`.

    Args:
        source: A match, of which up to five waves are shown; an `hm.NROY`; or a dict of those by label, to show side by
            side.
        names: The inputs to show. The default is the 32 most constrained.

    Returns:
        A Plotly figure.
    """
    return Figure(views.ranges(source, names))


@_drawing
def plot_runs(match: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot every run's outputs against their targets, by wave.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        names: The outputs to show, which must be single numbers. The default is the first nine.

    Returns:
        A Plotly figure.

    Raises:
        InputError: If every output is a series or a map. `hm.plot_field` shows those.
    """
    return Figure(views.runs(match, names))


@_drawing
def plot_failures(match: Any) -> Figure:
    """Plot the failed and partial runs among the rest, along the three inputs that best tell them apart.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.

    Returns:
        A Plotly figure.
    """
    return Figure(views.failures(match))


@_drawing
def plot_field(match: Any, output: str | None = None) -> Figure:
    """Plot a field's runs, its band over NROY space and its residuals, against the observations.

    A map is shown as observed, as emulated over NROY space, and as the difference. If that space is empty, the runs of
    the last wave stand in for it.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        output: The field's name, which may be left out if there is only one.

    Returns:
        A Plotly figure.
    """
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
    """Plot the forecast of a field as it really is, from `hm.reality`, beside the simulator's.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        output: The field's name, which may be left out if there is only one.
        at: Other coordinates at which to forecast, given as for `hm.Field`. They must lie among the simulator's. The
            default is the field's own.
        n: The number of draws, 1,000 by default.
        over: A DataFrame of inputs to draw from. The default is a new sample from `hm.posterior`.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
    return Figure(field_views.reality(match, output, at=at, n=n, over=over, seed=seed))


@_drawing
def plot_ruled_out(source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0) -> Figure:
    """Plot the share of the input space that each target rules out, from `hm.ruled_out_by_target`.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        points: The number of uniform points of the input space that are judged, 20,000 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
    return Figure(views.ruled_out(source, wave, points=points, seed=seed))


@_drawing
def plot_conflicts(source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0) -> Figure:
    """Plot the overlap of each pair of targets as a matrix, from `hm.target_conflicts`.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        points: The number of uniform points of the input space that are judged, 20,000 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
    return Figure(views.conflicts(source, wave, points=points, seed=seed))


@_drawing
def plot_validation(match: Any, output: str | None = None, wave: int | None = None) -> Figure:
    """Plot an emulator's predictions of runs that it was not given against their values (the paper's figure 10).

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        output: The output's name, which may be left out if there is only one.
        wave: The number of the wave whose emulator is shown. The default is the last.

    Returns:
        A Plotly figure.
    """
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
    """Plot predictions and implausibility between two points, from `hm.along_line` (the paper's figures 1 and 2).

    Args:
        sources: An emulator or a match, or a dict of them by label.
        start: One end of the line, as a dict by input name, a Series, or a DataFrame of one row.
        end: The other end, in any of the same forms.
        output: The output's name, which may be left out if there is only one. A field stands for its mean over the
            cells, and `"flow[3]"` for one cell.
        target: The `hm.Target` to judge the predictions against. By default, a match uses its own.
        truth: A function from a DataFrame of inputs to output columns by name, whose own curve is drawn too. It is run
            at 201 points.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.

    Returns:
        A Plotly figure.
    """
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
    """Plot each input's first-order and total Sobol indices as bars, from `hm.sobol`.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. `"flow[3]"` names one cell of a field.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: Let the inputs vary over NROY space only. By default they vary over the whole input space.
        points: The number of base points for the integration, at least 128. The cost is `points * (2 * inputs + 2)`
            predictions. The default is as many as 400,000 predictions allow, up to 16,384.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> "bar" in {trace.type for trace in hm.plot_sobol(match, "y", points=1024).data}
        True
    """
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
    """Plot each pair of inputs' second-order Sobol index as a matrix, from `hm.sobol_pairs`.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. `"flow[3]"` names one cell of a field.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: This must be false (the default), as a pair's index is defined only for independent inputs.
        points: The number of base points for the integration, at least 128. The cost is `points * (2 * inputs + 2)`
            predictions. The default is as many as 400,000 predictions allow, up to 16,384.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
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
    """Plot an output's mean along each input, with a 95% band, from `hm.main_effects`.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. A field stands for its mean over the
            cells, and `"flow[3]"` for one cell.
        names: The inputs to move. The default is all that vary.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: Let the inputs vary over NROY space only. By default they vary over the whole input space.
        points: The number of points over which the other inputs are averaged, in each of eight scrambles. The default
            is 256.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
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
    """Plot a histogram of draws of each output, from `hm.uncertainty`, beside any target.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        over: Where the inputs come from. The default is NROY space or, for a lone emulator, the whole input space. A
            dict maps names to SciPy distributions or fixed values, and a tuple of names to a joint distribution; inputs
            that it leaves out are uniform. A DataFrame is taken as the sample of inputs.
        outputs: The name or names of the outputs to show. The default is all that are single numbers.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        n: The number of draws, 10,000 by default. It is not used if `over` is a DataFrame.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.

    Raises:
        InputError: If every output is a series or a map. `hm.plot_field` shows those.
    """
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
    """Plot each input's posterior, from `hm.posterior`, beside its spread over NROY space, with the best fit marked.

    Args:
        source: A match, or an `hm.NROY`.
        names: The inputs to show. The default is the nine most constrained.
        n: The number of draws, 4,000 by default.
        moves: The number of Metropolis steps at each temperature, 20 by default.
        within_nroy: Keep the draws inside NROY space (the default). If this is false, or that space is empty, they
            range over all inputs.
        priors: A frozen SciPy distribution for any input, or a dict of weights for a choice, in place of the problem's
            `priors`. Other inputs are uniform on their own scales.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A Plotly figure.
    """
    return Figure(views.posterior(source, names, n=n, moves=moves, within_nroy=within_nroy, priors=priors, seed=seed))
