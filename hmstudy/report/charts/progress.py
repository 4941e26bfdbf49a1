"""Charts of size and truth kept side by side: by wave, by condition, against cost, and in paired comparisons."""

import numpy as np
import pandas as pd

from hmstudy.analysis.comparison import last_wave
from hmstudy.report.charts.panels import Chart, Panel, nothing, thinned, whiskers
from hmstudy.report.charts.style import (
    GREY,
    Spec,
    axis,
    branch_colour,
    branch_dash,
    branch_marker,
    log_axis,
    names_axis,
    original_of,
    plain,
    truth_axis,
    wave_axis,
    wrapped,
)

SIZE, TRUTH = "nroy", "truth_kept"
DASHES = ("solid", "dash", "dot", "dashdot")


def _measures(table: pd.DataFrame, whole: pd.DataFrame) -> list[tuple[str, Spec]]:
    """Return the column and the axis of each measure to chart for `table`, which is a part of `whole`.

    Truth kept is left out where it is not known, as for users' own simulators.
    """
    sizes = 100 * table.filter(["nroy", "nroy_low", "nroy_high", "perfect"]).to_numpy(float).ravel()
    sizes, options = sizes[sizes > 0], {}
    if len(last_wave(whole)) == 1 and len(sizes):
        # With nothing else to compare it with, a lone match is set against the whole input space.
        ends = np.log10([sizes.min() / 1.5, 100])
        sizes, options = 10**ends, {"range": list(ends + 0.05 * np.ptp(ends) * np.array([-1, 1]))}
    size = log_axis("NROY size", sizes, "%", hoverformat=".3~g", **options)
    truth = truth_axis(100 * table.filter([TRUTH, f"{TRUTH}_low"]).min(axis=None))
    return [(SIZE, size), (TRUTH, truth)] if whole[TRUTH].notna().any() else [(SIZE, size)]


def _per_cent(rows: pd.DataFrame, measure: str) -> list[pd.Series]:
    """Return a measure's value and limits in per cent. An empty space's size is NaN, as a log axis cannot show 0."""
    columns = [100 * rows[f"{measure}{part}"] for part in ("", "_low", "_high")]
    if measure == SIZE:
        columns = [columns[0].where(columns[0] > 0), columns[1].where(columns[1] > 0, columns[0]), columns[2]]
    return columns


