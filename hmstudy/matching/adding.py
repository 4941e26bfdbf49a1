"""Bringing runs that were made elsewhere into a match."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.numbers import MISSING
from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.driver import require_a_good_run, require_room
from hmstudy.matching.history import Ensemble, History
from hmstudy.matching.revising import ensemble_of_revision, revised
from hmstudy.problem import APPROXIMATION, Array, Problem
from hmstudy.progress import stage
from hmstudy.simulators.ensemble import Source, read_ensemble
from hmstudy.simulators.joining import labels_of
from hmstudy.simulators.new_runs import Addition, sort_out
from hmstudy.simulators.runs import BAND, await_retry, by_model, gathered, joined, models_of, unmarked
from hmstudy.workers import Workers


@stage("reading runs")
def read_addition(history: History, source: Source, outputs: Any = None, approximation: str | None = None) -> Addition:
    """Find what a table adds to a match, and check that the match can take it. Nothing is changed."""
    problem, known = history.problem, _without_retries(history).every_run
    table = read_ensemble(problem, source, list(problem.targets_at(history.next_wave)), outputs=outputs)
    models, parts, taken = _models(problem, table, approximation), [], known["run"]
    table = table.drop(columns=[APPROXIMATION] * (bool(problem.approximations) and APPROXIMATION in table))
    made_by = known[APPROXIMATION].fillna("") if len(history.cheap_runs) else models_of(known, problem)
    for name in dict.fromkeys(models):
        part = sort_out(problem, table[models == name].reset_index(drop=True), known[made_by == name], taken)
        parts.append(replace(part, fresh=part.fresh.assign(**{APPROXIMATION: name})) if name else part)
        taken = pd.concat([taken, part.fresh["run"]])
    fresh, completed = (joined(getattr(part, key) for part in parts) for key in ("fresh", "completed"))
    if len(fresh):
        whole = gathered([_without_retries(history).unfinished, fresh])
        for _, runs in whole[whole["status"] != "failed"].groupby(
            models_of(whole[whole["status"] != "failed"], problem)
        ):
            history.settings.strategy.check_limits(history, [len(runs.drop_duplicates(problem.space.names))])
        require_room(history, len(fresh))
    notes = [note for part in parts for note in part.notes]
    return Addition(fresh, completed, notes, np.concatenate([part.revisits for part in parts]))


def _models(problem: Problem, table: pd.DataFrame, approximation: str | None) -> Array:
    """Return the name of the approximation that made each row, which is empty for the simulator."""
    labels = pd.Series(
        labels_of(table[APPROXIMATION]) if problem.approximations and APPROXIMATION in table else [""] * len(table)
    )
    labels = labels.mask(labels.str.lower().isin(MISSING) & ~labels.isin(list(problem.approximations)), "")
    if approximation is not None:
        if (labels != "").any() and (labels != approximation).any():
            raise InputError(f"the runs are said to be of {approximation!r}, but their column {APPROXIMATION} differs")
        labels[:] = str(approximation)
    elif problem.approximations and APPROXIMATION not in table and "run" in table:
        bands = pd.to_numeric(table["run"], errors="coerce") // BAND
        if len(cheap := table["run"][bands.between(1, len(problem.approximations))]):
            raise InputError(
                f"run {cheap.iloc[0]:.0f} was proposed for an approximation. Keep the column {APPROXIMATION} that "
                "propose gave, or add each model's runs apart and name the approximation"
            )
    if unknown := set(labels) - {"", *problem.approximations}:
        raise InputError(
            f"{min(unknown)!r} is not an approximation; the problem has {list(problem.approximations) or 'none'}"
        )
    return labels.to_numpy(object)


def with_addition(history: History, addition: Addition, workers: Workers) -> History:
    """Return the match with blanks filled in, and with the fresh runs among those that its next wave has.

    Waves are fitted again from the first whose runs have gained values. Those before a revision stay as they were.
    """
    gained, new = addition.completed, history
    changed = [wave.number for wave in history.every_wave if wave.every_run["run"].isin(gained["run"]).any()]
    if changed:
        new = _with_earlier_runs_filled(history, gained) if min(changed) < history.first_wave else history
        new = new.with_waves(max(min(changed) - history.first_wave, 0))
    for ensemble in (wave.ensemble for wave in history.waves[len(new.waves) :]):
        ensemble = replace(ensemble, runs=_filled(ensemble.runs, gained))
        if new.revision and not new.waves:
            ensemble = ensemble_of_revision(replace(new, unfinished=ensemble.runs))
        new = new.then(analyse_wave(new, ensemble, workers))
    return replace(new, unfinished=gathered([_filled(history.unfinished, gained), addition.fresh]))


def _filled(runs: pd.DataFrame, gained: pd.DataFrame) -> pd.DataFrame:
    if (gained := gained[gained["run"].isin(runs["run"])]).empty:
        return runs
    return gathered([runs, gained[gained.columns[gained.columns.isin(runs.columns) | gained.notna().any()]]])


def _with_earlier_runs_filled(history: History, gained: pd.DataFrame) -> History:
    """Return a revised match, with no waves since, in which the runs from before have their blanks filled in."""
    assert history.revision
    before, waves = history.revision.before, []
    if before.revision:
        before = replace(_with_earlier_runs_filled(before, gained), waves=before.waves)
    for wave in before.waves:
        old = wave.every_run
        given = gained.set_index("run").reindex(old["run"]).drop(columns=["status", "failure"]).set_axis(old.index)
        given = given.drop(columns=list(history.problem.inputs)).dropna(axis=1, how="all")
        fuller = old.assign(**{name: column.where(column.notna(), old.get(name)) for name, column in given.items()})
        runs, cheap = by_model(fuller, wave.problem)
        waves.append(replace(wave, runs=runs, cheap_runs=cheap))
    begun = history.waves[0].ensemble.runs
    again = revised(
        replace(before, waves=tuple(waves), unfinished=begun),
        history.problem,
        history.revision.earlier,
        history.revision.date,
    )
    return replace(history, revision=again.revision, waves=())


def with_wave_of_unfinished(history: History, notes: list[str], workers: Workers) -> History:
    """Make a wave of the runs that the next wave has. Raises TooFewRunsError if they are not enough."""
    runs = gathered([_without_retries(history).unfinished])
    require_a_good_run(history, runs)
    return history.then(analyse_wave(history, Ensemble(runs, tuple(notes)), workers))


def _without_retries(history: History) -> History:
    runs = history.unfinished
    return replace(history, unfinished=unmarked(runs[~await_retry(runs)]))
