"""Charts of series and maps beside their observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hmstudy.problem import Array
from hmstudy.problem.coordinates import Coordinates
from hmstudy.report.charts.panels import Chart, Panel, floats
from hmstudy.report.charts.style import GREY, INK, Spec, axis, colour_bar, faded, plain

MOST_POINTS, MOST_PIXELS, MOST_DOTS = 500, 100, 2000
MOST_SDS, MOST_TICKS = 4, 8
DIVERGING = [[0, "#2166ac"], [0.5, "#f7f7f7"], [1, "#b2182b"]]


def shown_cells(at: Coordinates) -> Array:
    """Return the cells that a chart shows: a series in order, or a map as a grid. Many cells are thinned evenly.

    Of a grid with more than two axes, the middle slice of the leading ones is shown.
    """
    if is_series(at):
        order = np.argsort(_along(at), kind="stable")
        return order[_evenly(len(order), MOST_POINTS)]
    if not at.grid:
        return _evenly(len(at), MOST_DOTS)
    cells = np.arange(len(at)).reshape(at.shape)[tuple(length // 2 for length in at.shape[:-2])]
    return cells[np.ix_(*(_evenly(length, MOST_PIXELS) for length in cells.shape))]


def is_series(at: Coordinates) -> bool:
    return len(at.columns) == 1


def _evenly(count: int, most: int) -> Array:
    return np.arange(0, count, -(-count // most))


def _along(at: Coordinates) -> Array:
    return at.points[:, 0]


def _name(at: Coordinates, number: int) -> str:
    return at.names[number] if at.names else "Coordinate" + f" {number % len(at.columns) + 1}" * (not is_series(at))


def _axis(at: Coordinates, number: int, **options: Any) -> Spec:
    """Return the axis of one coordinate, with a few of its own values as ticks if they are dates or labels."""
    if at.dated and (at.dated[number] or at.labels[number]):
        levels = np.unique(at.columns[number])
        ticks = levels[_evenly(len(levels), MOST_TICKS)]
        texts = [plain(str(each).removesuffix("T00:00:00")) for each in at.as_given(number, ticks)]
        options |= {"tickvals": ticks.tolist(), "ticktext": texts}
    return axis(_name(at, number), separatethousands=False, **options)  # It may be in years.


class Series:
    """One panel of curves along a field's one coordinate."""

    def __init__(self, chart: Chart, name: str, at: Coordinates, title: str = "", y: Spec | None = None) -> None:
        self.panel: Panel = chart.panel(_axis(at, 0), y or axis(name), title)
        self.hover = f"{plain(_name(at, 0))} %{{x}}<br>%{{y:,.6~g}}"

    def runs(self, x: Array, curves: Array, colour: str, label: str) -> None:
        """Draw curves, which have a row each, as one trace."""
        gaps = np.full((len(curves), 1), np.nan)
        xs, ys = np.hstack([np.tile(x, (len(curves), 1)), gaps]), np.hstack([curves, gaps])
        self.panel.line(xs.ravel(), ys.ravel(), colour, label, line={"width": 0.8})

    def spread(self, x: Array, draws: Array, colour: str, label: str, dash: str = "solid") -> None:
        """Draw the median of draws, which have a row each, inside their middle 95%."""
        low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        given = np.isfinite(middle)
        self.panel.band(x[given], low[given], high[given], colour, label)
        self.panel.line(x, middle, colour, label, self.hover, line={"dash": dash})

    def observations(self, x: Array, values: Array) -> None:
        if np.isfinite(values).any():
            self.panel.dots(x, values, {"color": INK, "size": 4}, "observed", self.hover)


def series(
    name: str,
    at: Coordinates,
    observed: Array,
    runs: Mapping[str, Array],
    spreads: Mapping[str, Array],
    residuals: Array | None,
    colour: str,
) -> Spec:
    """Chart runs and bands against an observed series. Arrays hold the `shown_cells`; the last spread leads."""
    chart, x = Chart(height=230), _along(at)[shown_cells(at)]
    curves = Series(chart, name, at)
    for (label, rows), shade in zip(list(runs.items())[::-1], (faded(colour, 0.3), faded(GREY, 0.3)), strict=False):
        curves.runs(x, rows, shade, label)
    chart.data.reverse()
    for number, (label, draws) in enumerate(spreads.items(), 1):
        curves.spread(x, draws, *((colour, label) if number == len(spreads) else (GREY, label, "dash")))
    curves.observations(x, observed)
    if residuals is not None:
        reach = 1.1 * np.nanmax(np.abs(residuals), initial=3)
        below = Series(chart, name, at, y=axis("Residual, in sds", range=[-reach, reach]))
        below.panel.stripe("y", -2, 2)
        below.panel.dots(x, residuals, {"color": INK, "size": 4}, hover=below.hover)
    return chart.spec()


def maps(name: str, at: Coordinates, values: Mapping[str, Array], last: tuple[str, Array, bool] | None) -> Spec:
    """Chart maps of `values` on one colour scale. Arrays hold the `shown_cells`.

    `last` is one more map with a scale of its own: its title, its values, and whether they are residuals in sds.
    """
    chart, finite = Chart(columns=3, height=220), np.concatenate([each[np.isfinite(each)] for each in values.values()])
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    bar = {"len": 0.5, "y": 1, "yanchor": "top"} if last else {}
    chart.layout["coloraxis"] = {
        "colorscale": "Viridis",
        "cmin": low,
        "cmax": high,
        "colorbar": colour_bar(plain(name), **bar),
    }
    for title, each in values.items():
        _map(chart, at, title, each, "coloraxis")
    if last:
        title, each, signed = last
        scale = {"colorscale": DIVERGING, "cmin": -MOST_SDS, "cmax": MOST_SDS} if signed else {"colorscale": "Oranges"}
        chart.layout["coloraxis2"] = scale | {
            "colorbar": colour_bar("Sds" if signed else "Sd", len=0.5, y=0, yanchor="bottom")
        }
        _map(chart, at, title, each, "coloraxis2")
    return chart.spec()


def _map(chart: Chart, at: Coordinates, title: str, values: Array, scale: str) -> None:
    """Add a map whose last coordinate goes across, as in an array of latitude by longitude."""
    cells, across, down = shown_cells(at), plain(_name(at, -1)), plain(_name(at, -2))
    panel = chart.panel(_axis(at, -1, showgrid=False), _axis(at, -2, showgrid=False), title)
    hover, (y, x) = f"{down} %{{y}}, {across} %{{x}}<br>", np.moveaxis(at.points[cells][..., -2:], -1, 0)
    if at.grid:
        image: Spec = {"x": floats(x[0]), "y": floats(y[:, 0]), "z": values.reshape(cells.shape).astype(np.float32)}
        panel.add("heatmap", hover=hover + "%{z:,.6~g}", coloraxis=scale, hoverongaps=False, **image)
    else:
        given = np.isfinite(values)
        panel.dots(
            x[given], y[given], {"color": values[given], "coloraxis": scale}, hover=hover + "%{marker.color:,.6~g}"
        )
