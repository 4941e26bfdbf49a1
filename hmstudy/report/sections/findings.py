"""The few plain sentences that open a report, worked out from the results."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from hmstudy.analysis.comparison import MATCH, last_wave
from hmstudy.analysis.shape import nroy_ranges
from hmstudy.matching.history import History
from hmstudy.report.blocks import Block, Text, Tiles
from hmstudy.report.wording import counted, listed, number, percent, share, with_error

ENOUGH_TRUTH = 0.95
CONSTRAINED = 0.15
MAX_PROBLEMS, MAX_NOTES = 6, 5

NEXT_STEP = {
    "shrinking": "Run another wave, as the space is still shrinking.",
    "converged": "More runs will change little. Use the NROY sample; to narrow it, add targets or reduce their errors.",
    "emulator-limited": "The emulators set the limit, not the data. Make a larger wave, so that they have more to learn from.",
    "empty": "Check the targets' units and errors and the inputs' ranges. If those are right, the simulator cannot match "
    "without more discrepancy.",
}
ENDINGS = {
    "shrinking": "still shrinking",
    "converged": "held by the stated errors",
    "emulator-limited": "held back by the emulators",
    "empty": "empty",
}


def match_findings(history: History, row: Any, conflicts: pd.DataFrame | None = None) -> Iterator[Block]:
    """`row` is the last wave's row of the table of waves."""
    last, runs = history.waves[-1], history.runs
    volume, failed = last.volume, int((runs["status"] != "ok").sum())
    invalid = [row.output for row in last.diagnostics.itertuples() if not row.valid]
    checked, spent = len(last.diagnostics), f"{counted(len(history.waves), 'wave')} and {counted(len(runs), 'run')}"
    interval = f"95% interval {percent(volume.low)} to {percent(volume.high)}"
    if volume.method == "database":
        interval = f"counted over the database's {volume.points:,} runs"
    truth = "needs a known truth" if pd.isna(row.truth_kept) else "the chance that the true input survives"
    yield Tiles(
        [
            ("NROY space", percent(volume.value) if volume.value else "empty", interval),
            ("Truth kept", "unknown" if pd.isna(row.truth_kept) else share(row.truth_kept), truth),
            (
                "Simulator runs",
                f"{len(runs):,}",
                f"in {counted(len(history.waves), 'wave')}; {failed or 'none'} failed",
            ),
            ("Emulators that validate", f"{checked - len(invalid)} of {checked}", f"at wave {last.number}"),
        ]
    )
    if volume.value:
        text = f"After {spent}, {percent(volume.value)} of the input space is not ruled out yet (NROY; {interval}), by {last.rule}."
        text += "" if pd.isna(row.perfect) else f" A perfect emulator would leave {percent(row.perfect)}."
        text += "" if pd.isna(row.truth_kept) else f" It keeps {share(row.truth_kept)} of the truth."
        tone: Any = "warning" if row.truth_kept < ENOUGH_TRUTH else "good"
        yield Text(f"{text} {_constraints(history)}", tone, "What is left.")
    else:
        yield Text(f"After {spent}, NROY space is empty: no input matches, by {last.rule}.", "warning", "What is left.")
    if invalid:
        text = f"Validation fails for {listed(invalid)}: too many runs miss the intervals, so good inputs may have been ruled out."
        yield Text(text, "warning", "The emulators.")
    elif checked:
        coverage = share(last.diagnostics["loo_coverage"].mean())
        text = f"{'It validates' if checked == 1 else f'All {checked} validate'}: 95% intervals hold {coverage} of runs left out."
        yield Text(text, "good", "The emulator." if checked == 1 else "The emulators.")
    yield Text(last.message, "good" if last.status in ("shrinking", "converged") else "warning", "Why this size.")
    yield from _cautions(history, conflicts)
    mend = "Add runs or transform the outputs that fail validation before relying on this. " * bool(invalid)
    yield Text(mend + NEXT_STEP[last.status], "advice", "What next.")


def _constraints(history: History) -> str:
    ranges = nroy_ranges(history)
    chief = ranges[ranges["constraint"] > CONSTRAINED + 1.6 / len(history.waves[-1].sample) ** 0.5].nlargest(
        3, "constraint"
    )
    if chief.empty:
        return "No input is much constrained on its own."
    spans = (f"{name} ({number(row.p05)} to {number(row.p95)})" for name, row in chief.iterrows())
    return f"Most constrained, with the range of 90% of the space: {listed(spans)}."


def _cautions(history: History, conflicts: pd.DataFrame | None) -> Iterator[Text]:
    for verdict, lead, text in (
        ("conflict", "Targets conflict.", "Each can be met alone, but no input was found that meets both {}."),
        ("tension", "Targets pull apart.", "Far fewer inputs than chance would give meet both {}."),
    ):
        if conflicts is not None and len(pairs := conflicts.index[conflicts["verdict"] == verdict]):
            more = f", or {counted(len(pairs) - 1, 'other pair')}" if len(pairs) > 1 else ""
            yield Text(text.format(listed(pairs[0]) + more), "warning", lead)
    failed = history.runs.query("status != 'ok'")
    if len(failed) and (history.waves[-1].runs["status"] == "ok").all():
        yield Text(
            f"{counted(len(failed), 'run')} of earlier waves failed, which rules nothing out.", "warning", "Failures."
        )
    if notes := history.waves[-1].notes:
        more = f" The table of notes has {len(notes) - MAX_NOTES} more." * (len(notes) > MAX_NOTES)
        yield Text(" ".join(note[:300].rstrip(".") + "." for note in notes[:MAX_NOTES]) + more, "warning", "Notes.")


