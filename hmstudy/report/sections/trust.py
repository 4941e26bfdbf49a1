"""The section on whether emulators can be believed: validation, diagnostics, and predictions along a line."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.matching.history import History
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table
from hmstudy.report.sections.match import Match, checked_outputs, left_out
from hmstudy.report.wording import listed, number, share, when

MAX_VALIDATION_PLOTS, MAX_LINES = 24, 8


def _validation(match: Match) -> Iterator[Block]:
    waves = [match.history.every_wave[wave - 1] for wave in match.waves]
    checked = [(wave.number, name) for wave in waves for name in checked_outputs(wave)]
    specs = {
        f"{name}, wave {wave}": views.validation(match.history, name, wave)
        for wave, name in checked[:MAX_VALIDATION_PLOTS]
    }
    if not specs:
        return
    caption = "Predictions of runs that the emulator was not given, with 95% intervals. About 95% should be inside."
    if match.history.settings.strategy.cumulative:
        caption += " Out-of-sample predictions were made by the wave before, whose errors this wave then allowed for."
    if match.subject.fields:
        caption += " A field is checked at five cells of each run, chosen at random. Its terms are its features."
    yield Plot(
        "Validation",
        caption + left_out(len(specs), [name for _, name in checked], "hm.plot_validation"),
        specs,
        "Emulator",
    )
    table = pd.concat(
        [
            wave.diagnostics.assign(wave=wave.number)
            for wave in reversed(match.history.every_wave)
            if len(wave.diagnostics)
        ]
    )
    yield Table.of(
        "Diagnostics",
        "LOO is leave-one-out. Errors are root mean squares, and coverage is of 95% intervals. The Mahalanobis "
        "distance of the test runs should be near their number.",
        table.assign(verdict=table["valid"].map({True: "passes", False: "FAILS"})),
        {"Output": "output", "Wave": "wave", "Check": "verdict", "Scale": "scale"},
        {
            "Runs": lambda row: f"{row.training_runs:,}",
            "Terms": lambda row: row.terms,
            "Noise sd": lambda row: number(row.noise_sd, 2),
            "LOO error": lambda row: number(row.loo_rmse, 2),
            "LOO coverage": lambda row: share(row.loo_coverage),
            "Test error": lambda row: number(row.test_rmse, 2),
            "Test coverage": lambda row: share(row.test_coverage),
            "Mahalanobis / test runs": lambda row: when(
                row.test_runs, f"{number(row.mahalanobis, 2)} / {row.test_runs}"
            ),
        },
    )


def _lines(match: Match) -> Iterator[Block]:
    if match.subject.targets and not match.brief:
        stages = {f"wave {wave}": match.history.until(wave) for wave in match.waves[1:][-1:]}
        stages[f"wave {match.waves[0]}"] = match.history
        used = [fit for stage in stages.values() for fit in list(stage.emulators.values())[:MAX_LINES]]
        match.afford(used, 400, 400, "hm.plot_line")
        yield from line_plot(stages, f"Predictions after {listed(stages)}")


def line_plot(histories: dict[str, History], whose: str, truth: Any = None) -> Iterator[Block]:
    """Yield a plot of predictions along a line, from the run of wave 1 nearest the target to its nearest neighbour.

    If there is only one input, the line spans its whole range.
    """
    history = next(iter(histories.values()))
    space, runs, specs = history.problem.space, history.with_waves(1).runs, {}
    shared = [name for name in history.problem.targets if all(name in each.nroy.targets for each in histories.values())]
    for output in shared[:MAX_LINES]:
        made = runs[np.isfinite(runs[output]) & ~runs["held_back"]].drop_duplicates(space.names)
        if space.dimension == 1 or len(made) < 2:
            ends = space.from_cube(np.outer([-1.0, 1.0], np.ones(space.dimension)))
        else:
            cube, misses = space.to_cube(made), history.problem.numbers[output].distance(made[output].to_numpy())
            ends = made.iloc[np.argsort(np.linalg.norm(cube - cube[np.argmin(misses)], axis=1))[:2]]
        specs[output] = views.along_line(histories, ends[:1], ends[1:], output, truth=truth)
    if specs:
        where = when(space.dimension > 1, ", from the run of wave 1 that came nearest the target to its neighbour")
        yield Plot("Along a line", f"{whose}, with 99% bounds{where} (the paper's figures 1 and 2).", specs, "Output")


def trust(match: Match) -> Iterator[Block]:
    yield from _validation(match)
    yield from _lines(match)
