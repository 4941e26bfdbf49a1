"""What one wave makes of its fields: their models, the test of the observed ones, and the checks of both."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hmstudy.emulators.checking import Fitted
from hmstudy.emulators.field.checking import check_field
from hmstudy.emulators.field.fit import fit_fields
from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.fitting import FEWEST_LINKED, FEWEST_POINTS
from hmstudy.matching.field_runs import best_approximation, in_observed_mode, near_runs, training_of, usable_runs_of
from hmstudy.matching.field_tests import wave_test
from hmstudy.matching.history import History
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.problem import Problem
from hmstudy.problem.cells import has_array, stacked_cells
from hmstudy.progress import stage
from hmstudy.simulators.runs import joined
from hmstudy.workers import Workers, one_thread


@dataclass(frozen=True, eq=False)
class FittedFields:
    models: tuple[FieldModel, ...] = ()
    """The model of the observed fields, if there is one, and then a model for each forecast."""
    test: FieldTest | None = None
    checks: list[Fitted] = field(default_factory=list)


def field_names(problem: Problem, runs: pd.DataFrame) -> list[str]:
    """Name the outputs that are arrays: the observed fields, and the forecasts that the runs show to be."""
    return [*problem.fields, *(name for name in problem.forecasts if has_array(runs[name]).any())]


@stage("emulating fields")
@one_thread
def analyse_fields(
    history: History, runs: pd.DataFrame, cheap: pd.DataFrame, fresh: int, cutoff: float, workers: Workers
) -> FittedFields:
    """Emulate the fields from all runs so far, of which the last `fresh` are new, and test the observed ones.

    `cheap` has the runs of the approximations.
    """
    problem, names = history.problem, field_names(history.problem, joined([runs, cheap]))
    due = [name for name in problem.fields if name in problem.targets_at(history.next_wave)]
    groups = [due] * bool(due) + [[name] for name in names if name not in problem.fields]
    models, test, checks = [], None, []
    for group in groups:
        guide = best_approximation(history, runs, cheap, group)
        usable, notes = usable_runs_of(history, runs, group, FEWEST_LINKED if guide else FEWEST_POINTS)
        checks.append(Fitted(notes))
        if not usable:
            continue
        rows = np.flatnonzero(np.all(list(usable.values()), axis=0))
        rows, notes = in_observed_mode(problem, runs, rows, [name for name in usable if name in problem.fields])
        checks.append(Fitted(notes))
        near, new = runs.iloc[near_runs(history, runs, rows)], runs.iloc[rows[rows >= len(runs) - fresh]]
        training, errors = training_of(history, near, list(usable), guide)
        models.append(model := fit_fields(training, workers))
        if errors:
            test = wave_test(history, model, training, errors, new, cutoff, workers)
            checks.append(Fitted([test.complaint] * bool(test.complaint)))
        for name in usable:
            earlier = history.field_emulators.get(name) if len(new) else None
            unseen = (problem.space.to_cube(new), stacked_cells(new[name]), earlier.moments) if earlier else None
            checks.append(check_field(model, training, name, unseen))
    return FittedFields(tuple(models), test, checks)
