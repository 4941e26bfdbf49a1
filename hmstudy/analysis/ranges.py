"""Summaries of how much of each input's range is left in NROY space."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from hmstudy.analysis.subject import Subject
from hmstudy.problem import Array, Input
from hmstudy.progress import stage
from hmstudy.seeds import Seed

FEASIBLE_POINTS = 4000
LIMITS = {"low": 0.0, "p05": 0.05, "median": 0.5, "p95": 0.95, "high": 1.0}


@stage("finding the ranges that are left")
def nroy_ranges(source: Any, wave: int | None = None, *, seed: int | None = 0) -> pd.DataFrame:
    """Find what is left of each input's range, from a sample of NROY space.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame with a row for each `input` that varies. `low`, `p05`, `median`, `p95` and `high` are quantiles in
        your own units, and are NaN for an empty space. `range_left` is the share of the input's range, on its own
        scale, from `low` to `high`. `constraint` is the Kolmogorov distance from uniform, or from all feasible points
        if there are constraints. It is 0 if nothing was learnt of this input alone, and nears 1 if much was. A choice
        is numbered from 0 in these columns, and a further column `choices` has the share of each of its texts.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.nroy_ranges(match)["high"].round(1).to_dict()
        {'a': 0.4, 'b': 1.0}
    """
    subject = Subject.of(source, wave)
    space, cube = subject.space, subject.some_points(Seed.of(seed))
    points = space.from_cube(cube)
    table = space.as_numbers(points).quantile(list(LIMITS.values()), interpolation="nearest").T.astype(float)
    table.columns = list(LIMITS)
    # An integer stands for the whole cell round it.
    cells = [_cell_limits(limits, cube[:, axis]) for axis, limits in enumerate(space.free.values())]
    table["range_left"] = [(upper.max() - lower.min()) / 2 if len(cube) else 0.0 for lower, upper in cells]
    table["constraint"] = [_distance_from_uniform(*cell) if len(cube) else np.nan for cell in cells]
    if not space.is_box and len(cube):
        table["range_left"] *= 2 / (space.feasible.high - space.feasible.low)
        feasible = space.uniform(FEASIBLE_POINTS, Seed.of(seed).child("feasible").rng())
        table["constraint"] = ks_2samp(cube.round(12), feasible.round(12), method="asymp").statistic
    if shares := {
        name: points[name].value_counts(normalize=True).to_dict() for name in space.varying if space.free[name].choices
    }:
        table["choices"] = pd.Series(shares, dtype=object)
    return table.loc[space.varying].rename_axis("input")


def _cell_limits(limits: Input, coordinates: Array) -> tuple[Array, Array]:
    if not limits.integer:
        return coordinates, coordinates
    values = limits.from_cube(coordinates)
    return limits.to_cube(values - 0.5), limits.to_cube(values + 0.5)


def _distance_from_uniform(lower: Array, upper: Array) -> float:
    steps = np.arange(len(lower) + 1) / len(lower)
    return max(((np.sort(lower) + 1) / 2 - steps[:-1]).max(), (steps[1:] - (np.sort(upper) + 1) / 2).max())


def most_constrained(source: Any, count: int) -> list[str]:
    """Return the names of the `count` inputs that NROY space constrains most, in the problem's order.

    An input that keeps its whole range but is correlated with another counts as constrained too.
    """
    subject = Subject.of(source)
    points = pd.DataFrame(subject.some_points(Seed(0)), columns=subject.space.names)[subject.space.varying]
    ties = points.corr().abs() - np.eye(points.shape[1])
    strength = (nroy_ranges(subject)["constraint"] + ties.max().fillna(0) / 2).fillna(0)
    return list(strength.index[strength.rank(method="first", ascending=False) <= count])
