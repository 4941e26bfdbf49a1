"""The tables and figures of Salter and Williamson (2016), with the published numbers beside ours."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from hmstudy.analysis.comparison import ARM
from hmstudy.analysis.composition import composition
from hmstudy.analysis.redraws import WAVE, design_sensitivity, redrawn_waves
from hmstudy.analysis.truth import true_outputs
from hmstudy.examples.builtin import BuiltIn, builtin
from hmstudy.matching.history import History
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table, Text
from hmstudy.report.charts import outputs, progress
from hmstudy.report.charts.style import Spec, original_of
from hmstudy.report.sections.match import checked_outputs
from hmstudy.report.sections.study import MAX_VIEWS, StudySections
from hmstudy.report.wording import MISSING, counted, listed, number, percent, when, with_error, with_interval
from hmstudy.seeds import Seed
from hmstudy.store.results import Results
from hmstudy.strategies.roles import FEATURED, PAPERS_BASELINE, PAPERS_GP, PUBLISHED_AS

PUBLISHED_RANGES = {"f1": "-42 to 59", "f2": "-3 to 12.5", "f3": "-145 to 136", "borehole": "0 to 300"}
PUBLISHED_VARIANCES = {
    ("f1", PAPERS_BASELINE, 1): "43.45",
    ("f1", PAPERS_GP, 1): "26.98",
    ("f1", PAPERS_BASELINE, 4): "11.19",
    ("f1", PAPERS_GP, 4): "2.38",
}
PAPERS_SETTINGS: dict[str, tuple[object, ...]] = {
    "design": ("default",),
    "cutoff": (None, 3),
    "nth": (None, 1),
    "degree": (2,),
    "lengths": ("search",),
    "repeats": (1,),
}
PUBLISHED_RESERVOIR = (
    "On the original IC fault model, the paper's four waves left 61% (regression), 26.3% (gp4) and 11.5% (gp1). Unless "
    "this study was given the original database, its reservoir is a stand-in, and compares with those in kind only."
)


def _published_problems(results: Results) -> dict[str, BuiltIn]:
    """Return the paper's problems in a study that still have the paper's observations, by name."""
    known = {problem: builtin(name) for problem, name in results.builtins.items() if name in PUBLISHED_RANGES}
    return {name: each for name, each in known.items() if each.problem.targets == results.problems[name].targets}


def _as_published(results: Results) -> set[tuple[str, str, str]]:
    """Return the problem, condition and branch of each arm that has the paper's problem, runs and settings."""
    known = _published_problems(results)
    return {
        arm.label
        for arm in results.arms
        if arm.problem in known
        and {arm.size(wave) for wave in range(1, 5)} == {known[arm.problem].runs_per_wave}
        and all(arm.settings.get(key, usual[0]) in usual for key, usual in PAPERS_SETTINGS.items())
        and not (arm.has_own_problem or arm.noise != 1 or arm.budget)
    }


def published_tables(results: Results, summary: pd.DataFrame) -> Iterator[Block]:
    known = _published_problems(results)
    ours = summary[pd.MultiIndex.from_frame(summary[ARM]).isin(_as_published(results))]
    if ours.empty:
        return
    rows = [_problem_row(name, known[name], table) for name, table in ours.groupby("problem", sort=False)]
    caption = "The perfect size is what an exact emulator would leave. Our range is that of 50,000 random inputs."
    yield Table("The problems (table 1)", caption, list(rows[0]), [list(row.values()) for row in rows])

    def published(row: Any) -> str:
        figure = (known[row.problem].published or {}).get(f"wave{row.wave}_{PUBLISHED_AS.get(row.branch)}")
        return MISSING if figure is None else f"{100 * figure:.{2 if row.wave == 1 else 3}f}%"

    for wave, title in ((1, "Size after wave 1 (section 3.1)"), (4, "Size after wave 4 (table 2)")):
        yield Table.of(
            title,
            "The published figures are single runs, with no error bars and no measure of truth kept. Ours are means ± "
            "standard errors, with the paper's runs a wave and settings.",
            ours[(ours["wave"] == wave) & ours["branch"].isin(FEATURED)],
            {"Problem": "problem", "Condition": "condition", "Branch": "branch"},
            {
                "Published": published,
                "Ours": lambda row: with_error(row.nroy, row.nroy_se),
                "Truth kept": lambda row: with_error(row.truth_kept, row.truth_kept_se),
            },
        )


