"""The section on which inputs matter to one match's outputs."""

from collections.abc import Iterator

from hmstudy.analysis import sensitivity
from hmstudy.report.blocks import Block, Plot
from hmstudy.report.charts import emulators, outputs
from hmstudy.report.sections.match import Match, left_out
from hmstudy.report.wording import when

MAX_OUTPUTS = 8


def what_matters(match: Match) -> Iterator[Block]:
    subject, problem = match.subject, match.history.problem
    wanted = [name for name in (*problem.forecasts[: MAX_OUTPUTS // 2], *problem.outputs) if name in subject.outputs]
    names = list(dict.fromkeys(wanted))[:MAX_OUTPUTS]
    singles, pairs, effects = {}, {}, {}
    for name in names:
        emulator = subject.number(name, broad=True)
        for_indices, for_curves = match.effort.sensitivity_points(emulator, len(names))
        single, pair = sensitivity.sobol_tables(subject, name, points=for_indices)
        chief = list(single.loc[subject.space.names].nlargest(6, "total").index)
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
    caption += when(subject.fields, " A field's variance is summed over its cells.")
    caption += when(subject.space.dimension > outputs.MAX_BARS, f" The top {outputs.MAX_BARS} inputs are shown.")
    yield Plot("Shares of variance", caption + left_out(len(names), subject.outputs, "hm.sobol"), singles, "Output")
    if subject.space.dimension > 1:
        yield Plot("Two at a time", "The variance that a pair explains beyond its two main effects.", pairs, "Output")
    caption = "The output along each of the inputs that matter most, averaged over the others, with a 95% band."
    yield Plot("Main effects", caption, effects, "Output")
