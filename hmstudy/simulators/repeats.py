"""Tell runs that were added before from new replicates of them."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from hmstudy.problem import Array, Problem

FEWEST_DIGITS, FLOAT32_DIGITS = 3, 7
NEAR = 0.02
"""In the cube. A copy whose inputs were rounded by more than this is another run."""
NEIGHBOURS = 4


def seen_before(problem: Problem, old: pd.DataFrame, new: pd.DataFrame) -> Array:
    """Which new rows are copies of old ones, in any order and to the digits that either was saved with.

    Each old run answers for one copy. Counts can agree by chance, so they are copies only where whole sets agree.
    """
    copies = np.zeros(len(new), bool)
    if old.empty:
        return copies
    names, inputs = [*problem.space.names, *problem.outputs], problem.space.dimension
    before, after = old[names].to_numpy(float), new[names].to_numpy(float)
    slack_before, slack_after = _rounding(before), _rounding(after)
    free, whole_sets = np.ones(len(old), bool), []
    for rows, near in _near_points(problem.space.to_cube(old), problem.space.to_cube(new)):
        for row in rows:
            differs = np.abs(before[near] - after[row]) > np.maximum(slack_before[near], slack_after[row])
            shared = np.isfinite(before[near, inputs:] + after[row, inputs:]).any(axis=1)
            both_failed = np.isnan(before[near, inputs:]).all(axis=1) & np.isnan(after[row, inputs:]).all()
            for twin in near[free[near] & ~differs.any(axis=1) & (shared | both_failed)][:1]:
                copies[row], free[twin] = True, False
        if here := int((~differs[:, :inputs].any(axis=1)).sum()):
            whole_sets.append((rows, copies[rows].sum() == min(here, len(rows))))

    counts = ~(after[:, inputs:] % 1 > 0).any(axis=1)
    mostly_copied = 2 * sum(agrees for _, agrees in whole_sets) >= len(whole_sets)
    for rows, agrees in whole_sets:
        copies[rows] &= (agrees and mostly_copied) | ~counts[rows]
    return copies


def _near_points(old: Array, new: Array) -> list[tuple[Array, Array]]:
    """The rows at each new point that has old ones near it, with those old rows."""
    (old_points, old_rows), (new_points, new_rows) = _by_point(old), _by_point(new)
    _, nearest = KDTree(old_points).query(new_points, NEIGHBOURS, p=np.inf, distance_upper_bound=NEAR)
    return [
        (rows, np.concatenate([old_rows[point] for point in points if point < len(old_points)]))
        for rows, points in zip(new_rows, nearest, strict=True)
        if points[0] < len(old_points)
    ]


def _by_point(cube: Array) -> tuple[Array, list[Array]]:
    points, labels, sizes = np.unique(cube, axis=0, return_inverse=True, return_counts=True)
    return points, np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])


def _rounding(values: Array) -> Array:
    """Half a unit in the last place, whether a column was saved to so many decimals or so many significant digits."""
    size = np.abs(np.nan_to_num(values))

    def multiple_of(unit: Array | float) -> Array:
        steps = size / unit
        return np.abs(steps - np.rint(steps)) <= 1e-14 * steps

    leading = 10 ** np.floor(np.log10(np.maximum(size, 1e-290)))
    units = leading * 10.0 ** (1 - FLOAT32_DIGITS) * 2
    for digits in range(FEWEST_DIGITS, FLOAT32_DIGITS):
        unit = leading * 10.0 ** (1 - digits)
        units = np.maximum(units, unit * multiple_of(unit))
    for decimals in range(13):
        units = np.maximum(units, 10.0**-decimals * multiple_of(10.0**-decimals).all(axis=0))
    return 0.501 * units
