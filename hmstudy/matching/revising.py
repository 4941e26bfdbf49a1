"""Changing the problem of a match that has runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.history import Ensemble, History, Revision, Wave
from hmstudy.problem import APPROXIMATION, Field, Problem, Target
from hmstudy.simulators.earlier_runs import require_same_cells, spans_of, under, with_new_inputs
from hmstudy.simulators.running import domain_of
from hmstudy.simulators.runs import await_retry, gathered, joined, models_of, unmarked
from hmstudy.workers import IN_PROCESS, Workers

CHANGES_SHOWN = 12


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def revised(history: History, problem: Problem, earlier: Mapping[str, Any], date: str) -> History:
    """Return the match under another problem, with its runs carried over and not yet judged. Nothing is fitted.

    Raises InputError if the runs cannot serve the new problem.
    """
    old, begun = history.problem, unmarked(history.unfinished[~await_retry(history.unfinished)])
    if unknown := [name for name in earlier if name not in problem.inputs]:
        raise InputError(f"earlier gives a value for {unknown[0]!r}, which is not an input of the new problem")
    if dropped := set(models_of(begun, old)) - {"", *problem.approximations}:
        raise InputError(
            f"the unfinished wave has runs of {min(dropped)!r}; finish it, or undo it, before that is dropped"
        )
    history.settings.rule(1).require_targets(problem.tests)
    require_same_cells(old, problem)
    earlier = {name: np.asarray(value).tolist() for name, value in earlier.items() if name not in old.inputs}
    if wrong := [name for name, value in earlier.items() if not isinstance(value, str | int | float)]:
        raise InputError(f"earlier must give one value for {wrong[0]!r}, not {earlier[wrong[0]]!r}")
    parts = [with_new_inputs(runs, old, problem, earlier) for runs in (history.runs, history.cheap_runs, begun)]
    problem = replace(problem, spans=spans_of(joined(parts), old, problem))
    runs, begun = under(problem, parts[0], old), under(problem, parts[2], old)
    cheap = under(problem, parts[1].drop(columns=APPROXIMATION, errors="ignore"), old)
    cheap = cheap.assign(**{APPROXIMATION: parts[1][APPROXIMATION]}) if len(cheap) else cheap
    revision = Revision(history.with_waves(len(history.waves)), earlier, date, runs, cheap)
    return replace(history, problem=problem, domain=domain_of(problem), waves=(), unfinished=begun, revision=revision)


def judged_again(history: History, workers: Workers = IN_PROCESS) -> Wave:
    """Return the wave that follows a revision. It makes no runs, and its own are those of any unfinished wave."""
    return analyse_wave(history, ensemble_of_revision(history), workers)


def ensemble_of_revision(history: History) -> Ensemble:
    assert history.revision
    changes = list(changes_between(history.revision.before.problem, history.problem, history.revision.earlier))
    more = f"; and {len(changes) - CHANGES_SHOWN:,} more" * (len(changes) > CHANGES_SHOWN)
    notes = [f"The problem was revised: {'; '.join(changes[:CHANGES_SHOWN])}{more}."]
    runs = joined([history.runs, history.unfinished])
    if absent := [name for name in history.problem.outputs if name not in runs or runs[name].isna().all()]:
        notes.append(f"No run so far has {', '.join(map(repr, absent[:10]))}, which must wait for runs that do.")
    own = gathered([history.unfinished]) if len(history.unfinished) else _none_like(runs)
    return Ensemble(own, tuple(notes))


def _none_like(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.drop(columns=["wave", "held_back"], errors="ignore").head(0)


def changes_between(old: Problem, new: Problem, earlier: Mapping[str, Any]) -> Iterator[str]:
    """Yield a phrase for each difference between two problems that bears on what is ruled out."""
    for name in {**new.inputs, **old.inputs}:
        had = f", having been {earlier[name]} in the runs so far" if name in earlier else ""
        for change in _change(f"the input {name}", old.inputs.get(name), new.inputs.get(name)):
            yield change + had
    for name in {**new.targets, **old.targets}:
        was, now = old.targets.get(name), new.targets.get(name)
        if isinstance(was, Field) and isinstance(now, Field):
            yield from [f"the observations or errors of the field {name} changed"] * (was != now)
        else:
            yield from _change(f"the target {name}", _in_words(was), _in_words(now))
    for what, before, after in (
        ("forecast", old.forecasts, new.forecasts),
        ("constraint", old.constraints, new.constraints),
    ):
        yield from (f"the {what} {each} was added" for each in after if each not in before)
        yield from (f"the {what} {each} was dropped" for each in before if each not in after)
    for name in {**new.approximations, **old.approximations}:
        costs = (
            f"at cost {each.approximations[name].cost:g}" if name in each.approximations else None
            for each in (old, new)
        )
        yield from _change(f"the approximation {name}", *costs)
    for name in {**new.declared, **old.declared}:
        yield from [f"what is declared of {name} changed"] * (old.declared.get(name) != new.declared.get(name))
    for key in ("missing", "deterministic", "crashes_rule_out"):
        yield from _change(key, getattr(old, key), getattr(new, key))
    if set(old.inputs) == set(new.inputs) and set(old.targets) == set(new.targets):
        reordered = [*old.inputs, *old.targets] != [*new.inputs, *new.targets]
        yield from ["the order of the inputs or targets changed"] * reordered


def _change(what: str, was: object, now: object) -> Iterator[str]:
    if was is None or now is None:
        yield f"{what} was dropped" if now is None else f"{what} was added ({now})"
    elif was != now:
        yield f"{what} was {was}, and is now {now}"


def _in_words(target: Target | Field | None) -> str | None:
    if not isinstance(target, Target):
        return None if target is None else f"a field of {len(target.seen):,} values"
    errors = {
        "sd": target.sd,
        "discrepancy sd": target.discrepancy_sd,
        "from wave": target.from_wave * (target.from_wave > 1),
    }
    value = f"{target.value:.15g}" if target.upper is None else f"{target.low:.15g} to {target.high:.15g}"
    return ", ".join([value, *(f"{key} {number:.15g}" for key, number in errors.items() if number)])
