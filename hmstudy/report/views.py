"""Functions that make each figure's Plotly specification from a match or results. `figures` makes them public."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import pandas as pd

from hmstudy.analysis import calibration, comparison, line, sensitivity, targets
from hmstudy.analysis.composition import composition as find_composition
from hmstudy.analysis.projections import projections
from hmstudy.analysis.ranges import most_constrained, nroy_ranges
from hmstudy.analysis.redraws import draws_of
from hmstudy.analysis.subject import Subject, history_of, pick, pick_each
from hmstudy.analysis.truth import perfect_rows
from hmstudy.analysis.uncertainty import uncertainty as draw_outputs
from hmstudy.analysis.waves import wave_rows
from hmstudy.errors import InputError
from hmstudy.matching.fields import field_names
from hmstudy.matching.history import History
from hmstudy.problem import Input, Problem, Target, numeric_columns
from hmstudy.report.charts import emulators, outputs, progress, space
from hmstudy.report.charts.panels import nothing, thinned
from hmstudy.report.charts.style import SPARE_COLOURS, Spec, branch_colour, faded
from hmstudy.seeds import Seed
from hmstudy.simulators import reservoir
from hmstudy.simulators.running import all_runs_of
from hmstudy.strategies import roles

MATRIX_INPUTS, PANELS, ROWS = 6, 9, 32


def colour_of(source: Any) -> str:
    """Return the colour of a match's branch or, for a lone emulator, of the branch that uses its kind throughout."""
    if hasattr(source, "history") or hasattr(source, "waves"):
        return branch_colour(history_of(source).settings.strategy.name)
    return branch_colour(roles.BY_KIND.get(getattr(source, "kind", ""), roles.DEFAULT))


def waves_of(source: Any) -> pd.DataFrame:
    """Return a study's table of waves or, for a match, a table with as many of the same columns as it can fill."""
    if isinstance(source, pd.DataFrame) or hasattr(source, "arms"):
        return comparison.waves_with_endings(source)
    history = history_of(source)
    table = wave_rows(history)
    labels = {"problem": "match", "condition": "", "branch": history.settings.strategy.name, "replicate": 1}
    return table.assign(**labels, total_runs=table["runs"].cumsum(), truth_kept=float("nan"), perfect=float("nan"))


