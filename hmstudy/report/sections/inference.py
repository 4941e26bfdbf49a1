"""The sections on what one match says of its outputs, forecasts included, and of the likeliest inputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from hmstudy.analysis import calibration
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table, Text
from hmstudy.report.charts import outputs
from hmstudy.report.sections.match import Match, describe_target, left_out, pages_of, precise
from hmstudy.report.wording import counted, digits_for, listed, number, when


def forecasts(match: Match) -> Iterator[Block]:
    subject, problem, stored = match.subject, match.history.problem, len(match.history.waves[-1].sample)
    if not (stored and subject.emulators):
        return
    draws = match.draws
    specs = {
        label: outputs.uncertainty(draws[page], problem.numbers, subject.rule.cutoff, match.colour)
        for label, page in pages_of(list(draws)).items()
    }
    caption = f"{counted(len(draws), 'point')} of NROY space, pushed through the emulators with their own error."
    yield Plot("What the simulator would give", caption, specs, "Outputs")
    yield Table.of(
        "Forecasts and matched outputs" if problem.forecasts else "Matched outputs",
        "Quantiles of the same draws.",
        match.quantiles,
        {"Output": "Index"},
        {"Target": lambda row: describe_target(problem.targets.get(row.Index))}
        | {
            heading: partial(precise, column, "low", "high")
            for heading, column in (("2.5%", "low"), ("Median", "median"), ("97.5%", "high"))
        },
    )


def calibrated(match: Match) -> Iterator[Block]:
    subject, found = match.subject, match.posterior
    best = calibration.best_fit(subject, starts=2, steps=min(15 * match.moves, 60))
    prior = f"a uniform prior over {'NROY space' if found.within_nroy else 'all inputs'}"
    if subject.priors:
        prior += (
            f", weighted by the priors of {listed((f'{name} ({each})' for name, each in subject.priors.items()), 12)},"
        )
    yield Text(
        f"History matching says which inputs cannot be ruled out. This says which are likeliest, given "
        f"{prior} and normal errors of the stated sizes. "
        f"Its {len(found.sample):,} draws have an effective sample size of {found.ess:,.0f}."
    )
    if not found.within_nroy:
        yield Text(
            "No input matches, so this shows where the simulator comes closest, not where the truth is.", "warning"
        )
    if found.ess < 100:
        yield Text("That is too few to rely on. hm.posterior gives more, with a larger n and more moves.", "warning")
    caption = "Many other inputs may fit nearly as well as the best."
    caption += left_out(views.PANELS, subject.space.varying, "hm.plot_posterior")
    yield Plot("The posterior beside NROY space", caption, {"": views.posterior_of(subject, found, best, match.colour)})
    yield Table.of(
        "The best fit and the posterior",
        when(
            any(each.choices for each in subject.space.free.values()),
            "A choice counts as 1 where it is made, so its mean is its probability.",
        ),
        replace(found, sample=found.sample[subject.space.varying])
        .summary()
        .assign(best=_as_summarised(best.point))
        .fillna({"best": 0}),
        {"Input": "Index"},
        {
            "Best fit": partial(precise, "best", "low", "high"),
            "Posterior mean": partial(precise, "mean", "low", "high"),
            "Sd": lambda row: number(row.sd, 2),
            "95% interval": lambda row: " to ".join(precise(end, "low", "high", row) for end in ("low", "high")),
        },
    )
    yield Table.of(
        "The targets at the best fit",
        when(subject.fields, "A series or a map has no single prediction."),
        best.predictions.assign(single=~best.predictions.index.isin(subject.fields)),
        {"Output": "Index"},
        {
            "Target": lambda row: describe_target(subject.judged[row.Index]),
            "Prediction": lambda row: when(row.single, number(row.mean, min(digits_for(row.mean, 10 * row.sd), 6))),
            "Prediction's sd": lambda row: when(row.single, number(row.sd, 2)),
            "Implausibility": lambda row: f"{row.implausibility:.2f}" if row.implausibility < 1e6 else "over 1e6",
        },
    )


def _as_summarised(point: Any) -> Any:
    """Return a point with its choices as the posterior's summary has them."""
    return pd.get_dummies(point.to_frame().T.infer_objects(), prefix_sep=" = ", dtype=float).iloc[0].astype(float)
