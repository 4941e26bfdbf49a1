"""A figure as a grid of panels. The report's script reflows the grid to the width of the window."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmstudy.problem import Array, Target
from hmstudy.report.charts.style import GREY, INK, PALE, Spec, axis, base_layout, faded, plain

ROW_GAP, COLUMN_GAP, SHARED_GAP = 78, 80, 24
USUAL_WIDTH = 950


class Chart:
    def __init__(self, columns: int = 1, height: int = 240, shared_rows: bool = False) -> None:
        """Start a chart with panels `height` pixels high. With `shared_rows`, only a row's first has y labels."""
        self.columns, self.height, self.shared_rows = columns, height, shared_rows
        self.data: list[Spec] = []
        self.layout = base_layout(height)
        self.panels = 0
        self._in_legend: set[str] = set()

    def panel(self, x: Spec, y: Spec, title: str = "") -> "Panel":
        repeats_labels = self.shared_rows and self.panels % self.columns > 0
        self.panels += 1
        suffix = axis_suffix(self.panels)
        self.layout[f"xaxis{suffix}"] = x
        self.layout[f"yaxis{suffix}"] = y | {"showticklabels": False} if repeats_labels else y
        panel = Panel(self, f"x{suffix}", f"y{suffix}")
        if title:
            panel.note(f"<b>{plain(title)}</b>", x=0, y=1, xanchor="left", yanchor="bottom")
        return panel

    def legend_entry(self, name: str) -> Spec:
        """Return a trace's legend settings, such that all traces of one name share an entry across the panels."""
        new = bool(name) and name not in self._in_legend
        self._in_legend.add(name)
        return {"name": plain(name), "legendgroup": plain(name), "showlegend": new}

    def spec(self) -> Spec:
        if not self.data:
            return nothing("There are no points to show")
        return self.laid_out()

    def laid_out(self) -> Spec:
        columns = min(self.columns, self.panels)
        rows, gap = math.ceil(self.panels / columns), SHARED_GAP if self.shared_rows else COLUMN_GAP
        grid = {"rows": rows, "columns": columns, "pattern": "independent"}
        grid |= {"xgap": gap * columns / (USUAL_WIDTH + gap), "ygap": ROW_GAP / (self.height + ROW_GAP)}
        flow = {"panels": self.panels, "height": self.height, "gaps": [gap, ROW_GAP], "sharedRows": self.shared_rows}
        # Room for the legend, and for the title of a panel.
        top = 16 + 26 * any(self._in_legend) + 16 * bool(self.layout["annotations"])
        sized = {"grid": grid, "height": rows * (self.height + ROW_GAP) + top - 30, "meta": {"flow": flow}}
        legend = {"showlegend": any(self._in_legend), "margin": self.layout["margin"] | {"t": top}}
        return {"data": self.data, "layout": self.layout | sized | legend}


def axis_suffix(number: int) -> str:
    return str(number) if number > 1 else ""


def nothing(reason: str) -> Spec:
    """Return a figure that has no data and shows only the reason why."""
    chart = Chart(height=40)
    chart.panel(axis(visible=False), axis(visible=False)).note(plain(reason))
    spec = chart.laid_out()
    spec["layout"]["meta"]["reason"] = reason
    return spec


