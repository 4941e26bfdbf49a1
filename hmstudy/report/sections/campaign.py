"""The sections on the course of a campaign: revisions, approximations, and what to do next."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from hmstudy.analysis.candidates import rank_observations
from hmstudy.analysis.projection_ensemble import projection_ensemble
from hmstudy.matching.history import History
from hmstudy.matching.revising import changes_between
from hmstudy.matching.shares import probes_of
from hmstudy.problem import APPROXIMATION
from hmstudy.problem.inputs import shown
from hmstudy.report.blocks import Block, Table, Text
from hmstudy.report.sections.match import Match
from hmstudy.report.wording import counted, listed, number, percent, when

MEMBERS, MOST_COLUMNS = 8, 12


def _changes(history: History) -> pd.DataFrame:
    rows = [
        (stage.first_wave, revision.date, change)
        for stage in history.stages
        if (revision := stage.revision)
        for change in changes_between(revision.before.problem, stage.problem, revision.earlier)
    ]
    return pd.DataFrame(rows, columns=["wave", "date", "change"])


def findings(history: History) -> Iterator[Text]:
    if history.revision:
        latest = _changes(history).query("wave == @history.first_wave")["change"]
        text = f"At wave {history.first_wave}, on {history.revision.date}, {listed(latest, 4)}. "
        text += "All runs were judged again. Earlier sizes are as they were judged then, and answer another question."
        yield Text(text, lead="Revised.")
    if len(cheap := history.cheap_runs):
        runs = listed(
            f"{counted(count, 'run')} of {name}" for name, count in cheap[APPROXIMATION].value_counts().items()
        )
        text = f"With {runs}, the match has cost as much as {number(history.cost)} runs of the simulator. "
        yield Text(text + "Only the simulator is judged.", lead="Approximations.")


def course(match: Match) -> Iterator[Block]:
    history = match.history
    if history.revision:
        labels = {"Wave": "wave", "Date": "date", "Change": "change"}
        yield Table.of("Revisions", "Each took a wave's number, and made no runs.", _changes(history), labels, {})
    if history.problem.approximations:
        last, probes = history.waves[-1], probes_of(history)
        owed = {name: each.owed_to_approximations(probes) for name, each in last.emulators.items()}
        owed |= {listed(model.patterns): model.owed_to_approximations(probes) for model in last.field_models}
        made = history.cheap_runs.get(APPROXIMATION, pd.Series()).value_counts()
        yield Table.of(
            "Approximations",
            "An output is emulated through an approximation only where that makes it surer. The last column is the "
            "share of the emulators' variance over NROY space that more of its runs would remove.",
            pd.DataFrame({"name": list(history.problem.approximations)}),
            {"Approximation": "name"},
            {
                "Cost of a run": lambda row: number(history.problem.approximations[row.name].cost),
                "Runs": lambda row: f"{made.get(row.name, 0):,}",
                "Used for": lambda row: listed(output for output in owed if row.name in owed[output]) or "nothing",
                "Variance": lambda row: percent(pd.DataFrame(owed).reindex([row.name]).mean(axis=None), 2),
            },
        )


def what_next(match: Match) -> Iterator[Block]:
    history, stored = match.history, len(match.history.waves[-1].sample)
    forecasts = [name for name in history.problem.forecasts if name in match.subject.outputs]
    if stored and forecasts:
        members = projection_ensemble(match.subject, MEMBERS, forecasts[: MOST_COLUMNS // 2])
        members = members.drop(columns=list(history.problem.inputs.keys() - history.problem.space.varying))
        yield Table.of(
            "Input sets for a projection",
            "They span NROY space and its forecasts. A weight is the share of the space that a set stands for. "
            "hm.projection_ensemble, or the command hmstudy pick, gives any number of them in full.",
            pd.DataFrame({"set": range(1, len(members) + 1)}),
            {"Set": "set"},
            {name: partial(_cell, members[name]) for name in members.columns[-2 * MOST_COLUMNS :]},
        )
    if stored and history.problem.candidates:
        forecast = forecasts[0] if forecasts else None
        yield Table.of(
            "What to observe next",
            "What each observation would leave, on average over where in NROY space the truth may be.",
            rank_observations(history, forecast=forecast, n=max(stored, 100)),
            {"Candidate": "Index"},
            {
                "Observation sd": lambda row: number(row.sd),
                "Share of NROY space": lambda row: percent(row.size, 2),
                f"Share of the sd of {forecast}": lambda row: when(forecast, percent(getattr(row, "spread", 1), 2)),
            },
        )


def _cell(column: pd.Series, row: Any) -> str:
    return shown(column.iloc[row.Index])
