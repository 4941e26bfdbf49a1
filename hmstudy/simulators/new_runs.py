"""What a table adds to the runs that a match has already."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.nroy.domains import at_points_of
from hmstudy.problem import Array, Problem
from hmstudy.simulators.copies import Comparison, compare_runs, further_columns
from hmstudy.simulators.ensemble import excess
from hmstudy.simulators.runs import gathered, next_number, no_runs, runs_table

ROUNDING = 1e-6
LARGEST_NUMBER = 2**30


@dataclass(frozen=True)
class Addition:
    fresh: pd.DataFrame
    """The runs that the match does not have."""
    completed: pd.DataFrame
    """Runs that it has, with values filled in that were blank."""
    notes: list[str]
    revisits: Array
    """The numbers of the runs that it has and that the table has too."""


def sort_out(problem: Problem, table: pd.DataFrame, known: pd.DataFrame, taken: pd.Series) -> Addition:
    """Part a table into new runs, numbered apart from those `taken`, and copies of `known` ones.

    Raises InputError if that is unclear.
    """
    table, notes = _each_once(table)
    comparison = compare_runs(problem, known, table)
    copies, doubts = _settled_copies(comparison, table)
    notes += doubts
    twins = known.iloc[comparison.twin[copies]]
    completed, revisits = _completed(problem, twins, table[copies]), twins["run"].to_numpy()
    if len(completed):
        notes.append(f"{len(completed):,} run(s) that were added before have gained values that they lacked.")
    if copies.all():
        nothing = [f"All {len(table):,} runs were added before, so nothing has changed."]
        return Addition(no_runs(), completed, notes or nothing, revisits)
    if copies.any():
        notes.append(f"{copies.sum():,} of {len(table):,} runs were added before, and are not counted again.")
    if absent := [name for name in problem.outputs if name not in table]:
        others = ", ".join(map(repr, further_columns(table, problem)[:20])) or "none"
        notes.append(f"The table has no column {', '.join(map(repr, absent[:10]))}. Its other columns are: {others}.")
    given = {name: column.to_numpy() for name, column in table[~copies].items()}
    design = {"run": _numbers(table[~copies], taken)} | {name: given[name] for name in problem.inputs}
    fresh = gathered([runs_table(design, problem, given)])
    return Addition(fresh, completed, notes + _notes_on_inputs(problem, fresh, known), revisits)


def _each_once(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Leave out rows that repeat an earlier row of the table, number and all."""
    if "run" not in table or table["run"].is_unique:
        return table, []
    comparable = {name: table[name].map(_comparable) for name in table if table[name].dtype == object}
    twice = table.assign(**comparable).duplicated() & table["run"].notna()
    note = f"{twice.sum():,} row(s) repeat another row of the table, number and all, and are counted once."
    return table[~twice].reset_index(drop=True), [note] * bool(twice.any())


def _comparable(cell: Any) -> Any:
    return cell.tobytes() if isinstance(cell, np.ndarray) else str(cell)


def _settled_copies(comparison: Comparison, table: pd.DataFrame) -> tuple[Array, list[str]]:
    """Return which rows are left out as copies. Where there is doubt, none is."""
    copies, conflicts, notes = comparison.twin >= 0, comparison.conflicts, []
    if copies.sum() > conflicts.sum() > 0:
        raise InputError(
            f"{copies.sum():,} rows of the table repeat earlier runs, but {conflicts.sum():,} differ from the runs "
            f"that they revisit; the first is row {np.argmax(conflicts) + 1} under the header. If those are "
            "corrections, undo back to before the earlier ones and add this table. If they are new runs, give each "
            "run a number of its own in a column `run`"
        )
    if copies.any() and conflicts.any():
        notes.append(
            f"{copies.sum():,} run(s) equal earlier ones, but {conflicts.sum():,} like them do not, so that may be "
            "chance. All are kept. A column `run` with a number of its own for each run would settle it."
        )
        copies = np.zeros(len(table), bool)
    if alike := comparison.lookalike.sum():
        notes.append(f"{alike:,} run(s) equal earlier ones in all but their number, and are kept as new runs.")
    return copies, notes


def _completed(problem: Problem, old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Return those of the `old` runs for which the row beside them in `new` has a value that they lack."""
    names = [*(name for name in problem.outputs if name in new), *further_columns(new, problem)]
    old, new = (
        old.drop(columns=["wave", "held_back"], errors="ignore").reset_index(drop=True),
        new.reset_index(drop=True),
    )
    gains = _filled(problem, new[names]) & ~_filled(problem, old.reindex(columns=names))
    if not gains.any(axis=None):
        return no_runs()
    filled = {name: new[name].where(gains[name], old.get(name)) for name in names if gains[name].any()}
    runs = old.assign(**filled)[gains.any(axis=1)]
    outputs = {name: runs[name].to_numpy() for name in problem.outputs}
    status = runs_table({"run": runs["run"].to_numpy()}, problem, outputs).to_pandas().set_axis(runs.index)
    revived = gains.reindex(columns=problem.outputs, fill_value=False).any(axis=1)
    return runs.assign(**{name: status[name].where(revived, runs[name]) for name in ("status", "failure")})


def _filled(problem: Problem, table: pd.DataFrame) -> pd.DataFrame:
    """Return whether each cell has a value. An output's must be usable."""
    outputs = {name: problem.has_value(name, table[name]) for name in problem.outputs if name in table}
    return table.notna().assign(**dict(np.isfinite(table.select_dtypes(float)).items()) | outputs)


def _numbers(table: pd.DataFrame, taken: pd.Series) -> Array:
    """Return the table's own numbers for its runs, as from `propose`, if they can serve. Otherwise number them on."""
    if "run" in table:
        own = pd.to_numeric(table["run"], errors="coerce")
        if (
            own.is_unique
            and (own % 1 == 0).all()
            and own.between(0, LARGEST_NUMBER).all()
            and not own.isin(taken).any()
        ):
            return own.to_numpy(np.int64)
    return np.arange(len(table)) + next_number(taken)


def _notes_on_inputs(problem: Problem, runs: pd.DataFrame, known: pd.DataFrame) -> list[str]:
    notes, space = [], problem.space
    beyond = pd.DataFrame({name: excess(space.free[name], each) for name, each in space.as_numbers(runs).items()})
    if outside := (beyond.max(axis=1) > ROUNDING).sum():
        worst = beyond.max().idxmax()
        notes.append(
            f"{outside:,} run(s) lie outside the ranges, at most by {100 * beyond[worst].max():.3g}% of {worst}'s. "
            "They train the emulators; NROY space stays inside the ranges."
        )
    if broken := (~space.allows(space.to_cube(runs).clip(-1, 1))).sum():
        notes.append(f"{broken:,} run(s) break a constraint or a revised range. They train the emulators, and no more.")
    if again := at_points_of(runs, known[known["status"] != "failed"], problem.space).sum():
        notes.append(
            f"{again:,} run(s) have the inputs of earlier ones, and count as replicates. "
            "If they are corrections, undo back to before the earlier ones and add the corrected table."
        )
    return notes
