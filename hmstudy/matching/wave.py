"""What one wave makes of its runs: fit, validate, rule out."""

from dataclasses import asdict, dataclass
from functools import partial
from time import perf_counter

import pandas as pd

from hmstudy.emulators.absurd import tamed
from hmstudy.emulators.cells import Cells
from hmstudy.emulators.diagnostics import LEAVE_ONE_OUT, OUT_OF_SAMPLE, Diagnostics, leave_one_out, out_of_sample
from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.fitting import UnusableOutputError, fit, usable_runs
from hmstudy.emulators.request import Request
from hmstudy.errors import HmstudyError
from hmstudy.matching.design import unused_rows
from hmstudy.matching.evidence import Evidence, adaptive_evidence, paper_evidence
from hmstudy.matching.history import History, Status, Wave
from hmstudy.matching.stopping import explain
from hmstudy.nroy.parts import cells_of, label_parts
from hmstudy.nroy.region import NROY, Survey
from hmstudy.problem import Array
from hmstudy.simulators.database import Database
from hmstudy.workers import IN_PROCESS, Workers, one_thread


@dataclass(frozen=True, eq=False)
class _Fitted:
    emulator: Emulator
    diagnostics: Diagnostics
    validation: pd.DataFrame


@one_thread
def _fit_and_check(request: Request) -> _Fitted | str:
    """Or why the output cannot be emulated."""
    request = tamed(request)
    try:
        emulator = fit(request)
    except UnusableOutputError as error:
        return f"{error} It is left out of this wave."
    adaptive = request.kind == "adaptive"
    checked = request.previous if adaptive else emulator
    loo = leave_one_out(emulator)
    test = out_of_sample(checked, *request.validation) if checked and request.validation else None
    tables = [loo.table(request.output, LEAVE_ONE_OUT)] + ([test.table(request.output, OUT_OF_SAMPLE)] if test else [])
    return _Fitted(emulator, Diagnostics.of(emulator, loo, test, widened_since=adaptive), pd.concat(tables))


def _cells(history: History) -> Cells | None:
    if history.settings.strategy != "adaptive" or not history.waves or history.waves[-1].parts < 2:
        return None
    return cells_of(history.nroy.screen, history.problem.space.to_cube(history.waves[-1].sample))


def _request(
    history: History, evidence: Evidence, redraw: int, like: dict[str, Emulator], cells: Cells | None, output: str
) -> Request:
    problem, settings = history.problem, history.settings
    cube, outputs = usable_runs(problem.space, evidence.training, output)
    validation = usable_runs(problem.space, evidence.validation, output)
    return Request(
        space=problem.space,
        output=output,
        kind=settings.kind(history.next_wave),
        cube=cube,
        outputs=outputs,
        seed=history.seed.child("fit", history.next_wave, output, redraw),
        degree=settings.degree,
        lengths=settings.lengths,
        target=problem.targets.get(output),
        previous=history.emulators.get(output),
        validation=validation if len(validation[1]) else None,
        cells=cells,
        like=like.get(output),
    )


@one_thread
def _describe(history: History, nroy: NROY, survey: Survey) -> tuple[Array, Array, Status, str]:
    cube = survey.cube if survey.volume.value else survey.cube[:0]
    return nroy.score(cube), label_parts(nroy.screen, cube), *explain(history, nroy, survey)


def _notes_on_runs(history: History, runs: pd.DataFrame) -> list[str]:
    notes = []
    for status, what in (("failed", "failed"), ("partial", "lack some outputs, and their others are used")):
        if len(some := runs[runs["status"] == status]):
            notes.append(f"{len(some)} of {len(runs)} runs {what}; the first said: {some['failure'].iloc[0]}.")
    if isinstance(history.problem.simulator, Database) and len(unused_rows(history)) <= len(runs):
        notes.append(f"This wave took the last {len(runs)} unused row(s) that the database had in NROY space.")
    return notes


def analyse_wave(
    history: History,
    runs: pd.DataFrame,
    workers: Workers = IN_PROCESS,
    redraw: int = 0,
    like: dict[str, Emulator] | None = None,
) -> Wave:
    """The wave that these runs make. `redraw` draws the stepwise noise anew; `like` gives the terms and lengths."""
    started, problem, number = perf_counter(), history.problem, history.next_wave
    kind, targets = history.settings.kind(number), problem.targets_at(number)
    evidence = (adaptive_evidence if kind == "adaptive" else paper_evidence)(history, runs)
    requests = map(
        partial(_request, history, evidence, redraw, like or {}, _cells(history)), [*targets, *problem.forecasts]
    )
    results = list(workers.map(_fit_and_check, requests))
    fits = [result for result in results if isinstance(result, _Fitted)]
    notes = _notes_on_runs(history, runs) + [result for result in results if isinstance(result, str)]
    emulators = {each.emulator.output: each.emulator for each in fits}
    judged = sum(output in emulators for output in targets)
    if targets and not judged and not history.emulators:
        raise HmstudyError(f"Wave {number} has too few good runs to emulate any target. " + " ".join(notes[:3]))
    notes += [note for emulator in emulators.values() for note in emulator.notes]

    fitted, rule = perf_counter(), history.settings.rule(judged)
    nroy = history.nroy_after(emulators, rule)
    # One stream for all waves, which takes much of the sampling noise out of a change in size.
    survey = nroy.survey(history.settings.survivors, history.seed.child("survey"), workers)
    ((scores, parts, status, message),) = workers.map(partial(_describe, history.for_sending(), nroy), [survey])
    if parts.any():
        shares = pd.Series(parts).value_counts(normalize=True).map("{:.0%}".format)
        notes.append(f"NROY space falls into {len(shares)} separate parts, holding {', '.join(shares)} of it.")
    return Wave(
        number=number,
        kind=kind,
        runs=runs.assign(held_back=evidence.held_back).reset_index(drop=True),
        emulators=emulators,
        rule=rule,
        volume=survey.volume,
        sample=nroy.points_of(survey).assign(implausibility=scores),
        validation=pd.concat([each.validation for each in fits] or [pd.DataFrame()], ignore_index=True),
        diagnostics=pd.DataFrame([asdict(each.diagnostics) for each in fits]),
        status=status,
        message=message,
        parts=int(parts.max(initial=-1)) + 1,
        notes=tuple(notes),
        seconds={"fit": fitted - started, "screen": perf_counter() - fitted},
    )
