"""What an ensemble adds to the runs that a match has already."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hmstudy.problem import Array, Problem
from hmstudy.simulators.ensemble import Source, excess, read_ensemble
from hmstudy.simulators.outcomes import runs_table
from hmstudy.simulators.repeats import seen_before

ROUNDING = 1e-6


def new_runs(
    problem: Problem, source: Source, needed: Sequence[str], known: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """The runs of an ensemble that are not `known` already, as `simulate` would give them, and notes for the user."""
    ensemble = read_ensemble(problem, source, needed)
    copies = seen_before(problem, known, ensemble)
    if copies.all():
        return ensemble.head(0), [f"All {len(ensemble):,} runs were added before, so nothing has changed."]
    notes = []
    if copies.any():
        notes.append(f"{copies.sum():,} of {len(ensemble):,} runs were added before, and are not counted again.")
    ensemble = ensemble[~copies]
    design = ensemble[list(problem.inputs)]
    design.insert(0, "run", _ids(ensemble["run"], known["run"]))
    runs = runs_table(design, problem.outputs, ensemble[problem.outputs].to_numpy(float))
    return runs, notes + _notes_on_inputs(problem, runs, known)


def _ids(given: pd.Series, taken: pd.Series) -> Array:
    """The table's own, as from `propose`, if they can serve. Otherwise numbered on."""
    ids = pd.to_numeric(given.astype(str), errors="coerce")
    if ids.is_unique and (ids % 1 == 0).all() and ids.between(0, 2**30).all() and not ids.isin(taken).any():
        return ids.to_numpy(np.int64)
    return np.arange(len(ids)) + 1 + max(taken, default=0)


def _notes_on_inputs(problem: Problem, runs: pd.DataFrame, known: pd.DataFrame) -> list[str]:
    notes, names = [], problem.space.names
    beyond = pd.DataFrame({name: excess(problem.inputs[name], runs[name].to_numpy(float)) for name in names})
    if outside := (beyond.max(axis=1) > ROUNDING).sum():
        worst = beyond.max().idxmax()
        notes.append(
            f"{outside:,} run(s) lie outside the ranges, at most by {100 * beyond[worst].max():.3g}% of {worst}'s. "
            "They train the emulators; NROY space stays inside the ranges."
        )
    finished = pd.MultiIndex.from_frame(known.loc[known["status"] != "failed", names].astype(float))
    if again := pd.MultiIndex.from_frame(runs[names].astype(float)).isin(finished).sum():
        notes.append(
            f"{again:,} run(s) have the inputs of earlier ones, and count as replicates. "
            "If they are corrections, undo back to before the earlier ones and add the corrected table."
        )
    return notes
