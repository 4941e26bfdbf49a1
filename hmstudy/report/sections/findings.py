"""The few plain sentences that open the report of one match, worked out from the results."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from hmstudy.analysis.pseudo_truths import needs_fitting, truth_kept
from hmstudy.analysis.ranges import nroy_ranges
from hmstudy.errors import HmstudyError, InputError
from hmstudy.matching.history import History, Wave
from hmstudy.report.blocks import Block, Text, Tiles
from hmstudy.report.sections import campaign
from hmstudy.report.sections.match import Match, choices_left, on_failures, precise
from hmstudy.report.sections.trust import too_sure
from hmstudy.report.wording import counted, digits_for, listed, number, percent, share, when

ENOUGH_TRUTH = 0.95
CONSTRAINED = 0.15
MAX_NOTES, MAX_FORECASTS = 5, 4
MOST_VALUES_TO_FIT = 5000

NEXT_STEP = {
    "shrinking": "run another wave.",
    "converged": "more runs will change little. To narrow the space, add targets or reduce their errors.",
    "emulator-limited": "make a larger wave, so that the emulators have more to learn from.",
    "searching": "run another wave, which goes to look for a match.",
    "empty": "check the targets' units and errors, and the inputs' ranges. If those are right, the simulator cannot "
    "match without more discrepancy.",
}


def match_findings(match: Match, row: Any, conflicts: pd.DataFrame | None = None) -> Iterator[Block]:
    """Yield the findings about one match. `row` is the last wave's row of the table of waves."""
    history, last = match.history, match.history.waves[-1]
    invalid = [check.output for check in last.diagnostics.itertuples() if not check.valid]
    yield _tiles(history, row, len(invalid))
    yield _what_is_left(history, row)
    yield from _forecasts(match)
    yield from campaign.findings(history)
    if len(last.diagnostics):
        yield _validity(last, invalid, history.settings.strategy.cumulative)
    yield Text(last.message, "good" if last.status in ("shrinking", "converged") else "warning", "Why this size.")
    if conflicts is not None:
        yield from _conflicts(conflicts)
    yield from _notes(history)
    step = NEXT_STEP[last.status]
    mend = "Do not rely on this until the emulators validate: add runs, or transform those outputs. Otherwise, "
    yield Text(mend + step if invalid else step[0].upper() + step[1:], "advice", "What next.")


def _interval(wave: Wave) -> str:
    if wave.volume.method == "database":
        return f"counted over the database's {wave.volume.points:,} runs"
    if not wave.volume.value:
        return "no matching input was found"
    return f"95% interval {percent(wave.volume.low)} to {percent(wave.volume.high)}"


def _estimated_truth(history: History) -> tuple[str, str]:
    if not history.nroy.judged:
        return "all", "nothing is ruled out yet"
    if not history.waves[-1].volume.value:
        return "none", "nothing is left"
    if needs_fitting(history) and len(history.runs) * len(history.nroy.targets) > MOST_VALUES_TO_FIT:
        return "not estimated", "hm.truth_kept gives it"
    try:
        kept = truth_kept(history)
    except InputError:  # A user's own emulator is not stored.
        return "not estimated", "that needs the emulator's code"
    return (
        f"about {share(kept.value)}",
        f"estimated chance that the true input survives: {share(kept.low)} to {share(kept.high)}, unless the runs "
        "missed a region",
    )


def _tiles(history: History, row: Any, invalid: int) -> Tiles:
    last, runs = history.waves[-1], history.runs
    failed, checked = (runs["status"] == "failed").sum(), len(last.diagnostics)
    truth = (share(row.truth_kept), "the chance that the true input survives")
    return Tiles(
        [
            ("NROY space", percent(last.volume.value) if last.volume.value else "empty", _interval(last)),
            ("Truth kept", *(_estimated_truth(history) if pd.isna(row.truth_kept) else truth)),
            (
                "Simulator runs",
                f"{len(runs):,}",
                f"in {counted(history.waves_of_runs, 'wave')}; {failed or 'none'} failed",
            ),
            ("Emulators that validate", f"{checked - invalid} of {checked}", "their error bars hold runs left out"),
        ]
    )


