"""Charts of what emulators say and whether to believe them: validation, lines through the space, and sensitivity."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject
from hmstudy.emulators.diagnostics import Z_95, inside_95
from hmstudy.problem import Array, Space, Target
from hmstudy.report.charts.outputs import MAX_BARS, pair_matrix
from hmstudy.report.charts.panels import Chart, nothing, readable_range, thinned, whiskers
from hmstudy.report.charts.style import (
    GREY,
    INK,
    Spec,
    axis,
    colour_bar,
    faded,
    input_axis,
    names_axis,
    plain,
    shades,
)

MAX_ERROR_SHOWN = 8


def validation(table: pd.DataFrame, output: str, colour: str) -> Spec:
    """Chart predicted against simulated values (the paper's figure 10), with the standardised errors beside them.

    The second panel is needed because a good emulator's error bars are too small to see.
    """
    chart = Chart(columns=2, height=210)
    for check, rows in table.dropna(subset="error").groupby("check"):
        title = f"{check.capitalize()}: {inside_95(rows['error']).mean():.0%} of {len(rows):,} inside"
        rows = thinned(rows.sort_values("error"), 250)
        shown = readable_range(pd.concat([rows["observed"], rows["mean"]]))
        reach = min(max(rows["error"].abs().max(), 3), MAX_ERROR_SHOWN) + 0.4
        values = chart.panel(
            axis(f"{output}, simulated", range=shown), axis(f"{output}, predicted", range=shown), title
        )
        errors = chart.panel(
            axis(f"{output}, predicted", range=shown), axis("Standardised error", range=[-reach, reach])
        )
        values.line(shown, shown, GREY, line={"width": 1})
        errors.stripe("y", -Z_95, Z_95)
        for outside, part in rows.groupby(~inside_95(rows["error"])):
            label = f"{'outside' if outside else 'inside'} the 95% interval"
            marker = {"color": INK, "size": 7, "symbol": "x"} if outside else {"color": faded(colour, 0.7), "size": 5}
            mean, margin = part["mean"].clip(*shown), Z_95 * np.sqrt(part["variance"])
            hover = f"{plain(output)} = %{{customdata[0]:,.6~g}}<br>predicted %{{customdata[1]:,.6~g}}"
            hover += "<br>standardised error %{customdata[2]:.3~g}"
            exact = {"customdata": part[["observed", "mean", "error"]].to_numpy(float)}
            bars = whiskers(mean, mean - margin, mean + margin, faded(INK if outside else colour, 0.25))
            values.dots(part["observed"].clip(*shown), mean, marker, label, hover, error_y=bars, **exact)
            errors.dots(mean, part["error"].clip(-MAX_ERROR_SHOWN, MAX_ERROR_SHOWN), marker, label, hover, **exact)
    return chart.spec()


def line(
    table: pd.DataFrame,
    subject: Subject,
    output: str,
    target: Target | None,
    colours: Mapping[str, str],
    truth: Array | None,
) -> Spec:
    """Chart predictions with 99% bounds, and implausibility, along a line (the paper's figures 1 and 2).

    If there is only one input, the horizontal axis shows its value.
    """
    chart, cutoff, x_axis = Chart(columns=2), subject.rule.cutoff, axis("Position along the line")
    if subject.space.dimension == 1 and not any(each.choices for each in subject.space.free.values()):
        ((name, limits),) = subject.space.free.items()
        table = table.assign(position=table.get(f"{name} (input)", table[name]))
        x_axis = input_axis(name, limits, table["position"].min(), table["position"].max())
    shown, lines = (
        readable_range(table[["low", "high"]].to_numpy().ravel(), target),
        table.groupby("emulator", sort=False),
    )
    predictions = chart.panel(x_axis, axis(output, range=shown))
    for label, rows in lines:
        hover = f"{plain(label)}: {plain(output)} = %{{y}}"
        predictions.band(rows["position"], rows["low"], rows["high"], colours[label], label)
        predictions.line(rows["position"], rows["mean"], colours[label], label, hover)
    if truth is not None:
        predictions.line(
            table["position"][: len(truth)], truth, INK, "true function", "true: %{y}", line={"dash": "dot"}
        )
    if target is not None:
        predictions.target("y", target, cutoff, shown)
        top = min(max(table["implausibility"].max(), cutoff) * 1.1, 5 * cutoff)
        scores = chart.panel(x_axis, axis("Implausibility", range=[0, top]))
        for label, rows in lines:
            hover = f"{plain(label)}: %{{y:,.3~r}}"
            scores.line(rows["position"], rows["implausibility"].clip(upper=1e3), colours[label], label, hover)
        scores.rule("y", cutoff, "cut-off", colour=GREY)
    return chart.spec()


def by_importance(indices: pd.DataFrame) -> pd.DataFrame:
    return indices.iloc[np.argsort(-indices[["first", "total"]].max(axis=1).to_numpy(), kind="stable")]


def sobol(table: pd.DataFrame, output: str, colour: str) -> Spec:
    table = by_importance(table).head(MAX_BARS)
    labels = [plain(name) for name in table.index]
    chart = Chart(height=max(28 * len(labels), 70))
    panel = chart.panel(axis(f"Variance of {output}", ticksuffix="%", rangemode="tozero"), names_axis(labels))
    for name, label, offset, shade in (
        ("first", "alone", -0.19, colour),
        ("total", "in all", 0.19, faded(colour, 0.35)),
    ):
        value, low, high = (100 * table[f"{name}{part}"].to_numpy() for part in ("", "_low", "_high"))
        panel.add(
            "bar",
            f"{label} ({'first order' if name == 'first' else name})",
            f"%{{hovertext}}, {label}: %{{x:.1f}}% (%{{customdata[0]:.1f}}% to %{{customdata[1]:.1f}}%)",
            x=value,
            y=np.arange(len(labels)) + offset,
            orientation="h",
            width=0.36,
            marker={"color": shade},
            error_x=whiskers(value, low, high, INK),
            hovertext=labels,
            customdata=np.column_stack([low, high]),
        )
    return chart.spec()


def sobol_pairs(table: pd.DataFrame, colour: str) -> Spec:
    if table.empty:
        return nothing("One input has no other to interact with")
    shares = 100 * table["second"]
    scale = {"colorscale": shades(colour), "zmin": 0, "zmax": max(1.5 * shares.max(), 5)}
    bar = colour_bar("Variance", ticksuffix="%")
    return pair_matrix(shares, "{:.1f}%", "share of the variance", np.asarray, colorbar=bar, **scale)


def main_effects(table: pd.DataFrame, space: Space, output: str, colour: str) -> Spec:
    chart, shown = Chart(columns=3, height=160), readable_range([table["low"].min(), table["high"].max()])
    for name, rows in table.groupby("input", sort=False):
        limits = space.free[name]
        rows = rows.assign(
            value=limits.numbers_of(rows["value"], name) if limits.choices else rows["value"].astype(float)
        )
        panel = chart.panel(
            input_axis(name, space.free[name], rows["value"].min(), rows["value"].max(), 0.08),
            axis(output, range=shown),
        )
        panel.band(rows["value"], rows["low"], rows["high"], colour)
        panel.line(rows["value"], rows["mean"], colour, hover=f"{plain(name)} = %{{x}}<br>{plain(output)} = %{{y}}")
    return chart.spec()