def _problem_row(name: str, known: BuiltIn, summary: pd.DataFrame) -> dict[str, str]:
    ((output, target),), space = known.problem.numbers.items(), known.problem.space
    values = true_outputs(known, space.from_cube(space.uniform(50_000, Seed(0).rng())))[output]
    return {
        "Problem": name,
        "Inputs": str(space.dimension),
        "Range": f"{number(values.min(), 2)} to {number(values.max(), 2)}",
        "Published range": PUBLISHED_RANGES[known.name],
        "Observation": number(target.value),
        "Its variance": number(target.variance),
        "Noise sd": number(known.noise_sd.get(output, 0)),
        "Runs a wave": str(known.runs_per_wave),
        "Perfect size": percent(summary["perfect"].iloc[-1]),
        "Published size": percent((known.published or {})["perfect"]),
    }


def make_up(results: Results, problem: str, condition: str) -> Iterator[Block]:
    # Where the true function is not known, emulators stand in for it, and a user's own are not stored.
    arms = [arm for arm in results.arms if problem in results.builtins or "emulator" not in arm.plugins]
    if not (branches := [arm.branch for arm in arms if not arm.repairs]):
        return
    targets = list(results.problems[problem].numbers)[:3]
    found = {
        output: composition(results, output, problem=problem, condition=condition, branches=branches)
        for output in targets
    }
    found = {output: each for output, each in found.items() if len(each.densities)}
    if not found:
        return
    source = (
        "The emulators' predictions" if next(iter(found.values())).emulated else "The simulator's noise-free output"
    )
    caption = (
        f"{source} over NROY space, weighted by exp(−I), where I is the implausibility, as in the paper's figure 5. "
        "That is not a Bayesian posterior."
    )
    yield Plot(
        "What NROY space is made of",
        caption,
        {name: outputs.composition(each) for name, each in found.items()},
        "Output",
    )
    alike = _as_published(results)

    def published(row: Any) -> str:
        if (problem, condition, row.branch) not in alike:
            return MISSING
        return PUBLISHED_VARIANCES.get((results.builtins[problem], row.branch, row.wave), MISSING)

    table = pd.concat([each.variances.assign(output=output) for output, each in found.items()])
    yield Table.of(
        "Variance of the output over NROY space",
        "Means ± standard errors over at most ten replicates. A shared wave is given once.",
        table.sort_values("wave", kind="stable"),
        {"After wave": "wave", "Branch": "branch"} | ({"Output": "output"} if len(found) > 1 else {}),
        {
            "Variance": lambda row: with_error(row.variance, row.variance_se, ""),
            "Published": published,
            "Weighted by exp(−I)": lambda row: with_error(row.weighted_variance, row.weighted_variance_se, ""),
        },
    )


def branch_validation(histories: dict[str, History]) -> Iterator[Block]:
    specs = {
        f"{branch}, wave {wave}, {output}": views.validation(history, output, wave)
        for branch, history in sorted(histories.items(), key=lambda item: item[0] != PAPERS_GP)
        for wave in sorted({1, history.next_wave - 1})
        for output in checked_outputs(history.every_wave[wave - 1])[:3]
    }
    if specs:
        caption = "Predictions of runs that each emulator was not given, with 95% intervals (the paper's figure 10)."
        yield Plot("Validation", caption, specs, "Emulator")


