"""Telling the rows of a table that were added before from new runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from hmstudy.files.rounding import rounding_errors
from hmstudy.problem import GIVEN, RESERVED_NAMES, Array, Problem
from hmstudy.problem.cells import some_cells
from hmstudy.simulators.ensemble import UNNAMED

COMPARED_CELLS = 50
NEAR = 0.02
"""A copy whose inputs were rounded by more than this, in the cube, is another run."""


@dataclass(frozen=True)
class Comparison:
    """How each row of a new table stands to the runs that a match has. Each array has an entry for each row."""

    twin: Array
    """The position of the known run that it is a copy of, or -1."""
    conflicts: Array
    """Whether it has the number and inputs of a known run that the table has no copy of, but other outputs."""
    lookalike: Array
    """Whether it equals a known run in all but its number."""


def further_columns(table: pd.DataFrame, problem: Problem) -> list[str]:
    """Name the columns that tell something of a run, beyond its inputs, its outputs and our own bookkeeping."""
    ours = {*problem.inputs, *problem.outputs, *RESERVED_NAMES}
    return [name for name in table if name.replace(GIVEN, "") not in ours and not name.startswith(UNNAMED)]


def compare_runs(problem: Problem, known: pd.DataFrame, table: pd.DataFrame) -> Comparison:
    """Pair each row with the known run that has its number and inputs or, without numbers, an equal row.

    Values are equal to the digits that they were saved with, and a blank agrees with anything.
    """
    twin, lookalike, rivals = np.full(len(table), -1), np.zeros(len(table), bool), {}
    numbers = _labels(table.get("run"), len(table))
    if groups := _near_points(problem, known, table):
        rows_of = _Rows(problem, known, table)
        known_as = [_labels(known.get(name), len(known)) for name in ("run", f"run{GIVEN}")]
        taken = np.zeros(len(known), bool)
    for rows, near in groups:
        for row in rows:
            same_point, same_outputs, same_rest, blanks = rows_of.compare(row, near)
            if numbers[row]:
                same_run = same_point & ((known_as[0][near] == numbers[row]) | (known_as[1][near] == numbers[row]))
            else:
                same_run, same_outputs = same_point, same_outputs & same_rest
            if len(equal := np.flatnonzero(same_run & same_outputs & ~taken[near])):
                twin[row] = near[equal[np.argmin(blanks[equal])]]
                taken[twin[row]] = True
            else:
                rivals[row] = near[same_run]
                lookalike[row] = (same_point & same_outputs & ~same_run & (blanks == 0)).any()
    if groups and not any(numbers):
        twin[_near_by_chance(problem, known, table, twin)] = -1
    conflicts = np.zeros(len(table), bool)
    for row, runs in rivals.items():
        conflicts[row] = not taken[runs].all()
    return Comparison(twin, conflicts, lookalike)


def _near_by_chance(problem: Problem, known: pd.DataFrame, table: pd.DataFrame, twin: Array) -> Array:
    """Return the rows that only coarse rounding pairs with known runs, if they are too few to be a table saved again.

    The points of a grid look rounded, and a new run may well fall near one.
    """
    rows = np.flatnonzero(twin >= 0)
    twins = known.iloc[twin[rows]]
    if 2 * len(rows) > min(len(table), known["wave"].isin(twins["wave"]).sum()):
        return rows[:0]
    gaps = np.abs(problem.space.to_cube(twins) - problem.space.to_cube(table.iloc[rows]))
    return rows[gaps.max(axis=1) > NEAR / 100]


def _labels(column: pd.Series | None, count: int) -> Array:
    """Return runs' numbers or names as text, which is empty where there is none."""
    if column is None:
        return np.full(count, "", object)
    return column.astype("str").fillna("").str.strip().str.removesuffix(".0").to_numpy(object)


class _Rows:
    """The values of both tables as floats, with how far rounding may have moved each."""

    def __init__(self, problem: Problem, known: pd.DataFrame, table: pd.DataFrame) -> None:
        names = [name for name in problem.outputs if name in table]
        shared = [name for name in further_columns(table, problem) if name in known]
        numeric = [name for name in shared if known[name].dtype == table[name].dtype == float]
        sizes = {name: max(map(np.size, [*known[name], *table[name]])) for name in names if name in problem.layouts}
        self._old, self._new = (
            np.column_stack(
                [*problem.space.columns(each), *(_numbers(each[n], sizes.get(n, 1)) for n in names + numeric)]
            )
            for each in (known, table)
        )
        self._inputs, self._named = problem.space.dimension, self._old.shape[1] - len(numeric)
        self._old_slack, self._new_slack = np.empty_like(self._old), rounding_errors(self._new)
        for rows in known.groupby("wave").indices.values():  # Each wave may have been saved in its own way.
            self._old_slack[rows] = rounding_errors(self._old[rows])
        # Digits that hide how an output varies were not rounded away: a column of zeros is not one of 0.1 to 0.4.
        both = pd.DataFrame(np.vstack([self._old, self._new]))
        most = np.maximum((both.max() - both.min()) / 4, 1e-6 * both.abs().max()).fillna(0).to_numpy()
        for slack in (self._old_slack, self._new_slack):
            slack[:, self._inputs :] = np.minimum(slack, most)[:, self._inputs :]
        texts = [name for name in shared if known[name].dtype == table[name].dtype == "str"]
        self._old_text, self._new_text = (each[texts].fillna("").to_numpy(object) for each in (known, table))

    def compare(self, row: int, near: Array) -> tuple[Any, ...]:
        """Say, for each known run in `near`, whether its inputs, its outputs and the rest agree with a new row's.

        The last array counts the values that only one of the two has.
        """
        old, new = self._old[near], self._new[row]
        differs = np.abs(old - new) > np.maximum(self._old_slack[near], self._new_slack[row])
        inputs, outputs, rest = (~part.any(axis=1) for part in np.hsplit(differs, [self._inputs, self._named]))
        old_text, new_text = self._old_text[near], self._new_text[row]
        rest &= ((old_text == new_text) | (old_text == "") | (new_text == "")).all(axis=1)
        return inputs, outputs, rest, (np.isfinite(old) != np.isfinite(new))[:, : self._named].sum(axis=1)


def _numbers(column: pd.Series, size: int) -> Array:
    return some_cells(column, COMPARED_CELLS, size) if size > 1 else column.to_numpy(float, na_value=np.nan)


def _near_points(problem: Problem, known: pd.DataFrame, table: pd.DataFrame) -> list[tuple[Array, Array]]:
    """Return the table's rows at each point that has known runs within rounding of it, with those runs."""
    if known.empty:
        return []
    space, reach = problem.space, 0.0
    for part in (table, *(wave for _, wave in known.groupby("wave"))):
        inputs, rows = np.array(space.columns(part)), slice(0, len(part))
        moved = space.columns_to_cube(list(inputs + 2 * rounding_errors(inputs.T).T), rows)
        reach = max(reach, np.abs(moved - space.to_cube(part)).max())
    (old_points, old_rows), (new_points, new_rows) = (_by_point(space.to_cube(each)) for each in (known, table))
    nearby = KDTree(old_points).query_ball_point(new_points, min(reach, NEAR), p=np.inf)
    return [
        (rows, np.sort(np.concatenate([old_rows[point] for point in points])))
        for rows, points in zip(new_rows, nearby, strict=True)
        if points
    ]


def _by_point(cube: Array) -> tuple[Array, list[Array]]:
    points, labels, sizes = np.unique(cube, axis=0, return_inverse=True, return_counts=True)
    return points, np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
