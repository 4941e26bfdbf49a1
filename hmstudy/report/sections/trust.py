"""The section on whether emulators can be believed: validation, diagnostics, and predictions along a line."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.diagnostics import covers
from hmstudy.emulators.field.checking import CELLS_PER_RUN
from hmstudy.matching.history import History
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table
from hmstudy.report.sections.match import Match, checked_outputs, left_out
from hmstudy.report.wording import listed, number, share, when

MAX_VALIDATION_PLOTS, MAX_LINES = 24, 8
# Honest error bars give a Mahalanobis distance this large by chance this often.
RARE = 0.001


def too_sure(row: Any) -> bool:
    """Return whether a row of diagnostics shows errors on new runs that are larger than the emulator claimed."""
    runs = row.test_runs // (CELLS_PER_RUN if row.kind == "field" else 1)  # The cells of one run err together.
    return bool(runs) and (not covers(row.test_coverage, runs) or row.mahalanobis_p < RARE)


def _verdicts(row: Any) -> dict[str, str]:
    left_out = row.valid or (row.kind != "field" and covers(row.loo_coverage, row.training_runs) and too_sure(row))
    new = "" if not row.test_runs else "TOO SURE" if too_sure(row) else "passes"
    return {"left_out": "passes" if left_out else "FAILS", "new": new}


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
        caption += " A field is checked at five cells of each run, chosen at random."
        caption += " The table counts its emulated patterns as terms."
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
        "Each emulator is checked twice: on its own runs, left out in turn, and on new runs"
        + when(match.history.settings.strategy.cumulative, ", which test the emulator of the wave before")
        + ". Errors are root mean squares. Coverage is of 95% intervals. The distance (Mahalanobis's) weighs all the "
        "new runs' errors together, and should be near their number.",
        table.reset_index(drop=True).join(pd.DataFrame(map(_verdicts, table.itertuples()))),
        {"Output": "output", "Wave": "wave", "Scale": "scale"},
        {
            "Runs": lambda row: f"{row.training_runs:,}",
            "Terms": lambda row: row.terms,
            "Noise sd": lambda row: number(row.noise_sd, 2),
            "Left out: error": lambda row: number(row.loo_rmse, 2),
            "Left out: coverage": lambda row: share(row.loo_coverage),
            "Left out: verdict": lambda row: row.left_out,
            "New: error": lambda row: number(row.test_rmse, 2),
            "New: coverage": lambda row: share(row.test_coverage),
            "New: distance / runs": lambda row: when(
                row.mahalanobis >= 0, f"{number(row.mahalanobis, 2)} / {row.test_runs}"
            ),
            "New: verdict": lambda row: row.new,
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
        yield Plot("Along a line", f"{whose}, with 99% bounds{where}.", specs, "Output")


def trust(match: Match) -> Iterator[Block]:
    yield from _validation(match)
    yield from _lines(match)
