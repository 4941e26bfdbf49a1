"""What a stranger needs to read a report, and a paragraph of methods that an author can adapt."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd

from hmstudy.matching.history import History
from hmstudy.problem import Problem
from hmstudy.report.blocks import Block, Table, Text
from hmstudy.report.wording import counted, listed, number, percent, share, when
from hmstudy.store.results import Results
from hmstudy.strategies import roles

PAPER = (
    "J. M. Salter and D. Williamson (2016). A comparison of statistical emulation methodologies for multi-wave "
    "calibration of environmental models. Environmetrics 27(8), 507–523. doi:10.1002/env.2405"
)
METHODS = "Methods."
INTRODUCTION = (
    "History matching finds the inputs at which a simulator could match observations. Each wave runs the simulator, "
    "fits emulators (quick statistical stand-ins for it), and rules out the inputs that cannot match. What is not "
    "ruled out yet is called NROY space. Smaller is better, so long as the true input is kept in it."
)
TERMS = {
    "Target": "An observed output, with the errors that a match must allow for.",
    "Discrepancy": "How far the simulator may be from reality, even at its best input.",
    "Implausibility": "How many standard deviations an input's predicted output lies from a target, counting the "
    "errors of the observation, the simulator and the emulator. An input is ruled out when this reaches the cut-off.",
    "NROY size": "The share of the input space that is not ruled out yet.",
    "Truth kept": "The chance that the true input is still in NROY space.",
    "Perfect emulator": "One with no error. No method that keeps the truth can leave much less space than it would.",
    "Gaussian process": "An emulator that interpolates the runs, and whose error bars grow with distance from them.",
    "Validation": "A check that an emulator's 95% intervals hold about 95% of runs that it was not given.",
    "Posterior": "How likely each input is, given the observations.",
    "Sobol index": "The share of an output's variance that is due to an input.",
    "Sd": "Standard deviation.",
}


def describe_strategy(name: str) -> str:
    """Say what a built-in strategy, or a user's own, emulates with."""
    if name == roles.DEFAULT:
        return "a weighted average of Gaussian processes, chosen from all runs so far"
    if name == roles.PAPERS_BASELINE:
        return "stepwise polynomial regression, fitted to each wave's own runs"
    if found := re.fullmatch(r"gp(\d+)", name):
        first = int(found[1])
        return "a Gaussian process" + (" at every wave" if first == 1 else f" from wave {first}, and regression before")
    return "an emulator or design supplied by the authors"


def _strategies(all_results: Sequence[Results]) -> dict[str, str]:
    arms = [arm for results in all_results for arm in results.arms if arm.waves and not arm.repairs]
    return {arm.branch: describe_strategy(arm.settings["strategy"]) for arm in arms}


def what_is_compared(all_results: Sequence[Results], waves: pd.DataFrame, condition: str) -> Text:
    """Explain a study's branches, conditions and replicates, and name the paper that its captions refer to."""
    strategies = _strategies(all_results)
    later = [name for name, words in strategies.items() if re.fullmatch(r"gp\d+", name) and "from wave" in words]
    phrases = [f"{name} uses {words}" for name, words in strategies.items() if name not in later[1:]]
    text = f"A branch is one way of emulating: {'; '.join(phrases[:8])}"
    text += when(later[1:], f"; and likewise {listed(later[1:])}") + ". "
    text += when(
        condition == "Condition" and waves["condition"].nunique() > 1,
        "A condition is one choice of the settings that were varied. ",
    )
    text += "A match is one branch applied to one problem, and a replicate repeats them all with new random numbers. "
    text += "± is a standard error. “The paper” is Salter and Williamson (2016), cited in full under Methods and terms."
    return Text(text, lead="What is compared.")


def _extent(problem: Problem) -> str:
    fields = len(problem.fields)
    targets = [counted(len(problem.numbers), "observed value")] * bool(problem.numbers)
    targets += [counted(fields, "observed series or map", "observed series or maps")] * bool(fields)
    return f"{counted(len(problem.space.varying), 'input')} against {listed(targets)}"


def _rule(cutoffs: Iterable[float], nths: Iterable[int]) -> str:
    limits, places = sorted(set(cutoffs)), sorted(set(nths))
    which = "any target" if places == [1] else f"at least {' or '.join(map(str, places))} targets"
    reached = " to ".join(dict.fromkeys(number(each) for each in (limits[0], limits[-1])))
    return (
        f"An input was ruled out if its implausibility for {which} reached {reached}. Implausibility is the distance "
        "from the emulator's prediction to the observation, over the combined standard deviation of observation error, "
        "model discrepancy and emulator error."
    )


