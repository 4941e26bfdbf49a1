"""Prediction and implausibility along a line between two inputs: figures 1 and 2 of the paper."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.nroy.fields.emulator import PartEmulator
from hmstudy.nroy.judge import Judge
from hmstudy.problem import Array, Input, Space, Target
from hmstudy.workers import one_thread

Z_99 = 2.575829
POSITIONS = np.linspace(0, 1, 201)
Point: TypeAlias = Mapping[str, float] | pd.Series | pd.DataFrame


def labelled(sources: Any) -> dict[str, Any]:
    """Return the sources as a dict by label. A lone source is labelled "emulator"."""
    if isinstance(sources, Mapping) and not sources:
        raise InputError("give at least one emulator, such as {'gp': emulator}")
    return (
        {str(label): each for label, each in sources.items()} if isinstance(sources, Mapping) else {"emulator": sources}
    )


def points_between(space: Space, start: Point, end: Point) -> pd.DataFrame:
    first, last = (space.to_cube(_one_row(point)) for point in (start, end))
    return space.from_cube(first + POSITIONS[:, None] * (last - first))


@one_thread
def along_line(
    sources: Any,
    start: Point,
    end: Point,
    output: str | None = None,
    *,
    target: Target | None = None,
    inputs: Mapping[str, Input] | None = None,
) -> pd.DataFrame:
    """Predict an output, and find its implausibility, along the line between two points.

    The line is straight on each input's own scale.

    Args:
        sources: An emulator or a match, or a dict of them by label.
        start: One end of the line, as a dict by input name, a Series, or a DataFrame of one row.
        end: The other end, in any of the same forms.
        output: The output's name, which may be left out if there is only one. A field stands for its mean over the
            cells, and `"flow[3]"` for one cell.
        target: The `hm.Target` to judge the predictions against. By default, a match uses its own.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.

    Returns:
        A DataFrame with a row for each `emulator` and each of 201 values of `position` from 0 to 1. It has `mean`,
        `variance`, the 99% bounds `low` and `high`, `implausibility` (NaN without a target) and the inputs.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> line = hm.along_line(match, {"a": 0, "b": 0}, {"a": 1, "b": 1})
        >>> round(float(line["mean"].iloc[-1]))
        4
    """
    tables = []
    for label, source in labelled(sources).items():
        subject = Subject.of(source, inputs=inputs)
        points, emulator = points_between(subject.space, start, end), subject.number(output)
        cube = subject.space.to_cube(points)
        prediction = emulator.prediction(cube)
        mean, variance = prediction.moments()
        table = pd.DataFrame({"emulator": label, "position": POSITIONS, "mean": mean, "variance": variance})
        table["low"], table["high"] = prediction.at(-Z_99), prediction.at(Z_99)
        table["implausibility"] = _implausibility(subject, emulator, target, cube)
        tables.append(table.join(points.rename(columns={name: f"{name} (input)" for name in table})))
    return pd.concat(tables, ignore_index=True)


def _implausibility(subject: Subject, emulator: Emulator, target: Target | None, cube: Array) -> Array | float:
    if target is not None:
        return Judge(target, emulator).score(cube)
    if isinstance(emulator, PartEmulator) and (judge := emulator.whole.judge):
        return judge.score_by_field(cube).get(emulator.whole.output, np.nan)
    if (output := emulator.output) not in subject.targets:
        return np.nan
    return [cut.judges[output] for cut in subject.region.screen.cuts if output in cut.judges][-1].score(cube)


def _one_row(point: Point) -> pd.DataFrame:
    if not isinstance(point, Mapping | pd.Series | pd.DataFrame) or (
        isinstance(point, pd.DataFrame) and len(point) != 1
    ):
        raise InputError("each end of the line must be one point: a dict by input name, or one row of a table")
    return point if isinstance(point, pd.DataFrame) else pd.DataFrame([dict(point)])
