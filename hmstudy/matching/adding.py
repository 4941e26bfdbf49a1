"""Bringing runs that were made elsewhere into a match."""

from dataclasses import replace
from typing import Any

import pandas as pd

from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.driver import require_a_good_run, require_room
from hmstudy.matching.history import Ensemble, History
from hmstudy.simulators.ensemble import Source
from hmstudy.simulators.new_runs import Addition, sort_out
from hmstudy.simulators.runs import await_retry, gathered, unmarked
from hmstudy.workers import Workers


def read_addition(history: History, source: Source, outputs: Any = None) -> Addition:
    """Find what a table adds to a match, and check that the match can take it. Nothing is changed."""
    problem, known = history.problem, _without_retries(history).every_run
    addition = sort_out(problem, source, outputs, list(problem.targets_at(history.next_wave)), known)
    if len(addition.fresh):
        joined = gathered([_without_retries(history).unfinished, addition.fresh])
        points = len(joined[joined["status"] != "failed"].drop_duplicates(problem.space.names))
        history.settings.strategy.check_limits(history, [points])
        require_room(history, len(addition.fresh))
    return addition


def with_addition(history: History, addition: Addition, workers: Workers) -> History:
    """Return the match with blanks filled in, and with the fresh runs among those that its next wave has.

    Waves are fitted again from the first whose runs have gained values.
    """

    def completed(runs: pd.DataFrame) -> pd.DataFrame:
        gained = addition.completed[addition.completed["run"].isin(runs["run"])]
        return gathered([runs, gained[gained.columns[gained.columns.isin(runs.columns) | gained.notna().any()]]])

    changed = [wave.number for wave in history.waves if wave.runs["run"].isin(addition.completed["run"]).any()]
    new = history.until(min(changed, default=history.next_wave) - 1)
    for ensemble in (wave.ensemble for wave in history.waves[len(new.waves) :]):
        new = new.then(analyse_wave(new, replace(ensemble, runs=completed(ensemble.runs)), workers))
    return replace(new, unfinished=gathered([completed(history.unfinished), addition.fresh]))


def with_wave_of_unfinished(history: History, notes: list[str], workers: Workers) -> History:
    """Make a wave of the runs that the next wave has. Raises TooFewRunsError if they are not enough."""
    runs = gathered([_without_retries(history).unfinished])
    require_a_good_run(history, runs)
    return history.then(analyse_wave(history, Ensemble(runs, tuple(notes)), workers))


def _without_retries(history: History) -> History:
    runs = history.unfinished
    return replace(history, unfinished=unmarked(runs[~await_retry(runs)]))
