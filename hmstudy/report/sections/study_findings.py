"""The few plain sentences that open the report of a study. They name a winner only where the replicates show one."""

from collections.abc import Callable, Iterator

import pandas as pd

from hmstudy.analysis.comparison import MATCH, last_wave
from hmstudy.analysis.ranking import Ranking, rank
from hmstudy.report.blocks import Text
from hmstudy.report.sections.findings import ENOUGH_TRUTH, NEXT_STEP
from hmstudy.report.sections.study import StudySections
from hmstudy.report.wording import counted, listed, percent, points, share, times, when, with_error
from hmstudy.store.results import Results
from hmstudy.strategies.roles import FEATURED

ENOUGH_VALID, MAX_PROBLEMS, FEW_BRANCHES = 0.9, 6, 3
ENDINGS = {
    "shrinking": "still shrinking",
    "converged": "at the limit set by the stated errors",
    "emulator-limited": "held back by the emulators",
    "searching": "still searching for a match",
    "empty": "empty",
}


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


def study_findings(study: StudySections, valid: pd.Series) -> Iterator[Text]:
    """Yield the findings about a study. `valid` says whether each emulator validates, and is indexed by branch."""
    waves, ends = study.progress, last_wave(study.summary)
    problems = ends["problem"].unique()
    for problem in problems[:MAX_PROBLEMS]:
        yield _problem_finding(waves[waves["problem"] == problem], ends[ends["problem"] == problem], len(problems))
    if "branch" in study.comparisons:
        yield from _against_the_baseline(study.comparisons["branch"].dropna(subset="ratio"))
    swept = [by for by in study.comparisons if by != "branch"]
    rankings = {by: rank(waves, by, len(swept)) for by in swept}
    for by, ranking in rankings.items():
        # Of a sweep over several settings, the combinations are named only if one of them wins.
        if by != "condition" or len(swept) == 1 or len(ranking.leaders) == 1:
            yield _sweep_finding(study, by, ranking)
    yield from _truth_lost(ends)
    if len(valid):
        by_branch = valid.groupby(level="branch", sort=False).mean()
        low = listed(f"{name} ({share(rate)})" for name, rate in by_branch[by_branch < ENOUGH_VALID].items())
        text = f"{valid.sum():,} of {len(valid):,} validate: their error bars hold runs that are left out."
        text += when(low and len(by_branch) > 1, f" The share is under {ENOUGH_VALID:.0%} for {low}.")
        yield Text(text, "warning" if low else "good", "The emulators.")
    endings = waves.drop_duplicates(MATCH, keep="last")["status"].value_counts()
    text = listed(f"{count:,} {'is' if count == 1 else 'are'} {ENDINGS[status]}" for status, count in endings.items())
    text = (
        f"Of {counted(endings.sum(), 'match', 'matches')}, {text}"
        if len(endings) > 1
        else f"Every match is {ENDINGS[endings.index[0]]}"
    )
    yield Text(f"{text}.", "good", "At the last wave.")
    unsure = any(
        not ((table["ratio_high"] < 1) | (table["ratio_low"] > 1)).all() for table in study.comparisons.values()
    )
    text = when(unsure, "Run a study with more replicates to settle the comparisons that are not yet clear. ")
    usual = endings.index[0]
    yield Text(f"{text}Where a match is {ENDINGS[usual]}, {NEXT_STEP[usual]}", "advice", "What next.")


def _span(values: pd.Series, form: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(form, values.agg(["min", "max"]))))


def _outcome(arms: pd.DataFrame) -> str:
    """Say what some arms leave and keep: one with its error, or several as a range."""
    row = next(arms.itertuples())
    size, truth = _span(arms["nroy"], percent), _span(arms["truth_kept"], share)
    if len(arms) == 1:
        size, truth = with_error(row.nroy, row.nroy_se), with_error(row.truth_kept, row.truth_kept_se)
        interval = row.replicates == 1 and row.nroy_low < row.nroy_high
        size += when(interval, f" ({percent(row.nroy_low)} to {percent(row.nroy_high)})")
    survival = (
        f" (the true input survives in {_span(arms['survived'], share)} of replicates)" if "survived" in arms else ""
    )
    keeping = when(arms["truth_kept"].notna().any(), f", keeping {truth} of the truth")
    return f"{size} of the input space{keeping}{survival}"


