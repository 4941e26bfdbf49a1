"""The few plain sentences that open a report, worked out from the results."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from hmstudy.analysis.comparison import MATCH, last_wave
from hmstudy.analysis.pseudo_truths import needs_fitting, truth_kept
from hmstudy.analysis.ranges import nroy_ranges
from hmstudy.errors import InputError
from hmstudy.matching.history import History, Wave
from hmstudy.report.blocks import Block, Text, Tiles
from hmstudy.report.sections import campaign
from hmstudy.report.sections.match import choices_left, on_failures
from hmstudy.report.wording import counted, digits_for, listed, number, percent, points, share, when, with_error
from hmstudy.store.results import Results
from hmstudy.strategies.roles import PAPERS_GP

ENOUGH_TRUTH, ENOUGH_VALID = 0.95, 0.9
CONSTRAINED = 0.15
MAX_PROBLEMS, MAX_NOTES = 6, 5
MOST_VALUES_TO_FIT = 5000

NEXT_STEP = {
    "shrinking": "run another wave.",
    "converged": "more runs will change little. To narrow the space, add targets or reduce their errors.",
    "emulator-limited": "make a larger wave, so that the emulators have more to learn from.",
    "searching": "run another wave, which goes to look for a match.",
    "empty": "check the targets' units and errors, and the inputs' ranges. If those are right, the simulator cannot "
    "match without more discrepancy.",
}
ENDINGS = {
    "shrinking": "still shrinking",
    "converged": "at the limit set by the stated errors",
    "emulator-limited": "held back by the emulators",
    "searching": "still searching for a match",
    "empty": "empty",
}


def match_findings(history: History, row: Any, conflicts: pd.DataFrame | None = None) -> Iterator[Block]:
    """Yield the findings about one match. `row` is the last wave's row of the table of waves."""
    last = history.waves[-1]
    invalid = [check.output for check in last.diagnostics.itertuples() if not check.valid]
    yield _tiles(history, row, len(invalid))
    yield _what_is_left(history, row)
    yield from campaign.findings(history)
    if len(last.diagnostics):
        yield _validity(last, invalid)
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
        f"estimated from pseudo-truths: {share(kept.low)} to {share(kept.high)}, unless the runs missed a region",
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
            ("Emulators that validate", f"{checked - invalid} of {checked}", f"at wave {last.number}"),
        ]
    )


def _what_is_left(history: History, row: Any) -> Text:
    last = history.waves[-1]
    after = f"After {counted(history.waves_of_runs, 'wave')} and {counted(len(history.runs), 'run')}"
    if not last.volume.value:
        return Text(f"{after}, every input is ruled out, by {last.rule}.", "warning", "Nothing is left.")
    text = f"{after}, {percent(last.volume.value)} of the input space ({_interval(last)}) is not ruled out yet (NROY)"
    text += f", by {last.rule}." + _perfect(row)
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


def _validity(wave: Wave, invalid: list[str]) -> Text:
    count = len(wave.diagnostics)
    lead = "The emulator." if count == 1 else "The emulators."
    if invalid:
        text = "too many runs miss the intervals, so good inputs may have been ruled out."
        return Text(f"Validation fails for {listed(invalid)}: {text}", "warning", lead)
    text = f"95% intervals hold {share(wave.diagnostics['loo_coverage'].mean())} of runs that are left out in turn."
    return Text(f"{'It validates' if count == 1 else f'All {count} validate'}: {text}", "good", lead)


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


def state_of(results: Results) -> Iterator[Text]:
    """Yield a warning if any of a study's matches failed, and another if any are unfinished."""
    failures = results.failures
    if len(failures):
        first = failures.iloc[0]
        text = f"{counted(len(failures), 'match', 'matches')} failed for good, and the figures lack the waves from "
        text += f"there on. The first was {first['problem']}, {first['branch']}, replicate {first['replicate']}: "
        yield Text(text + first["cause"][:400], "warning", "Failures.")
    if results.finished + len(failures) < results.planned:
        text = f"{results.finished:,} of {counted(results.planned, 'match', 'matches')} in {results.name} finished. "
        text += "The figures show the waves stored so far, and running the study again carries on from them."
        yield Text(text, "warning", "Unfinished.")