def _title(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def can_overlay(summary: pd.DataFrame) -> bool:
    """Return whether all conditions can share a panel and still be told apart."""
    conditions = summary["condition"].nunique()
    return conditions == 1 or (conditions <= len(DASHES) and conditions * summary["branch"].nunique() <= 8)


def _mark_perfect(panel: Panel, along: str, rows: pd.DataFrame) -> None:
    perfect = rows["perfect"].dropna()
    if len(perfect) and perfect.max() < 1.1 * perfect.min():
        panel.rule(along, 100 * perfect.mean(), "perfect emulator")


def sizes(summary: pd.DataFrame) -> Spec:
    """Chart size and truth kept by wave (the paper's figures 4, 7 and 11)."""
    chart = Chart(columns=2)
    groups = summary.groupby(["problem"] if can_overlay(summary) else ["problem", "condition"], sort=False)
    for key, table in groups:
        for measure, y_axis in _measures(table, summary):
            panel = chart.panel(wave_axis(int(table["wave"].max())), y_axis, _title(*key) if groups.ngroups > 1 else "")
            _by_wave(panel, table, measure)
            if measure == SIZE:
                _mark_perfect(panel, "y", table)
                _mark_empty(panel, table[table[SIZE] == 0])
    return chart.spec()


def _by_wave(panel: Panel, table: pd.DataFrame, measure: str) -> None:
    """Draw a line for each branch and condition, with a different dash for each condition.

    A branch that has been repaired is dotted, as in the paper.
    """
    conditions, lines = list(table["condition"].unique()), table.groupby(["branch", "condition"], sort=False)
    repaired = {original_of(branch) for branch in table["branch"] if original_of(branch) != branch}
    for place, ((branch, condition), rows) in enumerate(lines):
        value, low, high = _per_cent(rows, measure)
        colour, name = branch_colour(branch), _title(branch, len(conditions) > 1 and condition)
        panel.line(
            rows["wave"] + 0.05 * min(table["wave"].max(), 6) * ((place + 0.5) / len(lines) - 0.5),
            value,
            colour,
            name,
            f"{plain(name)}, wave %{{x:.0f}}: %{{y}}",
            marker=branch_marker(branch),
            error_y=whiskers(value, low, high, colour),
            line={"dash": "dot" if branch in repaired else DASHES[conditions.index(condition)]},
        )


def _mark_empty(panel: Panel, empty: pd.DataFrame) -> None:
    for branch, rows in empty.groupby("branch", sort=False):
        marker = {"color": branch_colour(branch), "symbol": "arrow-down", "size": 12}
        panel.dots(rows["wave"], 100 * rows["nroy_high"], marker, "empty: at most this", "empty: at most %{y}")


def replicates(ends: pd.DataFrame) -> Spec:
    """Chart the distribution functions of size and truth kept over replicates, from at most 200 quantiles."""
    chart = Chart(columns=2)
    groups = ends.groupby(["problem", "condition"], sort=False)
    for key, table in groups:
        for measure, x_axis in _measures(table.drop(columns="perfect"), ends):
            y_axis = axis("Replicates at or below", ticksuffix="%", range=[0, 102], hoverformat=".0f")
            panel = chart.panel(x_axis, y_axis, _title(*key) if groups.ngroups > 1 else "")
            for branch, rows in table.groupby("branch", sort=False):
                values = rows[measure].dropna().sort_values()
                steps = thinned(pd.Series(values.to_numpy(), np.arange(1, len(values) + 1) / len(values)), 200)
                style = {"shape": "hv", "dash": branch_dash(branch)}
                hover = f"{plain(branch)}: %{{y}} at or below %{{x}}"
                panel.line(100 * steps, 100 * steps.index, branch_colour(branch), branch, hover, line=style)
    return chart.spec()


def _forest(panel: Panel, table: pd.DataFrame, labels: list[str], values: list[pd.Series]) -> None:
    """Draw a forest plot with a row for each `label`, in which the branches stand a little apart."""
    in_row = table.groupby("label", sort=False)["branch"]
    heights = table["label"].map(labels.index) + 0.6 * ((in_row.cumcount() + 0.5) / in_row.transform("size") - 0.5)
    for branch, rows in table.groupby("branch", sort=False):
        value, low, high = (column[rows.index] for column in values)
        panel.dots(
            value,
            heights[rows.index],
            branch_marker(branch),
            branch,
            f"{plain(branch)}<br>%{{text}}: %{{x}}",
            text=[plain(label) for label in rows["label"]],
            error_x=whiskers(value, low, high, branch_colour(branch)),
        )


def _forest_chart(table: pd.DataFrame, columns: int) -> tuple[Chart, list[str], Spec]:
    labels = list(table["label"].unique())
    ticks = [wrapped(label, 26) for label in labels]
    row_height = max(10 * table.groupby("label").size().max(), 14 * max(tick.count("<br>") + 1 for tick in ticks)) + 14
    return Chart(columns, max(int(row_height) * len(labels), 90), shared_rows=True), labels, names_axis(ticks)


def outcomes(summary: pd.DataFrame) -> Spec:
    """Chart size and truth kept for each condition at its last wave."""
    table = last_wave(summary)
    several = table["problem"].nunique() > 1
    table["label"] = [_title(several and row.problem, row.condition) or row.problem for row in table.itertuples()]
    chart, labels, y_axis = _forest_chart(table, 2)
    for measure, x_axis in _measures(table, table):
        panel = chart.panel(x_axis, y_axis)
        _forest(panel, table, labels, _per_cent(table, measure))
        if measure == SIZE:
            _mark_perfect(panel, "x", table)
    return chart.spec()


def comparisons(table: pd.DataFrame, by: str) -> Spec:
    if table["ratio"].isna().all():
        return nothing("There is no pair of matches that both have a space left")
    table = table.copy()
    parts = [key for key in ("problem", "condition") if key in table and key != by and table[key].nunique() > 1]
    own = [""] * len(table) if by == "branch" and parts else table[by].astype(str)
    table["label"] = [_title(*row, value) for row, value in zip(table[parts].to_numpy(), own, strict=True)]
    baseline = table["baseline"].iloc[0] if table["baseline"].nunique() == 1 and by == "branch" else "baseline"
    measures = [
        (
            "ratio",
            1,
            1,
            log_axis(f"Size over that of {baseline}", table.filter(regex="^ratio(_low|_high)?$").assign(even=1)),
        ),
        ("truth_change", 100, 0, axis("Change in truth kept, points")),
        ("wins", 100, 50, axis("Replicates where smaller", ticksuffix="%", range=[-5, 105])),
    ]
    measures = [measure for measure in measures if measure[0] == "ratio" or table[measure[0]].notna().any()]
    chart, labels, y_axis = _forest_chart(table, len(measures))
    for name, factor, even, x_axis in measures:
        panel = chart.panel(x_axis | {"hoverformat": ".3~g"}, y_axis)
        _forest(panel, table, labels, [factor * table[f"{name}{part}"] for part in ("", "_low", "_high")])
        panel.rule("x", even, dash="dot", colour=GREY)
    return chart.spec()


def costs(summary: pd.DataFrame) -> Spec:
    """Chart size and truth kept against runs and seconds, with a line over the waves of each branch and condition."""
    chart, several = Chart(columns=2, height=220), summary["problem"].nunique() > 1
    # Drawn last to first, so that a shared wave shows the branch that it belongs to.
    chart.layout["legend"]["traceorder"] = "reversed"
    for problem, table in summary.groupby("problem", sort=False):
        for cost, x_axis in (
            ("runs", axis("Simulator runs so far")),
            ("seconds", log_axis("Seconds so far", table["seconds"])),
        ):
            for measure, y_axis in _measures(table.drop(columns="perfect"), summary):
                panel = chart.panel(x_axis, y_axis, problem if several else "")
                for (condition, branch), rows in list(table.groupby(["condition", "branch"], sort=False))[::-1]:
                    hover = f"{plain(_title(branch, condition))}<br>%{{x}} {cost}: %{{y}}"
                    thin = {"marker": branch_marker(branch, 7), "line": {"width": 1}}
                    panel.line(rows[cost], _per_cent(rows, measure)[0], branch_colour(branch), branch, hover, **thin)
    return chart.spec()


def redraws(draws: pd.DataFrame) -> Spec:
    """Chart every draw of each redrawn wave. Sizes are divided by the original's, so replicates can share a panel."""
    kinds = {"design": "new design", "fit": "new fit", "refit": "best terms,<br>original runs"}
    chart = Chart(columns=2, height=220)
    for (problem, condition, branch, wave), table in draws.groupby(
        ["problem", "condition", "original", "wave"], sort=False
    ):
        original = table[table["what"] == "original"].set_index("replicate")[SIZE]
        table = table[table["what"].isin(kinds)].assign(**{SIZE: table[SIZE] / table["replicate"].map(original)})
        places = table["what"].map(list(kinds).index) + np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
        for measure, y_axis in _measures(table, draws):
            y_axis, factor = (
                (log_axis("Size over the original's", table[SIZE]), 1) if measure == SIZE else (y_axis, 100)
            )
            x_axis = names_axis(list(kinds.values()), downwards=False)
            panel = chart.panel(x_axis, y_axis, _title(problem, condition, branch, f"wave {wave}"))
            for valid, rows in table.groupby("valid"):
                marker = {"color": branch_colour(branch), "size": 6, "opacity": 0.6, "symbol": "circle"}
                panel.dots(
                    places[rows.index],
                    factor * rows[measure],
                    marker if valid else marker | {"color": GREY, "symbol": "x"},
                    "validates" if valid else "fails validation",
                    "%{y}<br>replicate %{customdata[0]}: %{customdata[1]} terms, %{customdata[2]} active inputs",
                    customdata=rows[["replicate", "terms", "active_inputs"]].to_numpy(float),
                )
            if measure == SIZE:
                panel.rule("y", 1, "original")
    return chart.spec()
