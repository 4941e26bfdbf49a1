"""The sections on a match's series and maps."""

from collections.abc import Iterator

import numpy as np

from hmstudy.analysis.reality import Reality, reality
from hmstudy.report import field_views
from hmstudy.report.blocks import Block, Plot, Text
from hmstudy.report.sections.match import Match, left_out
from hmstudy.report.wording import listed, number, when

MAX_FIELDS = 8
MOST_DRAWS, FEWEST_DRAWS, MOST_NUMBERS = 400, 40, 10_000_000


def _names(match: Match) -> list[str]:
    return list(match.subject.fields)[:MAX_FIELDS]


def forecasts_of_reality(match: Match) -> Iterator[Block]:
    if not (_names(match) and match.subject.judged and match.history.waves[-1].volume.value):
        return
    specs, learned = {}, []
    for name in _names(match):
        count = np.clip(MOST_NUMBERS // np.prod(match.subject.fields[name].shape), FEWEST_DRAWS, MOST_DRAWS)
        found = reality(match.subject, name, n=int(count), over=match.posterior.sample)
        specs[name] = field_views.reality_of(found, match.colour)
        learned += _learned(found)
    targets = match.history.problem.fields
    perfect = [name for name in specs if name not in targets or not targets[name].has_discrepancy]
    caption = (
        "What is really there, given the observations: the simulator at the likely inputs, plus its discrepancy from "
        "reality. A band holds 95% of the draws."
    )
    caption += when(perfect, f" No discrepancy is stated for {listed(perfect)}, so the simulator is taken to be right.")
    yield Plot("Reality", caption + left_out(len(specs), list(match.subject.fields), "hm.plot_reality"), specs, "Field")
    if learned:
        yield Text(" ".join(learned), lead="Discrepancy.")


def _learned(found: Reality) -> list[str]:
    sentences = []
    for key, what in (("discrepancy_sd", "sd"), ("discrepancy_length", "length")):
        if key in found.inputs:
            low, middle, high = (number(each, 2) for each in found.inputs[key].quantile([0.05, 0.5, 0.95]))
            sentences.append(f"For {found.output}, its {what} is learned to be about {middle} ({low} to {high}).")
    return sentences


def against_observations(match: Match) -> Iterator[Block]:
    if specs := {name: field_views.field(match.history, name) for name in _names(match)}:
        caption = (
            "What the simulator gives over NROY space, against the observations. A band holds 95% of it. Residuals are "
            "in sds of the stated errors, and should be mostly within 2, in patches no wider than the errors' length."
        )
        caption += left_out(len(specs), list(match.subject.fields), "hm.plot_field")
        yield Plot("Series and maps", caption, specs, "Field")