def _what_is_left(history: History, row: Any) -> Text:
    last = history.waves[-1]
    after = f"After {counted(history.waves_of_runs, 'wave')} and {counted(len(history.runs), 'run')}"
    if not last.volume.value:
        return Text(f"{after}, every input is ruled out.", "warning", "Nothing is left.")
    text = f"{after}, {percent(last.volume.value)} of the input space ({_interval(last)}) is not ruled out yet (NROY)"
    text += "." + _perfect(row)
    text += when(pd.notna(row.truth_kept), f" This space keeps {share(row.truth_kept)} of the truth.")
    tone: Any = "warning" if row.truth_kept < ENOUGH_TRUTH else "good"
    return Text(f"{text} {_constraints(history)}", tone, "What is left.")


def _perfect(row: Any) -> str:
    return when(pd.notna(row.perfect), f" A perfect emulator would leave {percent(row.perfect)}.")


def _constraints(history: History) -> str:
    ranges = nroy_ranges(history)
    # The second term is what a uniform sample of this size can reach by chance.
    chief = ranges[ranges["constraint"] > max(CONSTRAINED, 1.7 / len(history.waves[-1].sample) ** 0.5)]
    spans = [
        f"{name} ({' to '.join(number(end, digits_for(end, row.p95 - row.p05)) for end in (row.p05, row.p95))})"
        if not history.problem.inputs[name].choices
        else f"{name} ({choices_left(row.choices)})"
        for name, row in chief.nlargest(3, "constraint").iterrows()
    ]
    if not spans:
        return "No input is much constrained on its own."
    return f"Most constrained, with the range that holds 90% of the space: {listed(spans)}."


def _forecasts(match: Match) -> Iterator[Text]:
    try:
        names = [name for name in match.history.problem.forecasts if name in match.subject.emulators]
        if not (names and len(match.history.waves[-1].sample)):
            return
        rows = list(match.quantiles.loc[names[:MAX_FORECASTS]].itertuples())
    except HmstudyError:  # The section on forecasts gives the reason.
        return
    spans = (
        "{} is {} ({} to {})".format(
            row.Index, *(precise(end, "low", "high", row) for end in ("median", "low", "high"))
        )
        for row in rows
    )
    more = when(len(names) > len(rows), f" {counted(len(names) - len(rows), 'more is', 'more are')} given below.")
    text = f"Over the inputs that are left, {listed(spans)}, as a median and the range of the middle 95%.{more}"
    yield Text(text, "good", "The forecast." if len(names) == 1 else "The forecasts.")


def _validity(wave: Wave, invalid: list[str], cumulative: bool) -> Text:
    count = len(wave.diagnostics)
    lead = "The emulator." if count == 1 else "The emulators."
    if invalid:
        text = "too many runs miss the intervals, so good inputs may have been ruled out."
        return Text(f"Validation fails for {listed(invalid)}: {text}", "warning", lead)
    coverage = share(wave.diagnostics["loo_coverage"].mean())
    text = f"95% intervals hold {coverage} of the values of runs that are left out in turn."
    if unsure := [row.output for row in wave.diagnostics.itertuples() if too_sure(row)]:
        text += (
            f" The wave before was too sure of {listed(unsure)}, as this wave's runs showed. They have been "
            "learned from."
            if cumulative
            else f" Taken together, though, the errors of {listed(unsure)} on held-back runs are larger than claimed."
        )
    tone: Any = "warning" if unsure else "good"
    return Text(f"{'It validates' if count == 1 else f'All {count} validate'}: {text}", tone, lead)


def _conflicts(conflicts: pd.DataFrame) -> Iterator[Text]:
    for verdict, lead, text in (
        ("conflict", "Targets conflict.", "Each can be met alone, but no input was found that meets both"),
        ("tension", "Targets pull apart.", "Far fewer inputs than chance would give meet both"),
    ):
        if len(pairs := conflicts.index[conflicts["verdict"] == verdict]):
            more = when(len(pairs) > 1, f" The same goes for {counted(len(pairs) - 1, 'other pair')}.")
            yield Text(f"{text} {listed(pairs[0])}.{more}", "warning", lead)


def _notes(history: History) -> Iterator[Text]:
    """Yield the last wave's notes, which tell of its own failures, with a count of earlier waves' failed runs."""
    notes = list(history.waves[-1].notes)
    if failed := sum((wave.runs["status"] == "failed").sum() for wave in history.every_wave[:-1]):
        notes.append(f"{counted(failed, 'run')} of earlier waves failed. {on_failures(history.problem)}")
    if notes:
        more = when(len(notes) > MAX_NOTES, " The table of notes has more.")
        yield Text(" ".join(f"{note[:300].rstrip('.')}." for note in notes[:MAX_NOTES]) + more, "warning", "Note.")
