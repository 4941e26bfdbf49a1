"""One match as a table, with a row for each wave."""

import pandas as pd

from hmstudy.matching.history import History, Wave

FINDINGS = ["wave", "runs", "failed", "nroy", "nroy_low", "nroy_high", "rule", "status", "message", "notes"]


def wave_rows(history: History) -> pd.DataFrame:
    table = pd.DataFrame(map(_row, history.every_wave), columns=[*FINDINGS, "kind", "seconds", "cheap_runs", "cost"])
    return table.assign(total_cost=table.pop("cost").cumsum())


def _row(wave: Wave) -> tuple[object, ...]:
    counts = wave.number, len(wave.runs), int((wave.runs["status"] == "failed").sum())
    sizes = wave.volume.value, wave.volume.low, wave.volume.high
    words = str(wave.rule), wave.status, wave.message, "\n".join(wave.notes)
    return *counts, *sizes, *words, wave.kind, sum(wave.seconds.values()), len(wave.cheap_runs), wave.cost