def true_spaces(histories: dict[str, History], replicate: int) -> Iterator[Block]:
    caption = (
        f"The database's runs that truly match, over a sample of what was left in replicate {replicate} (the paper's "
        "figures 8 and 9)."
    )
    others = {branch: views.true_space(history) for branch, history in histories.items()}
    for branch in filter(histories.__contains__, FEATURED):
        yield Plot(f"The true NROY space and that of {branch}", caption, {"": others.pop(branch)})
    if others:
        title = f"The true NROY space and that of {next(iter(others)) if len(others) == 1 else 'each other branch'}"
        yield Plot(title, caption, others, "Branch")


def redraw_finding(results: Results) -> Iterator[Text]:
    if results.redraws.empty:
        return
    waves = redrawn_waves(results)
    early = waves[waves["levelled_off"]]
    text = f"{len(early):,} of {counted(len(waves), 'redrawn wave')} levelled off too early"
    cures = {"fit": "fitting again", "terms": "another design's terms on the same runs", "design": "new runs alone"}
    cured = listed(f"{count} by {cures[cause]}" for cause, count in early["blame"].value_counts().items())
    text += when(len(early), f", and are mended: {cured}") + "."
    design, fit = waves["design_variance"].mean(), waves["fit_variance"].mean()
    if design > 0 and fit >= 0:
        text += f" The design accounts for {max(1 - fit / design, 0):.0%} of the variance of log size."
    yield Text(text, "warning" if len(early) else "good", "Luck of the draw.")


def redraws(results: Results) -> Iterator[Block]:
    if results.redraws.empty:
        return
    study = StudySections(views.waves_of(results))
    groups = list(results.redraws.groupby(WAVE, sort=False))[:MAX_VIEWS]
    specs = {", ".join(filter(None, (*key[:3], f"wave {key[3]}"))): progress.redraws(rows) for key, rows in groups}
    caption = (
        "A wave drawn again: with a new design, with new stepwise noise on the same runs, and with the best draw's "
        "terms and lengths on the original runs (the paper's appendix D)."
    )
    yield Plot("Every draw", caption, specs, "Wave")
    yield Table.of(
        "Design against fit",
        "Standard deviations of log size, and the design's share of its variance. A wave that levelled off too early "
        "is blamed on the fit if fitting again makes half of the best draw's gain; else on the terms, if the best "
        "draw's do so on the original runs; else on the design.",
        design_sensitivity(results),
        study.labels(results.redraws) | {"Branch": "original"},
        {
            "Wave": lambda row: row.wave,
            "Replicates": lambda row: row.replicates,
            "Sd, new design": lambda row: number(row.design_sd, 2),
            "Sd, new fit": lambda row: number(row.fit_sd, 2),
            "Design's share": lambda row: with_error(row.design_share, row.design_share_se),
            "Levelled off early": lambda row: with_interval(
                row.levelled_off, row.levelled_off_low, row.levelled_off_high, lambda x: percent(x, 2)
            ),
            "Design blamed": lambda row: row.blamed_on_design,
            "Terms blamed": lambda row: row.blamed_on_terms,
            "Fit blamed": lambda row: row.blamed_on_fit,
        },
    )
    summary, repaired = study.summary, dict[str, Spec]()
    for (problem, condition, branch), rows in summary.groupby(["problem", "condition", "branch"], sort=False):
        if original_of(branch) != branch and len(repaired) < MAX_VIEWS:
            same = summary[(summary["problem"] == problem) & (summary["condition"] == condition)]
            pair = pd.concat([same[same["branch"] == original_of(branch)], rows])
            repaired[", ".join(filter(None, (problem, condition, branch)))] = progress.sizes(pair)
    if repaired:
        caption = "Dotted is the original branch; solid carries on from the repaired wave (the paper's figure 11)."
        yield Plot("Carrying on from the repair", caption, repaired, "Branch")
        yield study.size_table()
