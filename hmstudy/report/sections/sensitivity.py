"""The section on which inputs matter to one match's outputs."""

from collections.abc import Iterator

from hmstudy.analysis import sensitivity
from hmstudy.report.blocks import Block, Plot
from hmstudy.report.charts import emulators, outputs
from hmstudy.report.sections.effort import judging
from hmstudy.report.sections.match import Match, left_out
from hmstudy.report.wording import when

MAX_OUTPUTS, FEWEST_POINTS = 8, 256


def what_matters(match: Match) -> Iterator[Block]:
    subject, problem = match.subject, match.history.problem
    wanted = [name for name in (*problem.forecasts[: MAX_OUTPUTS // 2], *problem.outputs) if name in subject.outputs]
    names = list(dict.fromkeys(wanted))[:MAX_OUTPUTS]
    singles, pairs, effects = {}, {}, {}
    for name in names:
        emulator = subject.number(name, broad=True)
        for_indices, for_curves = match.effort.sensitivity_points(emulator, len(names))
        single, pair = sensitivity.sobol_tables(subject, name, points=for_indices)
        chief = list(emulators.by_importance(single.loc[subject.space.varying]).index[:6])
        curves = sensitivity.main_effects(subject, name, names=chief, points=for_curves)
        singles[name], pairs[name] = (
            emulators.sobol(single, name, match.colour),
            emulators.sobol_pairs(pair, match.colour),
        )
        effects[name] = emulators.main_effects(curves, subject.space, emulator.output, match.colour)
    caption = (
        "Sobol indices over the whole input space: the variance that an input explains alone, and with all its "
        "interactions. The 95% intervals hold the emulator's uncertainty and the error of a quick integration."
    )
    caption += when(problem.constraints, " Constraints tie the inputs together, so the shares need not add up to one.")
    caption += when(subject.fields, " A field's variance is summed over its cells.")
    caption += when(subject.space.dimension > outputs.MAX_BARS, f" The top {outputs.MAX_BARS} inputs are shown.")
    yield Plot("Shares of variance", caption + left_out(len(names), subject.outputs, "hm.sobol"), singles, "Output")
    if subject.space.dimension > 1 and not problem.constraints:
        yield Plot("Two at a time", "The variance that a pair explains beyond its two main effects.", pairs, "Output")
    caption = "The output along each of the inputs that matter most, averaged over the others, with a 95% band."
    yield Plot("Main effects", caption, effects, "Output")
    if problem.forecasts and len(match.history.waves[-1].sample) >= FEWEST_POINTS:
        yield _within_nroy(match, [name for name in names if name in problem.forecasts][: MAX_OUTPUTS // 2])


def _within_nroy(match: Match, names: list[str]) -> Plot:
    subject, times = match.subject, len(names) * match.subject.space.dimension * 8
    points = match.afford(judging(match.history), FEWEST_POINTS, len(match.history.waves[-1].sample), "hm.sobol", times)
    tables = {name: sensitivity.sobol(subject, name, within_nroy=True, points=points) for name in names}
    caption = (
        "Over NROY space: the share of a forecast's variance that learning one input would remove, and the share that "
        "would stay if all the others were learnt. The observations tie inputs together, so the first may be the "
        "larger."
    )
    specs = {name: emulators.sobol(table, name, match.colour) for name, table in tables.items()}
    return Plot("What the forecasts still turn on", caption, specs, "Forecast")