def study_findings(
    waves: pd.DataFrame, summary: pd.DataFrame, comparisons: dict[str, pd.DataFrame], valid: pd.Series
) -> Iterator[Text]:
    """Yield the findings about a study. `valid` says whether each emulator validates, and is indexed by branch."""
    ends = last_wave(summary)
    for problem in ends["problem"].unique()[:MAX_PROBLEMS]:
        yield _problem_finding(problem, ends[ends["problem"] == problem])
    by_setting = comparisons.keys() - {"branch", "condition"}
    for by, table in comparisons.items():
        if by != "condition" or not by_setting:
            yield from _comparison_finding(table.dropna(subset="ratio"), by)
    yield from _truth_lost(ends)
    if len(valid):
        by_branch = valid.groupby(level="branch", sort=False).mean()
        text = f"{share(valid.mean())} of {len(valid):,} pass validation"
        text += when(by_branch.nunique() > 1, f"; {by_branch.idxmin()} has fewest, at {share(by_branch.min())}")
        yield Text(f"{text}.", "good" if by_branch.min() >= ENOUGH_VALID else "warning", "The emulators.")
    endings = waves.drop_duplicates(MATCH, keep="last")["status"].value_counts()
    text = listed(f"{count:,} {'is' if count == 1 else 'are'} {ENDINGS[status]}" for status, count in endings.items())
    yield Text(f"Of {counted(endings.sum(), 'match', 'matches')}, {text}.", "good", "At the last wave.")
    unsure = any(not ((table["ratio_high"] < 1) | (table["ratio_low"] > 1)).all() for table in comparisons.values())
    text = when(unsure, "Add replicates to settle the comparisons that are not yet clear; only new ones are computed. ")
    usual = endings.index[0]
    yield Text(f"{text}Where a match is {ENDINGS[usual]}, {NEXT_STEP[usual]}", "advice", "What next.")


def _arm(row: Any) -> str:
    return f"{row.branch} ({row.condition})" if row.condition else row.branch


def _outcome(row: Any, whole: str = "") -> str:
    truth = f", keeping {with_error(row.truth_kept, row.truth_kept_se)} of the truth"
    size = with_error(row.nroy, row.nroy_se)
    size += when(
        row.replicates == 1 and row.nroy_low < row.nroy_high, f" ({percent(row.nroy_low)} to {percent(row.nroy_high)})"
    )
    survival = f" (the true input survives in {share(row.survived)} of replicates)" if "survived" in row._fields else ""
    return f"{size}{whole}{when(pd.notna(row.truth_kept), truth)}{survival}"


def _problem_finding(problem: str, arms: pd.DataFrame) -> Text:
    left = list(arms[arms["nroy"] > 0].sort_values("nroy").itertuples())
    if not left:
        return Text("NROY space is empty in every match.", "warning", f"{problem}.")
    safe = [
        arm for arm in left if not (arm.truth_kept < ENOUGH_TRUTH or getattr(arm, "survived_high", 1) < ENOUGH_TRUTH)
    ]
    best, widest = (safe or left)[0], left[-1]
    among = when(best is not left[0], f" of those that keep {ENOUGH_TRUTH:.0%} of the truth")
    text = f"After {counted(best.wave, 'wave')}, {_arm(best)} leaves {when(len(left) > 1, f'least{among}: ')}"
    text += _outcome(best, " of the input space")
    text += when(best is not widest, f". {_arm(widest)} leaves most: {_outcome(widest)}")
    return Text(f"{text}.{_perfect(best)}", "good" if safe else "warning", f"{problem}.")


def _span(values: pd.Series, form: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(form, values.agg(["min", "max"]))))


def _comparison_finding(table: pd.DataFrame, by: str) -> Iterator[Text]:
    """Yield the finding of a paired comparison, for the alternative that does best and for the paper's GP branch."""
    if table.empty:
        return
    best, sentences = table.groupby(by, sort=False)["ratio"].median().idxmin(), []
    for value, rows in table[table[by].isin([best, PAPERS_GP])].groupby(by, sort=False):
        first, smaller, larger = rows.iloc[0], (rows["ratio_high"] < 1).sum(), (rows["ratio_low"] > 1).sum()
        if rows["ratio_low"].isna().all():
            doubt = "one replicate cannot tell this from chance"
        elif len(rows) == 1:
            doubt = f"95% interval {number(first['ratio_low'], 2)} to {number(first['ratio_high'], 2)}"
        else:
            doubt = f"clearly less in {smaller} of {len(rows)} comparisons{when(larger, f', more in {larger}')}"
        truth = f", and truth kept changes by {_span(rows['truth_change'], points)} points"
        rank = when(value == best and table[by].nunique() > 1, f", the best of the other {table[by].nunique()},")
        ratios = _span(rows["ratio"], lambda ratio: number(ratio, 2))
        sentences.append(
            f"Against {first['baseline']}, {value}{rank} leaves {ratios} times the space ({doubt})"
            f"{when(rows['truth_change'].notna().any(), truth)}."
        )
    lead = {"branch": "Branches, paired.", "condition": "Paired by replicate."}.get(by, f"The effect of {by}.")
    yield Text(" ".join(sentences), "good", lead)


def _truth_lost(ends: pd.DataFrame) -> Iterator[Text]:
    losing = list(ends[ends["truth_kept"] < ENOUGH_TRUTH].sort_values("truth_kept").itertuples())
    if losing:
        text = f"Under {ENOUGH_TRUTH:.0%} of the truth is kept in {len(losing)} of {counted(len(ends), 'case')}, whose "
        text += f"spaces are small partly by mistake. The worst is {_arm(losing[0])} on {losing[0].problem}, with "
        yield Text(f"{text}{share(losing[0].truth_kept)}.", "warning", "Truth lost.")
