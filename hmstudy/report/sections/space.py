"""The section on what is left of the input space in one match."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from hmstudy.analysis.ranges import most_constrained, nroy_ranges
from hmstudy.problem.inputs import shown
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table, Text
from hmstudy.report.sections.match import Match, choices_left, left_out, precise
from hmstudy.report.wording import digits_for, listed, percent, when


def what_is_left(match: Match) -> Iterator[Block]:
    inputs, ranges = match.history.problem.inputs, nroy_ranges(match.subject)
    if constraints := match.history.problem.constraints:
        yield Text(f"Sizes are shares of the inputs that meet these: {'; '.join(constraints)}.", lead="Constraints.")
    if any(len(wave.sample) for wave in match.history.waves):
        caption = "Lines run from the lowest to the highest value in a sample of NROY space. Bars hold 90% of it."
        caption += left_out(views.ROWS, list(ranges.index), "hm.plot_ranges")
        yield Plot("Each input's range, by wave", caption, {"": views.ranges(match.history)})
    if ranges["low"].notna().all():
        columns = {"Lowest": "low", "5%": "p05", "Median": "median", "95%": "p95", "Highest": "high"}
        yield Table.of(
            "Each input in NROY space",
            "In its own units, most constrained first. One can keep its whole range and still be tied to others.",
            ranges.sort_values("constraint", ascending=False),
            {"Input": "Index"},
            {"Given range": lambda row: _given(inputs[row.Index])}
            | {heading: partial(_quantile, inputs, column) for heading, column in columns.items()}
            | {"Shares": lambda row: choices_left(row.choices) if inputs[row.Index].choices else ""}
            | {"Range left": lambda row: percent(row.range_left, 2)},
        )
    if match.subject.judged:
        yield _matrix(match)


def _quantile(inputs: Any, column: str, row: Any) -> str:
    return "" if inputs[row.Index].choices else precise(column, "low", "high", row)


def _matrix(match: Match) -> Plot:
    stages = {wave: match.history.until(wave) for wave in match.waves[1:]} | {match.waves[0]: match.history}
    stages = {wave: stages[wave] for wave in match.waves if stages[wave].nroy.judged}
    widest = next((stage for stage in stages.values() if len(stage.waves[-1].sample)), match.history)
    names = most_constrained(widest, views.MATRIX_INPUTS)
    specs = {}
    for wave, stage in stages.items():
        steps = match.effort.search_steps(stage, len(names), len(stages))
        specs[str(wave)] = views.pairs(stage, names=names, steps=steps)
        if not steps:
            break
    if len(names) == 1:
        return Plot("NROY space", "How the points that are left spread over the input.", specs, "After wave")
    caption = (
        "Below the diagonal: the share of space behind each cell that is not ruled out, lightly smoothed. Above "
        "it: the least implausibility that a search found there, pale where a match is possible. On it: each "
        "input alone. An axis closes in where little of its range is left."
    )
    caption += when(not len(match.history.waves[-1].sample), " Nothing is left, so the lightest cells come nearest.")
    caption += when(not steps, " The search would have held up this report; hm.plot_pairs makes it.")
    caption += left_out(len(names), match.subject.space.varying, "hm.plot_pairs")
    return Plot("NROY space by pairs of inputs", caption, specs, "After wave")


def _given(limits: Any) -> str:
    if limits.choices:
        return listed(limits.choices, 8)
    digits = 1 + digits_for(max(-limits.low, limits.high), limits.high - limits.low)
    kinds = ", ".join(kind for kind, has in (("log", limits.scale == "log"), ("integer", limits.integer)) if has)
    return f"{shown(limits.low, digits)} to {shown(limits.high, digits)}" + when(kinds, f" ({kinds})")