def state_of(results: Any) -> Iterator[Text]:
    """Whether the study is whole."""
    failures = results.failures
    if len(failures):
        first = failures.iloc[0]
        text = f"{counted(len(failures), 'match', 'matches')} failed for good, and the figures lack the waves from there on. "
        text += f"The first was {first['problem']}, {first['branch']}, replicate {first['replicate']}: {first['cause'][:400]}"
        yield Text(text, "warning", "Failures.")
    if results.finished + len(failures) < results.planned:
        text = f"{results.finished:,} of {counted(results.planned, 'match', 'matches')} in {results.name} finished. "
        yield Text(
            text + "The figures show the waves stored so far; the same command carries on.", "warning", "Unfinished."
        )


def _arm(row: Any) -> str:
    return f"{row.branch} ({row.condition})" if row.condition else row.branch


def _outcome(row: Any) -> str:
    truth = (
        ""
        if pd.isna(row.truth_kept)
        else f" and keeps {with_error(row.truth_kept, row.truth_kept_se, share)} of the truth"
    )
    return f"leaves {with_error(row.nroy, row.nroy_se)}{truth}"


def _problem_finding(problem: str, arms: pd.DataFrame) -> Text:
    left = arms[arms["nroy"] > 0].sort_values("nroy")
    if left.empty:
        return Text("NROY space is empty in every match.", "warning", f"{problem}.")
    safe = left[~(left["truth_kept"] < ENOUGH_TRUTH)]
    (best,), (widest,) = (safe if len(safe) else left)[:1].itertuples(), left[-1:].itertuples()
    text = f"After {counted(best.wave, 'wave')}, {_arm(best)} {_outcome(best)}."
    if len(arms) > 1:
        text += " That is the smallest space" + f" that keeps {ENOUGH_TRUTH:.0%}" * (
            len(safe) > 0 and best.nroy > left["nroy"].min()
        )
        text += "." if widest.Index == best.Index else f"; {_arm(widest)}, the largest, {_outcome(widest)}."
    text += "" if pd.isna(best.perfect) else f" A perfect emulator would leave {percent(best.perfect)}."
    return Text(text, "good" if len(safe) else "warning", f"{problem}.")


def _comparison_finding(table: pd.DataFrame, by: str) -> Iterator[Text]:
    """For the alternative that does best, and for the paper's own question."""
    table = table.dropna(subset="ratio")
    if table.empty:
        return
    best = table.groupby(by, sort=False)["ratio"].median().idxmin()
    sentences = []
    for value, rows in table[table[by].isin([best, "gp1"])].groupby(by, sort=False):
        sure, worse = int((rows["ratio_high"] < 1).sum()), int((rows["ratio_low"] > 1).sum())
        text = f"{value} leaves {' to '.join(dict.fromkeys(number(r, 2) for r in (rows['ratio'].min(), rows['ratio'].max())))}"
        text += f" times the space of {rows['baseline'].iloc[0]}"
        if rows["ratio_low"].isna().all():
            text += ", which one replicate cannot tell from chance"
        elif len(rows) == 1:
            text += f" (95% interval {number(rows['ratio_low'].item(), 2)} to {number(rows['ratio_high'].item(), 2)})"
        else:
            text += f", and is clearly smaller in {sure} of {len(rows)} comparisons" + f" and larger in {worse}" * bool(
                worse
            )
        sentences.append(f"{text}.")
    yield Text(" ".join(sentences), "good", "Paired by replicate.")


def study_findings(
    waves: pd.DataFrame, summary: pd.DataFrame, comparisons: dict[str, pd.DataFrame], valid: pd.Series
) -> Iterator[Text]:
    ends = last_wave(summary)
    for problem in ends["problem"].unique()[:MAX_PROBLEMS]:
        yield _problem_finding(problem, ends[ends["problem"] == problem])
    for by in ("branch", "condition"):
        if by in comparisons:
            yield from _comparison_finding(comparisons[by], by)
    losing = ends[ends["truth_kept"] < ENOUGH_TRUTH].sort_values("truth_kept")
    if len(losing):
        (worst,) = losing[:1].itertuples()
        text = (
            f"Under {ENOUGH_TRUTH:.0%} of the truth is kept in {len(losing)} of {counted(len(ends), 'case')}, so those "
        )
        text += f"spaces are small partly by mistake. The worst is {_arm(worst)} on {worst.problem}, with {share(worst.truth_kept)}."
        yield Text(text, "warning", "Truth lost.")
    if len(valid):
        by_branch = valid.groupby(level="branch", sort=False).mean()
        text = f"{share(valid.mean())} of {len(valid):,} pass validation"
        text += f"; {by_branch.idxmin()} has fewest, at {share(by_branch.min())}." if by_branch.nunique() > 1 else "."
        yield Text(text, "good" if by_branch.min() >= 0.9 else "warning", "The emulators.")
    endings = waves.drop_duplicates(MATCH, keep="last")["status"].value_counts()
    text = listed(f"{count:,} {'is' if count == 1 else 'are'} {ENDINGS[status]}" for status, count in endings.items())
    yield Text(f"Of {counted(endings.sum(), 'match', 'matches')}, {text}.", "good", "At the last wave.")
    unsure = any(not ((t["ratio_high"] < 1) | (t["ratio_low"] > 1)).all() for t in comparisons.values() if len(t))
    more = "Add replicates to settle the comparisons whose intervals hold 1; only the new ones are computed. " * unsure
    yield Text(
        f"{more}For the matches that are {ENDINGS[endings.index[0]]}: {_lower(NEXT_STEP[endings.index[0]])}",
        "advice",
        "What next.",
    )


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
