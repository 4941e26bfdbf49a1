"""Charts of the input space: NROY space by pairs and by ranges, the true space, failed runs and the posterior."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from hmstudy.analysis.projections import Projections, bin_edges
from hmstudy.problem import Array, Input, Space
from hmstudy.report.charts.panels import Chart, Panel, axis_suffix, nothing, thinned, whiskers
from hmstudy.report.charts.style import (
    GREY,
    INK,
    Spec,
    axis,
    branch_colour,
    colour_bar,
    faded,
    input_axis,
    names_axis,
    plain,
    shades,
    wrapped,
)

# Light where a match is possible and dark where it is not, with a step at the cut-off, which is half way.
IMPLAUSIBILITY_SCALE = [[0, "#fffbe6"], [0.5, "#f6c85f"], [0.5, "#a9a3c2"], [1, "#3f3763"]]


def lattice(view: Projections, space: Space, cutoff: float, colour: str) -> Spec:
    """Chart pairs of inputs, with density below the diagonal, least implausibility above it, and each input on it."""
    names, count = list(view.edges), len(view.edges)
    chart = Chart()
    for place, name in enumerate(names):
        suffix, edges = axis_suffix(place + 1), view.edges[name]
        start, stop = (place + 0.05) / count, (place + 0.95) / count
        scale = input_axis(name, space.free[name], edges[0], edges[-1])
        scale |= {"showgrid": False, "anchor": "free", "position": 0, "tickfont": {"size": 10}}
        scale["title"] |= {"text": wrapped(name, 18), "font": {"size": 12 if len(name) < 13 else 10}}
        # Long labels would run together in a narrow panel.
        upright = count > 2 and max(map(len, scale["ticktext"]), default=0) > 4
        chart.layout[f"xaxis{suffix}"] = scale | {"domain": [start, stop], "tickangle": -90 * upright}
        rows = {"domain": [1 - stop, 1 - start]}
        # The top row's own panel is a histogram, but the heat maps beside it need the input's scale.
        chart.layout[f"yaxis{suffix}"] = scale | rows | {"visible": count > 1}
        chart.layout[f"yaxis{count + place + 1}"] = (
            axis("Relative density", visible=count == 1, rangemode="tozero") | rows
        )
        diagonal = Panel(chart, f"x{suffix}", f"y{count + place + 1}")
        diagonal.steps(edges, view.marginals[name], colour, hover=f"{plain(name)} = %{{x}}<br>%{{y:.2f}} times uniform")
    for a, b in view.density:
        density = np.where(view.density[a, b] > 0, 100 * view.density[a, b], np.nan)
        _heat(chart, view, a, b, density.T, "coloraxis", "%{z:.3~g}% not ruled out")
    for (a, b), least in view.least.items():
        _heat(chart, view, b, a, least.clip(max=1e6), "coloraxis2", "least implausibility %{z:,.3~r}")
    densest = 100 * max((float(np.quantile(grid, 0.99)) for grid in view.density.values()), default=0)
    lower, upper = ({"len": 0.46, "y": middle} for middle in (0.25, 0.75))
    scales = {
        "coloraxis": {"colorscale": shades(colour), "cmin": 0, "cmax": densest or 100}
        | {"colorbar": colour_bar("NROY density", ticksuffix="%", **lower)},
        "coloraxis2": _implausibility_scale(view, cutoff) | {"colorbar": colour_bar("Least implausibility", **upper)},
    }
    side = max(140 + 125 * count, 480 if count > 1 else 0)
    size = {
        "height": side,
        "showlegend": False,
        "meta": {"widths": [max(200 + 105 * count, 500 * (count > 1)), max(side + 160, 600)]},
    }
    return {"data": chart.data, "layout": chart.layout | scales | size}


def _implausibility_scale(view: Projections, cutoff: float) -> Spec:
    """Return the colour scale of implausibility. If nothing matches, its dark half is stretched over the values.

    That shows where a match comes nearest.
    """
    cells = np.concatenate([grid.ravel() for grid in view.least.values()] or [np.zeros(1)]).clip(max=1e6)
    if cells.min() < cutoff:
        return {"colorscale": IMPLAUSIBILITY_SCALE, "cmin": 0, "cmax": 2 * cutoff}
    dark = [[0, IMPLAUSIBILITY_SCALE[2][1]], IMPLAUSIBILITY_SCALE[3]]
    return {"colorscale": dark, "cmin": cells.min(), "cmax": max(np.quantile(cells, 0.9), 1.1 * cells.min())}


def _heat(chart: Chart, view: Projections, across: str, up: str, cells: Array, scale: str, reading: str) -> None:
    x, y = (axis_suffix(list(view.edges).index(name) + 1) for name in (across, up))
    hover = f"{plain(across)} = %{{x:,.6~g}}<br>{plain(up)} = %{{y:,.6~g}}<br>{reading}"
    grid: Spec = {"x": view.edges[across], "y": view.edges[up], "z": cells, "coloraxis": scale, "hoverongaps": False}
    panel = Panel(chart, f"x{x}", f"y{y}")
    panel.add("heatmap", hover=hover, **grid)
    if scale == "coloraxis":
        panel.frame()


def ranges(by_label: Mapping[str, pd.DataFrame], space: Space, names: list[str], colours: list[str]) -> Spec:
    """Chart each input's range by wave or match, as a line from lowest to highest and a bar over the middle 90%."""
    chart, count = Chart(height=max(len(names) * (8 * len(by_label) + 12), 80)), len(by_label)
    x_axis = axis("Position in the input's range", ticksuffix="%", range=[-1, 101])
    panel = chart.panel(x_axis, names_axis([plain(name) for name in names]))
    for place, ((label, table), colour) in enumerate(zip(by_label.items(), colours, strict=True)):
        values = table.loc[names, ["low", "p05", "median", "p95", "high"]].to_numpy()
        low, p05, median, p95, high = np.transpose(
            [_position(space.inputs[name], row) for name, row in zip(names, values, strict=True)]
        )
        heights = np.arange(len(names)) + 0.75 * ((place + 0.5) / count - 0.5)
        thin, thick = whiskers(median, low, high, colour), whiskers(median, p05, p95, colour) | {"thickness": 5}
        panel.dots(median, heights, {"opacity": 0}, error_x=thin, legendgroup=plain(label))
        panel.dots(
            median,
            heights,
            {"color": colour, "size": 7, "line": {"color": "white", "width": 1}},
            label,
            f"%{{text}}, {plain(label)}<br>%{{customdata[0]:,.6~g}} to %{{customdata[4]:,.6~g}}"
            "<br>median %{customdata[2]:,.6~g}",
            text=[plain(name) for name in names],
            customdata=values,
            error_x=thick,
        )
    return chart.spec()


