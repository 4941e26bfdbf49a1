"""Sections that rest on the table of waves alone: sizes, comparisons, sweeps and cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from hmstudy.analysis.comparison import ARM, compare, last_wave, progress, scores_of, summarise
from hmstudy.matching.history import History
from hmstudy.report.blocks import Block, Plot, Section, Table
from hmstudy.report.charts import progress as charts
from hmstudy.report.wording import MISSING, number, percent, points, share, times, when, with_error, with_interval
from hmstudy.strategies.roles import baseline_among

MAX_VIEWS, MAX_FOREST_ROWS = 60, 24
MANY_REPLICATES = 10


@dataclass(frozen=True, eq=False)
class StudySections:
    waves: pd.DataFrame
    swept: Sequence[str] = ()
    condition: str = "Condition"
    """The word that the report uses for a condition, such as "Folder" when folders are compared."""

    @cached_property
    def progress(self) -> pd.DataFrame:
        return progress(self.waves)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.waves)

    @cached_property
    def comparisons(self) -> dict[str, pd.DataFrame]:
        wanted = ["branch", *(self.swept if len(self.swept) > 1 else ()), "condition"]
        baselines = {"branch": baseline_among(set(self.waves["branch"]))}
        tables = {by: compare(self.waves, by, baselines.get(by)) for by in wanted if self.waves[by].nunique() > 1}
        return {by: table for by, table in tables.items() if len(table)}

    def labels(self, table: pd.DataFrame) -> dict[str, str]:
        """Return the key columns of `table` that vary in the study, by their headings."""
        headings = dict(zip(("Problem", self.condition, "Branch"), ARM, strict=True))
        return {heading: key for heading, key in headings.items() if key in table and self.waves[key].nunique() > 1}

    def all(self) -> list[Section]:
        parts = {"Size and truth kept": self.sizes, "Comparisons": self.paired, "Cost": self.costs}
        return [Section.of(title, blocks()) for title, blocks in parts.items()]

    def _views(self, table: pd.DataFrame, key: str) -> list[tuple[str, pd.DataFrame]]:
        return list(table.groupby(key, sort=False))[:MAX_VIEWS]

    @staticmethod
    def _rows(table: pd.DataFrame) -> int:
        """Return how many lines a table takes in a forest plot, where a label with a condition takes two."""
        return len(table) * (2 if "condition" in table and table["condition"].nunique() > 1 else 1)

    def sizes(self) -> Iterator[Block]:
        summary = self.summary
        caption = "Bars are 95% intervals for the size."
        if summary["replicates"].max() > 1:
            caption = "Means over replicates, with bars over the middle 90% of them."
        if summary["truth_kept"].notna().any():
            caption += (
                " Truth kept is the chance that the true input survives: a small space is worth nothing without it."
            )
        else:
            caption += " How much of the truth is kept can only be estimated here."
        views = [("", summary)] if charts.can_overlay(summary) else self._views(summary, "condition")
        yield Plot("NROY space by wave", caption, {label: charts.sizes(rows) for label, rows in views}, self.condition)
        if summary["condition"].nunique() > 1:
            specs = {problem: charts.outcomes(rows) for problem, rows in self._views(summary, "problem")}
            yield Plot(f"Each {self.condition.lower()} at its last wave", "The same means and bars.", specs, "Problem")
        yield self.size_table()
        if summary["replicates"].max() >= MANY_REPLICATES:
            groups = list(last_wave(self.progress).groupby(["problem", "condition"], sort=False))[:MAX_VIEWS]
            specs = {", ".join(filter(None, key)): charts.replicates(rows) for key, rows in groups}
            caption = "At the last wave. A long tail is the chance of an unlucky match."
            yield Plot("From one replicate to another", caption, specs, "Case")

    def size_table(self) -> Table:
        summary = self.summary
        lone = len(last_wave(summary)) == 1
        return Table.of(
            "By wave" if lone else "At the last wave",
            "Means ± Monte Carlo standard errors." if summary["replicates"].max() > 1 else "",
            summary if lone else last_wave(summary),
            self.labels(summary) | {"Wave": "wave"},
            {
                "NROY size": lambda row: with_error(row.nroy, row.nroy_se),
                "Truth kept": lambda row: with_error(row.truth_kept, row.truth_kept_se),
                **{heading(name): partial(_score, name) for name in scores_of(self.waves)},
                "Size over perfect": lambda row: number(row.nroy / row.perfect if row.perfect else float("nan")),
                "Replicates": lambda row: f"{row.replicates:,}",
                "Runs": lambda row: f"{row.runs:,.0f}",
                "Seconds": lambda row: with_error(row.seconds, row.seconds_se, ""),
            },
        )

    def paired(self) -> Iterator[Block]:
        for by, table in self.comparisons.items():
            name = {"branch": "branch", "condition": self.condition.lower()}.get(by, f"value of {by}")
            title = (
                f"Each {name} against {table['baseline'].iloc[0] if table['baseline'].nunique() == 1 else 'the first'}"
            )
            caption = "Paired by replicate, with 95% intervals. The size ratio is a geometric mean."
            caption += "" if by in ARM else " The other swept settings are averaged over."
            views = self._views(table, "problem") if self._rows(table) > MAX_FOREST_ROWS else [("", table)]
            yield Plot(title, caption, {label: charts.comparisons(rows, by) for label, rows in views}, "Problem")
            yield Table.of(
                f"{title}, in numbers",
                "With 95% intervals, or ± Monte Carlo standard errors.",
                table.assign(swept=table[by]),
                self.labels(table) | ({} if by in ARM else {by: "swept"}),
                {
                    "Pairs": lambda row: f"{row.replicates:,}",
                    "With an empty space": lambda row: row.empty or "",
                    "Size ratio": lambda row: with_interval(row.ratio, row.ratio_low, row.ratio_high, times),
                    "Ties": lambda row: row.ties or "",
                    "Smaller in": lambda row: with_interval(
                        row.wins, row.wins_low, row.wins_high, lambda x: f"{x:.0%}" if x >= 0 else MISSING
                    ),
                    "Truth kept, points": lambda row: (
                        points(row.truth_change)
                        + when(pd.notna(row.truth_change_se), f" ± {100 * row.truth_change_se:.1f}")
                    ),
                    **{f"{heading(name)}, change": partial(_change, name) for name in scores_of(self.waves)},
                    "Seconds ratio": lambda row: times(row.seconds_ratio),
                    "Runs ratio": lambda row: times(row.runs_ratio),
                },
            )

    def costs(self) -> Iterator[Block]:
        if len(last_wave(self.summary)) > 1:
            caption = "What each wave had cost by its end. A wave that branches share counts in full for each of them."
            specs = {problem: charts.costs(rows) for problem, rows in self._views(self.summary, "problem")}
            yield Plot("Size and truth kept against cost", caption, specs, "Problem")


def heading(score: str) -> str:
    return "True input survives" if score == "survived" else score


def _score(name: str, row: Any) -> str:
    value, se, low, high = (getattr(row, name + part) for part in ("", "_se", "_low", "_high"))
    return with_interval(value, low, high, share) if name == "survived" else with_error(value, se, "")


def _change(name: str, row: Any) -> str:
    value, low, high = (getattr(row, f"{name}_change{part}") for part in ("", "_low", "_high"))
    return with_interval(value, low, high, points if name == "survived" else number)


def wave_table(waves: pd.DataFrame) -> Table:
    """Return the table of one match's waves."""
    return Table.of(
        "Wave by wave",
        "",
        waves,
        {"Wave": "wave"},
        {
            "NROY size": lambda row: percent(row.nroy),
            "95% interval": lambda row: when(
                row.nroy_low < row.nroy_high, f"{percent(row.nroy_low)} to {percent(row.nroy_high)}"
            ),
            "Truth kept": lambda row: share(row.truth_kept),
            "Runs": lambda row: f"{row.runs:,}",
            "Cheap runs": lambda row: f"{int(cheap):,}" if (cheap := getattr(row, "cheap_runs", 0)) > 0 else "",
            "Failed": lambda row: row.failed or "",
            "Emulator": lambda row: row.kind,
            "State": lambda row: row.status,
            "Seconds": lambda row: number(row.seconds, 2),
        },
    )


def notes_table(history: History) -> Table:
    notes = pd.DataFrame(
        [(wave.number, note) for wave in history.every_wave for note in wave.notes], columns=["wave", "note"]
    )
    return Table.of("Notes", "", notes, {"Wave": "wave", "Note": "note"}, {})
