"""Charts of outputs beside their targets: runs, what each target rules out, forecasts, and NROY space's make-up."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.composition import Composition
from hmstudy.problem import Array, Target
from hmstudy.report.charts.panels import Chart, nothing, readable_range, thinned
from hmstudy.report.charts.style import (
    INK,
    Spec,
    axis,
    branch_colour,
    branch_dash,
    colour_bar,
    faded,
    log_axis,
    names_axis,
    plain,
    wave_axis,
)
from hmstudy.report.wording import percent
from hmstudy.simulators import reservoir

MAX_DOTS = 4000
MAX_BARS = 20
MAX_MATRIX_NAMES = 12


def runs(table: pd.DataFrame, outputs: list[str], targets: Mapping[str, Target], cutoff: float, colour: str) -> Spec:
    chart = Chart(columns=2 if len(outputs) in (2, 4) else 3, height=220)
    table = table.assign(wave=table["wave"] + np.random.default_rng(0).uniform(-0.28, 0.28, len(table)))
    for name in outputs:
        made = table[np.isfinite(table[name].to_numpy(float))]
        shown = readable_range(made[name], targets.get(name))
        panel = chart.panel(wave_axis(round(table["wave"].max())), axis(name, range=shown))
        beyond = ~made[name].between(*shown)
        layers = [
            ("run", thinned(made[~beyond], MAX_DOTS // len(outputs)), {"color": faded(colour, 0.5), "size": 4}),
            ("off the scale", thinned(made[beyond], 100), {"color": INK, "size": 8, "symbol": "diamond-open"}),
        ]
        for label, rows, marker in layers:
            if len(rows):
                hover = f"run %{{customdata[0]}}<br>{plain(name)} = %{{customdata[1]:,.6~g}}"
                values = {"customdata": rows[["run", name]].to_numpy(float), "cliponaxis": False}
                panel.dots(rows["wave"], rows[name].clip(*shown), marker, label, hover, **values)
        if name in targets:
            panel.target("y", targets[name], cutoff, shown)
    return chart.spec()


def ruled_out(table: pd.DataFrame, colour: str) -> Spec:
    table = table.nlargest(MAX_BARS, "ruled_out")
    labels = [plain(name) for name in table.index]
    chart = Chart(height=max(26 * len(labels), 60))
    panel = chart.panel(axis("Share of the input space ruled out", ticksuffix="%", range=[0, 100]), names_axis(labels))
    for column, label, shade in (
        ("ruled_out", "by this target", faded(colour, 0.35)),
        ("alone", "by it alone", colour),
    ):
        bars: Spec = {
            "x": 100 * table[column].to_numpy(),
            "y": np.arange(len(labels)),
            "orientation": "h",
            "width": 0.65,
        }
        if column == "ruled_out":
            bars["text"] = [
                f"keeps {percent(1 - share, 2)}" if share < 1 else "keeps none tried" for share in table[column]
            ]
            bars |= {"textposition": "auto", "textfont": {"size": 11, "color": INK}, "textangle": 0}
        hover = f"%{{hovertext}}<br>%{{x:.3~g}}% ruled out {label}"
        panel.add("bar", label, hover, marker={"color": shade}, hovertext=labels, **bars)
    return chart.spec()


def pair_matrix(values: pd.Series, form: str, meaning: str, shade: Callable[[Array], Array], **colours: Any) -> Spec:
    """Chart a value for each pair of names as a matrix's lower triangle. Of many names, the first pairs' are shown."""
    names = list(dict.fromkeys(name for pair in values.index for name in pair))[:MAX_MATRIX_NAMES]
    square = values.unstack().reindex(index=names, columns=names).to_numpy(float)
    cells = np.where(np.tri(len(names), k=-1, dtype=bool), np.fmax(square, square.T), np.nan)[1:, :-1]
    across, down = [plain(name) for name in names[:-1]], [plain(name) for name in names[1:]]
    chart = Chart(height=max(34 * len(down), 130) + 4 * min(max(map(len, names)), 30))
    chart.panel(names_axis(across, downwards=False), names_axis(down)).add(
        "heatmap",
        hover=f"%{{hovertext}}<br>{meaning}: %{{text}}",
        z=shade(cells),
        text=[["" if np.isnan(cell) else form.format(cell) for cell in row] for row in cells],
        hovertext=[[f"{a} with {b}" for a in across] for b in down],
        texttemplate="%{text}",
        textfont={"size": 11},
        xgap=2,
        ygap=2,
        hoverongaps=False,
        **colours,
    )
    spec = chart.spec()
    spec["layout"]["meta"]["widths"] = [200 + 36 * len(names), 380 + 50 * len(names)]
    return spec


def conflicts(table: pd.DataFrame) -> Spec:
    if table.empty:
        return nothing("One target has no other to conflict with")
    overlap = table["overlap"].where(table["verdict"] != "conflict", 0)
    if overlap.isna().all():
        return nothing("The targets keep too little of the input space for their overlaps to be measured")
    return pair_matrix(
        overlap,
        "{:.2f}",
        "overlap",
        lambda cells: np.log2(cells.clip(1 / 8, 8)),
        colorscale=[[0, "#762a83"], [0.5, "#f0f0f0"], [1, "#1b7837"]],
        zmin=-3,
        zmax=3,
        colorbar=colour_bar("Overlap", tickvals=[-3, 0, 3], ticktext=["≤ 1/8", "1", "≥ 8"]),
    )


def uncertainty(draws: pd.DataFrame, targets: Mapping[str, Target], cutoff: float, colour: str) -> Spec:
    chart = Chart(columns=3, height=170)
    for name in draws:
        shown = readable_range(draws[name], targets.get(name))
        counts, edges = np.histogram(draws[name], 30, readable_range(draws[name]))  # type: ignore[arg-type]
        panel = chart.panel(axis(name, range=shown), axis("Share of draws", ticksuffix="%", rangemode="tozero"))
        hover = f"{plain(name)} = %{{x}}<br>%{{y:.1f}}% of draws"
        panel.steps(edges, 100 * counts / max(len(draws), 1), colour, "emulated output", hover)
        if name in targets:
            panel.target("x", targets[name], cutoff, shown)
    return chart.spec()


def composition(found: Composition) -> Spec:
    """Chart an output's weighted density over NROY space (the paper's figure 5).

    Branches can differ a hundredfold in spread, so density is on a log axis.
    """
    chart = Chart(columns=2, height=220)
    for wave, curves in found.densities.groupby("wave"):
        peaks = np.log10(curves.groupby("branch")["density"].max())
        shown = np.array([peaks.min() - 2, peaks.max() + 0.2])
        y_axis = log_axis("Weighted density", 10**shown, range=list(shown))
        visible = curves.loc[curves["density"] > 10 ** shown[0], "value"]
        x_axis = axis(found.output, range=readable_range([visible.min(), visible.max()], found.target))
        panel = chart.panel(x_axis, y_axis, f"After wave {wave}")
        for branch, rows in curves.groupby("branch", sort=False):
            hover = f"{plain(branch)}<br>{plain(found.output)} = %{{x}}<br>density %{{y:.3~g}}"
            dash = {"dash": branch_dash(branch)}
            panel.line(rows["value"], rows["density"], branch_colour(branch), branch, hover, line=dash)
        for end in {found.target.low, found.target.high} - {-np.inf, np.inf}:
            panel.rule("x", end, "target")
    return chart.spec()


def observed_series(targets: Mapping[str, Target]) -> Spec:
    """Chart the reservoir's three series at the truth case, and the values matched (the paper's figure 6)."""
    chart, series = Chart(columns=3, height=200), reservoir.observed_series()
    for column, label in reservoir.SERIES.items():
        panel = chart.panel(axis("Month", dtick=6), axis(label))
        panel.line(series["month"], series[column], INK, "our truth case", "month %{x}: %{y}")
        for name, (of_series, month) in reservoir.STATISTICS.items():
            if of_series == column and name in targets:
                marker = {"color": "white", "size": 10, "line": {"color": INK, "width": 2}}
                panel.dots(month, targets[name].value, marker, "matched", f"{name} = %{{y}}")
    return chart.spec()