def _position(limits: Input, values: Array) -> Array:
    low, high = limits.to_cube(np.array([limits.low, limits.high], float))
    return 100 * (limits.to_cube(values) - low) / (high - low)


def _scatter_pairs(space: Space, names: list[str], layers: list[tuple[str, pd.DataFrame, Spec]]) -> Spec:
    """Chart each layer's points for every pair of inputs. With only one input, each layer has a row of its own."""
    chart = Chart(columns=3, height=230 if len(names) > 1 else 110)
    axes = {name: input_axis(name, limits, limits.low, limits.high, 0.08) for name, limits in space.free.items()}
    layers = [(label, space.as_numbers(points), marker) for label, points, marker in layers]
    for a, b in list(combinations(names, 2)) or [(names[0], "")]:
        panel = chart.panel(axes[a], axes[b] if b else names_axis([label for label, _, _ in layers]))
        for row, (label, points, marker) in enumerate(layers):
            hover = f"{plain(label)}<br>{plain(a)} = %{{x}}" + (f"<br>{plain(b)} = %{{y}}" if b else "")
            if len(points := thinned(points, 700)):
                panel.dots(points[a], points[b] if b else np.full(len(points), row), marker, label, hover)
    chart.layout["legend"]["itemsizing"] = "constant"
    return chart.spec()


def true_space(
    space: Space, names: list[str], branch: str, sample: pd.DataFrame, true: pd.DataFrame, kept: Array
) -> Spec:
    """Chart a database's truly matching runs over a sample of NROY space (the paper's figures 8 and 9)."""
    layers = [
        (f"NROY space of {branch}", sample, {"color": faded(branch_colour(branch), 0.45), "size": 5}),
        ("true NROY space", true[kept], {"color": INK, "size": 6, "line": {"color": "white", "width": 0.6}}),
        ("true, but ruled out", true[~kept], {"color": "#882255", "size": 7, "symbol": "x"}),
    ]
    return _scatter_pairs(space, names, layers)


def failures(space: Space, runs: pd.DataFrame) -> Spec:
    """Chart the failed and partial runs among the rest, along the inputs that best tell them apart."""
    failed = (runs["status"] != "ok").to_numpy()
    if not failed.any():
        return nothing("No run failed")
    apart = (space.as_numbers(runs).rank(pct=True)[failed].mean() - 0.5).abs()
    layers = [
        ("finished", runs[~failed], {"color": faded(GREY, 0.5), "size": 4}),
        ("lacks an output", runs[runs["status"] == "partial"], {"color": INK, "size": 7, "symbol": "circle-open"}),
        ("failed", runs[runs["status"] == "failed"], {"color": INK, "size": 7, "symbol": "x"}),
    ]
    return _scatter_pairs(space, list(apart.nlargest(3).index), [layer for layer in layers if len(layer[1])])


def posterior(
    space: Space, names: list[str], draws: pd.DataFrame, nroy: pd.DataFrame, best: pd.Series, colour: str
) -> Spec:
    chart = Chart(columns=3, height=150)
    draws, nroy, best = space.as_numbers(draws), space.as_numbers(nroy), space.as_numbers(best.to_frame().T).iloc[0]
    for name in names:
        limits = space.free[name]
        samples = [("NROY space", nroy[name], GREY), ("posterior", draws[name], colour)]
        shown = limits.to_cube(np.concatenate([nroy[name], draws[name], [best[name]]]).astype(float))
        edges = bin_edges(limits, shown.min() - 1e-9, shown.max() + 1e-9)
        panel = chart.panel(
            input_axis(name, limits, edges[0], edges[-1], 0.03),
            axis("Share of draws", ticksuffix="%", rangemode="tozero"),
        )
        for label, values, shade in samples:
            if len(values):
                shares = 100 * np.histogram(values, edges)[0] / len(values)
                panel.steps(edges, shares, shade, label, f"{plain(name)} = %{{x}}<br>{label}: %{{y:.1f}}% of draws")
        panel.rule("x", float(best[name]), "best fit", dash="dot")
    return chart.spec()