@dataclass(frozen=True)
class Panel:
    chart: Chart
    x: str
    y: str

    def add(self, kind: str, name: str = "", hover: str = "", **trace: Any) -> None:
        """Add a trace to the panel. `hover` is a template, so users' text in it must have been through `plain`."""
        label = {"hovertemplate": f"{hover}<extra></extra>"} if hover else {"hoverinfo": "skip"}
        place = {"type": kind, "xaxis": self.x, "yaxis": self.y}
        self.chart.data.append(place | self.chart.legend_entry(name) | label | trace)

    def dots(self, x: Any, y: Any, marker: Spec, name: str = "", hover: str = "", **trace: Any) -> None:
        self.add(
            "scatter", name, hover, **{"x": floats(x), "y": floats(y), "mode": "markers", "marker": marker} | trace
        )

    def line(self, x: Any, y: Any, colour: str, name: str = "", hover: str = "", **trace: Any) -> None:
        style = {"color": colour, "width": 2} | trace.pop("line", {})
        mode = "lines+markers" if "marker" in trace else "lines"
        self.add("scatter", name, hover, x=floats(x), y=floats(y), mode=mode, line=style, **trace)

    def band(self, x: Any, low: Any, high: Any, colour: str, group: str = "") -> None:
        x, low, high = floats(x), floats(low), floats(high)
        outline: Spec = {"x": np.concatenate([x, x[::-1]]), "y": np.concatenate([low, high[::-1]]), "mode": "none"}
        self.add("scatter", fill="toself", fillcolor=faded(colour, 0.16), legendgroup=plain(group), **outline)

    def steps(self, edges: Array, heights: Array, colour: str, name: str = "", hover: str = "") -> None:
        """Draw a histogram as a filled line of steps, which unlike bars is right on a log axis too."""
        filled = {"fill": "tozeroy", "fillcolor": faded(colour, 0.25), "line": {"shape": "hv", "width": 1.5}}
        self.line(edges, np.append(heights, heights[-1]), colour, name, hover, **filled)

    def rule(self, along: str, at: float, name: str = "", dash: str = "dash", colour: str = INK) -> None:
        """Draw a line across the panel, at a value of the `along` axis."""
        self._shape(along, at, at, name, type="line", line={"color": colour, "width": 1.2, "dash": dash})

    def stripe(self, along: str, low: float, high: float, name: str = "") -> None:
        self._shape(along, low, high, name, type="rect", line={"width": 0}, fillcolor=faded(GREY, 0.22), layer="below")

    def target(self, along: str, target: Target, cutoff: float, shown: list[float]) -> None:
        """Mark the target, and shade the outputs within the `shown` range that would match it."""
        reach = cutoff * math.sqrt(target.variance)
        self.stripe(along, max(target.low - reach, shown[0]), min(target.high + reach, shown[1]), "matching outputs")
        for end in {target.low, target.high} - {-math.inf, math.inf}:
            self.rule(along, end, "target")

    def frame(self) -> None:
        whole = {"xref": f"{self.x} domain", "yref": f"{self.y} domain", "x0": 0, "x1": 1, "y0": 0, "y1": 1}
        self.chart.layout["shapes"].append(whole | {"type": "rect", "line": {"color": PALE, "width": 1}})

    def _shape(self, along: str, low: float, high: float, name: str, **shape: Any) -> None:
        across = "y" if along == "x" else "x"
        place = {f"{along}ref": getattr(self, along), f"{along}0": low, f"{along}1": high}
        place |= {f"{across}ref": f"{getattr(self, across)} domain", f"{across}0": 0, f"{across}1": 1}
        self.chart.layout["shapes"].append(place | self.chart.legend_entry(name) | shape)

    def note(self, text: str, **options: Any) -> None:
        place = {"xref": f"{self.x} domain", "yref": f"{self.y} domain", "x": 0.5, "y": 0.5, "showarrow": False}
        self.chart.layout["annotations"].append(place | {"text": text} | options)


def floats(values: Any) -> Array:
    return np.atleast_1d(np.asarray(values, float))


def whiskers(value: Any, low: Any, high: Any, colour: str) -> Spec:
    above, below = floats(high) - floats(value), floats(value) - floats(low)
    lengths = {"array": np.nan_to_num(above.clip(0)), "arrayminus": np.nan_to_num(below.clip(0))}
    return lengths | {"color": colour, "thickness": 1.3, "width": 0}


def thinned(rows: Any, most: int) -> Any:
    """Return at most `most` evenly spaced rows of a table, including the first and the last."""
    return rows if len(rows) <= most else rows.iloc[np.linspace(0, len(rows) - 1, most).astype(int)]


def readable_range(values: Any, target: Target | None = None) -> list[float]:
    """Return an axis range that covers the values and the target, without outliers that would flatten the rest."""
    values = floats(values)
    values = values[np.isfinite(values)]
    ends = [] if target is None else [end for end in (target.low, target.high) if math.isfinite(end)]
    if len(values):
        low, high = np.quantile(values, [0.02, 0.98], method="nearest")
        usual = values[(values >= low - 3 * (high - low)) & (values <= high + 3 * (high - low))]
        ends += [usual.min(), usual.max()]
    low, high = min(ends, default=0), max(ends, default=0)
    # A spread at the level of rounding is none, and Plotly cannot draw it.
    margin = 0.06 * (high - low) if high - low > 1e-11 * abs(low) else 0.1 * abs(low) or 1
    return [float(low - margin), float(high + margin)]