def only(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """Return the rows that have the wanted value in each column. A value of None selects every row."""
    for column, value in wanted.items():
        if value is not None:
            table = table[table[column] == pick(list(table[column].unique()), str(value), column)]
    return table


def sizes(source: Any, problem: str | None = None, condition: str | None = None) -> Spec:
    """Plot NROY size and truth kept by wave and branch (the paper's figures 4, 7 and 11).

    Bars cover the middle 90% of replicates.
    """
    return progress.sizes(comparison.summarise(only(waves_of(source), problem=problem, condition=condition)))


def replicates(results: Any, problem: str | None = None, condition: str | None = None) -> Spec:
    """Plot how NROY size and truth kept at the last wave vary between replicates."""
    waves = comparison.progress(only(waves_of(results), problem=problem, condition=condition))
    return progress.replicates(comparison.last_wave(waves))


def sweep(results: Any, problem: str | None = None) -> Spec:
    """Plot NROY size and truth kept at the last wave, under each condition."""
    return progress.outcomes(comparison.summarise(only(waves_of(results), problem=problem)))


def paired(results: Any, by: str = "branch", baseline: object = None) -> Spec:
    """Plot the size ratio, change in truth kept and share of wins of each alternative against `baseline`.

    The arguments and the values are those of `hm.compare`.
    """
    return progress.comparisons(comparison.compare(results, by, baseline), by)


def cost(source: Any, problem: str | None = None) -> Spec:
    """Plot NROY size and truth kept against the simulator runs and the seconds spent."""
    return progress.costs(comparison.summarise(only(waves_of(source), problem=problem)))


def redraws(results: Any, problem: str | None = None) -> Spec:
    """Plot NROY size and truth kept for every draw of each redrawn wave."""
    return progress.redraws(only(draws_of(results), problem=problem))


def composition(source: Any, output: str | None = None, **options: Any) -> Spec:
    """Plot an output's weighted density over NROY space after the first and last waves (the paper's figure 5).

    The arguments are those of `hm.composition`.
    """
    return outputs.composition(find_composition(source, output, **options))


def observed_series(problem: Problem | None = None) -> Spec:
    """Plot the reservoir's three series, with the values that are matched (the paper's figure 6)."""
    if not isinstance(problem, Problem | None):
        raise InputError("this plots the built-in reservoir's series; for a field of your own, use hm.plot_field")
    return outputs.observed_series((problem or reservoir.problem()).numbers)


def true_space(match: Any) -> Spec:
    """Plot a database's true NROY space against the one that a match found (the paper's figures 8 and 9)."""
    history = history_of(match)
    problem, last = history.problem, history.waves[-1]
    if (rows := all_runs_of(problem)) is None:
        raise InputError("the true NROY space is known only for a match that draws its runs from a database")
    true = thinned(rows[perfect_rows(problem, rows, last.rule)], 2000)
    names, kept = most_constrained(history, 3), history.nroy.contains(true)
    return space.true_space(problem.space, names, history.settings.strategy.name, last.sample, true, kept)


def pairs(source: Any, wave: int | None = None, names: Sequence[str] | None = None, **options: Any) -> Spec:
    """Plot NROY density and least implausibility for pairs of the inputs in `names`, or of the six most constrained."""
    subject = Subject.with_targets(source, wave)
    found = projections(subject, None, _names(subject, names, MATRIX_INPUTS), **options)
    return space.lattice(found, subject.space, subject.rule.cutoff, colour_of(source))


def ranges(source: Any, names: Sequence[str] | None = None) -> Spec:
    """Plot what is left of each input's range: by wave for a match, or side by side for a dict of matches by label."""
    if isinstance(source, Mapping):
        subjects = {str(label): Subject.of(match) for label, match in source.items()}
        colours = _distinct_colours(source)
    elif Subject.of(source).stored is None:
        subjects, colours = {"NROY space": Subject.of(source)}, [colour_of(source)]
    else:
        waves = thinned(pd.Series([wave.number for wave in history_of(source).waves]), 5)
        subjects = {f"wave {wave}": Subject.of(source, wave) for wave in waves}
        colours = [faded(colour_of(source), 0.6 ** ((len(waves) - place - 1) ** 0.7)) for place in range(len(waves))]
    tables = {label: nroy_ranges(subject) for label, subject in subjects.items()}
    left = [subjects[label] for label, table in tables.items() if table["low"].notna().any()]
    if not left:
        return nothing("NROY space is empty")
    return space.ranges(tables, left[-1].space, _names(left[-1], names, ROWS), colours)


def _names(subject: Subject, names: Sequence[str] | None, most: int) -> list[str]:
    return pick_each(subject.space.varying, most_constrained(subject, most) if names is None else names, "input")


def _distinct_colours(sources: Mapping[Any, Any]) -> list[str]:
    """Return a colour for each source. Of several from one branch, the last gets the branch's colour."""
    colours, spare = [colour_of(source) for source in sources.values()], cycle(SPARE_COLOURS)
    return [next(spare) if colour in colours[place + 1 :] else colour for place, colour in enumerate(colours)]


def runs(match: Any, names: Sequence[str] | None = None) -> Spec:
    """Plot every run's outputs against their targets, by wave, for the outputs in `names` or else the first nine."""
    history = history_of(match)
    problem, cutoff = history.problem, history.waves[-1].rule.cutoff
    if not (numbers := numbers_of(history)):
        raise InputError("every output is a series or a map; hm.plot_field shows their runs")
    shown = pick_each(numbers, numbers[:PANELS] if names is None else names)
    return outputs.runs(history.runs, shown, problem.numbers, cutoff, colour_of(history))


def numbers_of(history: History) -> list[str]:
    """Name a match's outputs that are single numbers."""
    arrays = field_names(history.problem, history.runs)
    return [name for name in history.problem.outputs if name not in arrays]


def failures(match: Any) -> Spec:
    """Plot where in the input space runs failed."""
    history = history_of(match)
    return space.failures(history.problem.space, history.runs)


def ruled_out(source: Any, wave: int | None = None, **options: Any) -> Spec:
    """Plot the share of the input space that each target rules out. The arguments are `hm.ruled_out_by_target`'s."""
    return outputs.ruled_out(targets.ruled_out_by_target(source, wave, **options), colour_of(source))


def conflicts(source: Any, wave: int | None = None, **options: Any) -> Spec:
    """Plot the overlap of each pair of targets as a matrix. The arguments are those of `hm.target_conflicts`."""
    return outputs.conflicts(targets.target_conflicts(source, wave, **options))


def validation(match: Any, output: str | None = None, wave: int | None = None) -> Spec:
    """Plot an emulator's predictions of runs that it was not given against their values (the paper's figure 10)."""
    last = history_of(match, wave).waves[-1]
    name, table = pick(list(last.diagnostics.get("output", ())), output), last.validation
    return emulators.validation(table[table["output"] == name], name, colour_of(match))


def along_line(
    sources: Any,
    start: line.Point,
    end: line.Point,
    output: str | None = None,
    *,
    target: Target | None = None,
    truth: Callable[[pd.DataFrame], Any] | None = None,
    inputs: Mapping[str, Input] | None = None,
) -> Spec:
    """Plot predictions and implausibility along the line from `start` to `end` (the paper's figures 1 and 2).

    `truth` is a simulator to draw as well. The other arguments are those of `hm.along_line`.
    """
    labelled = line.labelled(sources)
    table = line.along_line(labelled, start, end, output, target=target, inputs=inputs)
    subject = Subject.of(next(iter(labelled.values())), inputs=inputs)
    name, true = subject.number(output).output, None
    if truth is not None:
        (true,) = numeric_columns(pd.DataFrame(truth(line.points_between(subject.space, start, end))), [name])
    colours = dict(zip(labelled, _distinct_colours(labelled), strict=True))
    return emulators.line(table, subject, name, target or subject.targets.get(name), colours, true)


def sobol(source: Any, output: str | None = None, **options: Any) -> Spec:
    """Plot each input's first-order and total Sobol indices as bars. The arguments are those of `hm.sobol`."""
    subject = Subject.of(source, inputs=options.get("inputs"))
    return emulators.sobol(
        sensitivity.sobol(subject, output, **options), output or subject.outputs[0], colour_of(source)
    )


def sobol_pairs(source: Any, output: str | None = None, **options: Any) -> Spec:
    """Plot each pair of inputs' second-order Sobol index as a matrix. The arguments are those of `hm.sobol_pairs`."""
    return emulators.sobol_pairs(sensitivity.sobol_pairs(source, output, **options), colour_of(source))


def main_effects(source: Any, output: str | None = None, **options: Any) -> Spec:
    """Plot an output's mean along each input, with a 95% band. The arguments are those of `hm.main_effects`."""
    subject = Subject.of(source, inputs=options.get("inputs"))
    table = sensitivity.main_effects(subject, output, **options)
    return emulators.main_effects(table, subject.space, subject.number(output).output, colour_of(source))


def uncertainty(source: Any, over: Any = None, **options: Any) -> Spec:
    """Plot a histogram of draws of each output, beside any target. The arguments are those of `hm.uncertainty`."""
    subject = Subject.of(source, inputs=options.get("inputs"))
    if not subject.emulators:
        raise InputError("every output is a series or a map; hm.plot_field shows them over NROY space")
    if options.get("outputs") is None:
        options["outputs"] = list(subject.emulators)
    draws = draw_outputs(subject, over, **options)
    emulated = draws[[name for name in subject.emulators if name in draws]]
    return outputs.uncertainty(emulated, subject.targets, subject.rule.cutoff, colour_of(source))


def posterior(source: Any, names: Sequence[str] | None = None, **options: Any) -> Spec:
    """Plot each input's posterior beside its spread over NROY space, with `hm.best_fit` marked.

    The inputs are those in `names`, or else the nine most constrained. `options` are passed to `hm.posterior`.
    """
    subject = Subject.with_targets(source)
    found = calibration.posterior(subject, **options)
    return posterior_of(subject, found, calibration.best_fit(subject), colour_of(source), names)


def posterior_of(
    subject: Subject,
    found: calibration.InputPosterior,
    best: calibration.BestFit,
    colour: str,
    names: Sequence[str] | None = None,
) -> Spec:
    nroy = subject.space.from_cube(subject.some_points(Seed(0)))
    return space.posterior(subject.space, _names(subject, names, PANELS), found.sample, nroy, best.point, colour)