def _problem_finding(waves: pd.DataFrame, arms: pd.DataFrame, problems: int) -> Text:
    lead, left = f"{arms['problem'].iloc[0]}.", arms[arms["nroy"] > 0]
    if left.empty:
        return Text("NROY space is empty in every match.", "warning", lead)
    losing = (left["truth_kept"] < ENOUGH_TRUTH) | (left.get("survived_high", 1) < ENOUGH_TRUTH)
    safe = [name for name, lost in losing.groupby(left["branch"], sort=False).mean().items() if lost <= 0.5]
    rivals, branches = safe or list(left["branch"].unique()), left["branch"].unique()
    ranking = rank(waves[waves["branch"].isin(rivals)], "branch", problems)
    waves_made = _span(left["wave"], str)
    text = f"After {waves_made} wave{when(waves_made != '1', 's')}, "
    among = when(len(rivals) < len(branches), f" of the branches that keep {ENOUGH_TRUTH:.0%} of the truth")
    if ranking.differs or len(rivals) == 1:
        leaders = ranking.leaders if ranking.differs else rivals
        ahead = left["branch"].isin(leaders)
        verb = "leaves" if len(leaders) == 1 else "cannot be told apart, and leave"
        least = when(len(rivals) > 1, f"least{among}: ")
        text += f"{listed(leaders, 6)} {verb} {least}{_outcome(left[ahead])}."
        if not ahead.all():
            others = list(left["branch"][~ahead].unique())
            text += f" {listed(others, 6)} {'leaves' if len(others) == 1 else 'leave'} {_outcome(left[~ahead])}."
    elif ranking.replicates < 2 and len(left) == len(branches):
        sizes = (
            f"{row.branch} {percent(row.nroy)}{when(pd.notna(row.truth_kept), f' ({share(row.truth_kept)} kept)')}"
            for row in left.itertuples()
        )
        kept = when(left["truth_kept"].notna().any(), ", with the share of the truth kept,")
        text += f"what is left of the input space{kept} is: {listed(sizes, 8)}. One replicate cannot rank them."
    else:
        text += f"the {len(branches)} branches leave {_outcome(left)}. "
        text += "One replicate cannot rank them." if ranking.replicates < 2 else f"None{among} is ahead beyond chance."
    text += when(left["perfect"].notna().any(), f" A perfect emulator would leave {_span(left['perfect'], percent)}.")
    return Text(text, "good" if safe else "warning", lead)


def _against_the_baseline(table: pd.DataFrame) -> Iterator[Text]:
    """Yield paired comparisons of the featured branches, or of all if they are few. None is picked by its result."""
    names, sentences = table["branch"].unique(), []
    for name in names if len(names) <= FEW_BRANCHES else [name for name in names if name in FEATURED]:
        rows = table[table["branch"] == name]
        first, smaller, larger = rows.iloc[0], (rows["ratio_high"] < 1).sum(), (rows["ratio_low"] > 1).sum()
        if (rows["ties"] == rows["replicates"]).all():
            sentences.append(f"{name} leaves exactly the same space as {first['baseline']}.")
            continue
        if rows["ratio_low"].isna().all():
            doubt = "one replicate cannot tell this from chance"
        elif len(rows) == 1:
            doubt = f"95% interval {times(first['ratio_low'])} to {times(first['ratio_high'])}"
        else:
            doubt = (
                f"the 95% interval lies below 1 in {smaller} of {len(rows)} cases{when(larger, f', above in {larger}')}"
            )
        truth = f", and truth kept changes by {_span(rows['truth_change'], points)} percentage points"
        sentences.append(
            f"Against {first['baseline']}, {name} leaves {_span(rows['ratio'], times)} times the space ({doubt})"
            f"{when(rows['truth_change'].notna().any(), truth)}."
        )
    if sentences:
        yield Text(" ".join(sentences), "good", "Branches, paired.")


def _sweep_finding(study: StudySections, by: str, ranking: Ranking) -> Text:
    noun = study.condition.lower() if by == "condition" else "value"
    lead = f"The {noun}s." if by == "condition" else f"The effect of {by}."
    count = counted(len(ranking.values) or study.waves[by].nunique(), noun)
    if ranking.replicates < 2:
        return Text(f"With fewer than two replicates that leave a space, its {count} cannot be ranked.", "good", lead)
    if not ranking.differs:
        text = f"No difference among the {count} is beyond chance."
        unseen = (
            f" With {ranking.replicates} replicates, one of up to {times(ranking.resolution)} times could go unseen."
        )
        return Text(text + when(ranking.resolution > 1.005, unseen), "good", lead)
    others, ends = [value for value in ranking.values if value not in ranking.leaders], last_wave(study.progress)
    verb = "leaves least:" if len(ranking.leaders) == 1 else "cannot be told apart, and leave"
    text = f"{listed(ranking.leaders)} {verb} {times(ranking.ratio)} times the space of "
    text += f"{listed(others) if len(others) < 3 else f'the other {len(others)}'} "
    text += f"(95% interval {times(ranking.low)} to {times(ranking.high)})"
    kept = ends["truth_kept"].groupby(ends[by].isin(ranking.leaders)).mean()
    text += when(kept.notna().all(), f", keeping {share(kept[True])} of the truth against {share(kept[False])}")
    return Text(f"{text}.", "warning" if kept[True] < ENOUGH_TRUTH else "good", lead)


def _truth_lost(ends: pd.DataFrame) -> Iterator[Text]:
    losing = list(ends[ends["truth_kept"] < ENOUGH_TRUTH].sort_values("truth_kept").itertuples())
    if losing:
        text = f"Under {ENOUGH_TRUTH:.0%} of the truth is kept in {len(losing)} of {counted(len(ends), 'case')}, whose "
        text += f"spaces are small partly by mistake. The lowest mean is {share(losing[0].truth_kept)}, for "
        yield Text(f"{text}{losing[0].branch} on {losing[0].problem}.", "warning", "Truth lost.")