def _measuring(methods: Iterable[str]) -> str:
    words = {"rejection": "rejection sampling", "database": "counting a database's runs"}
    ways = " or ".join(words.get(each, each) for each in dict.fromkeys(methods))
    return f"The share of the input space that was not ruled out yet (NROY) was found by {ways}."


def _blocks(sentences: list[str]) -> Iterator[Block]:
    yield Text(" ".join(filter(None, sentences)), lead=METHODS)
    yield Text(PAPER, lead="The paper.")
    yield Table("Terms", "", ["Term", "Meaning"], [list(item) for item in TERMS.items()], 2)


def of_match(history: History, made_with: Mapping[str, Any]) -> Iterator[Block]:
    """Yield the methods of one match. `made_with` has the version of each package that computed it."""
    problem, waves, last, runs = history.problem, history.every_wave, history.waves[-1], history.runs
    sizes = [f"{len(wave.runs):,}" for wave in waves if len(wave.runs)]
    failed, volume, checks = int((runs["status"] == "failed").sum()), last.volume, last.diagnostics
    interval = when(
        volume.value and volume.low < volume.high, f" (95% interval {percent(volume.low)} to {percent(volume.high)})"
    )
    coverage = share(checks["loo_coverage"].mean()) if len(checks) else ""
    yield from _blocks(
        [
            f"We calibrated {_extent(problem)} by history matching (see Salter and Williamson, 2016), with hmstudy "
            f"{made_with.get('hmstudy', version('hmstudy'))} and seed {history.seed.entropy}.",
            when(problem.constraints, f"The inputs were held to these constraints: {'; '.join(problem.constraints)}."),
            f"We used {counted(len(runs), 'simulator run')} in {counted(len(sizes), 'wave')}"
            f"{when(len(sizes) > 1, f' ({listed(sizes, 100)})')}{when(failed, f', of which {failed:,} failed')}.",
            when(
                len(history.cheap_runs),
                f"We also used {counted(len(history.cheap_runs), 'run')} of cheaper approximations to it.",
            ),
            when(
                history.revision,
                f"The problem was revised at wave {history.first_wave}, and all runs were judged again.",
            ),
            when(
                last.emulators,
                f"Each single output was emulated by {describe_strategy(history.settings.strategy.name)}.",
            ),
            when(
                last.field_test,
                "Series and maps were emulated through a few weighted sums of their values, and were "
                "tested together, allowing for correlated errors.",
            ),
            _rule([last.rule.cutoff], [last.rule.nth]),
            when(
                coverage, f"At the last wave, 95% intervals held {coverage} of the runs when each was left out in turn."
            ),
            _measuring([volume.method]),
            f"It was {percent(volume.value)}{interval}." if volume.value else "No input was found to match.",
        ]
    )


def of_study(all_results: Sequence[Results], waves: pd.DataFrame) -> Iterator[Block]:
    problems = {name: problem for results in all_results for name, problem in results.problems.items()}
    swept = {
        key: list(dict.fromkeys(str(arm.swept[key]) for arm in results.arms if key in arm.swept))
        for results in all_results
        for key in results.swept
    }
    versions = {results.manifest.versions.get("hmstudy", "") for results in all_results}
    seeds = dict.fromkeys(results.provenance["seed"] for results in all_results)
    sizes = " to ".join(dict.fromkeys(f"{size:,}" for size in waves["runs"][waves["runs"] > 0].agg(["min", "max"])))
    strategies, replicates = _strategies(all_results), waves["replicate"].nunique()
    yield from _blocks(
        [
            f"We applied history matching (see Salter and Williamson, 2016) to "
            f"{listed((f'{name} ({_extent(problem)})' for name, problem in problems.items()), 12)}, with hmstudy "
            f"{listed(sorted(versions))} and seed {listed(seeds)}.",
            f"Each match had up to {counted(waves['wave'].max(), 'wave')} of {sizes} simulator runs.",
            f"Outputs were emulated by {'; '.join(f'{words} ({name})' for name, words in strategies.items())}.",
            when(swept, f"We varied {listed(f'{key} ({listed(values, 12)})' for key, values in swept.items())}."),
            _rule(waves["cutoff"], waves["nth"]),
            _measuring(waves["method"]),
            when(
                waves["truth_kept"].notna().any(),
                "Where the simulator's noise-free output was known, we also measured "
                "the chance that the true input was still in that space.",
            ),
            f"We made {replicates:,} independent replicates. Comparisons were paired by replicate, as geometric means "
            "of ratios of size, with 95% Student intervals."
            if replicates > 1
            else "Each match was made once.",
        ]
    )
