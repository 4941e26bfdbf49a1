"""What one wave makes of its runs: it fits emulators, validates them, and rules inputs out."""

from dataclasses import asdict
from functools import partial
from time import perf_counter

import pandas as pd

from hmstudy.emulators.checking import Fitted, fit_and_check
from hmstudy.emulators.fitting import Fit, FitRequest, usable_runs
from hmstudy.errors import HmstudyError
from hmstudy.matching.fields import analyse_fields, field_names
from hmstudy.matching.findings import Findings
from hmstudy.matching.history import Ensemble, History, Wave
from hmstudy.matching.stopping import Verdict, explain
from hmstudy.nroy.domains import Box, Survey, at_points_of
from hmstudy.nroy.parts import label_parts
from hmstudy.nroy.region import NROY
from hmstudy.problem import Array
from hmstudy.strategies.protocol import Evidence, Judgement
from hmstudy.workers import IN_PROCESS, Workers, one_thread


class TooFewRunsError(HmstudyError):
    """The runs that a wave has are not enough to make it. They are kept, and more can join them."""


def analyse_wave(
    history: History, ensemble: Ensemble, workers: Workers = IN_PROCESS, draw: int = 0, fit: Fit | None = None
) -> Wave:
    """Return the wave that an ensemble makes. Raises TooFewRunsError if no target can be emulated, now or before.

    A `draw` other than 0 gives the fits other random numbers, and `fit` takes the place of the strategy's own.
    """
    started, problem, number, strategy = perf_counter(), history.problem, history.next_wave, history.settings.strategy
    evidence, targets = strategy.evidence(history, ensemble.runs), problem.targets_at(number)
    # The paper's emulators learn from one wave, but fields, and what the runs show, draw on all.
    runs = pd.concat([*(wave.runs for wave in history.waves), ensemble.runs], ignore_index=True)
    arrays = field_names(problem, runs)
    numbers = [name for name in (*targets, *problem.forecasts) if name not in arrays]
    results = _fit_all(history, evidence, numbers, fit or strategy.fit(number), draw, workers)
    emulators = {each.emulator.output: each.emulator for each in results if each.emulator}
    judged = sum(output in emulators for output in targets)
    rule = history.settings.rule(judged + any(name in targets for name in arrays))
    fields = analyse_fields(history, runs, len(ensemble.runs), rule.cutoff, workers)
    results += fields.checks
    notes = _notes_on_failures(ensemble.runs) + list(dict.fromkeys(note for each in results for note in each.notes))
    if targets and not (judged or fields.test or history.emulators or history.field_judge):
        raise TooFewRunsError(
            f"Wave {number} has too few good runs to emulate any target. {' '.join(notes[:3])} "
            "Its runs are kept. Mend the cause, or give the wave more runs."
        )

    fitted = perf_counter()
    judgement = Judgement(
        number=number,
        problem=problem.without_simulator,
        emulators=emulators,
        rule=rule,
        field_models=fields.models,
        field_test=fields.test,
    )
    nroy = history.nroy_after(judgement)
    # One stream for all waves, which takes much of the sampling noise out of a change in size.
    survey = nroy.survey(history.settings.survivors, history.seed.child("survey"), workers)
    light = NROY.of_cuts(Box(problem.space), nroy.screen.cuts, history.seed)
    validation = pd.concat(
        [each.validation for each in results if each.diagnostics] or [pd.DataFrame()], ignore_index=True
    )
    checks = {each.diagnostics.output: each.validation for each in results if each.diagnostics}
    findings = {
        name: Findings.of(problem, fit, runs, checks.get(name, pd.DataFrame())) for name, fit in nroy.emulators.items()
    }
    findings |= dict.fromkeys(nroy.fields.targets, Findings.of_fields(nroy.fields.newest)) if nroy.fields else {}
    countable = survey.volume.method == "database" or all(each.integer for each in problem.space.free.values())
    all_run = countable and at_points_of(survey.points, runs[runs["status"] == "ok"], problem.space).all()
    describe = partial(_describe, history.for_sending(), light, findings, bool(all_run))
    ((scores, parts, verdict),) = workers.map(describe, [survey])
    if parts.any():
        shares = pd.Series(parts).value_counts(normalize=True).map("{:.0%}".format)
        notes.append(f"NROY space falls into {len(shares)} separate parts, holding {', '.join(shares)} of it.")
    return Wave(
        **vars(judgement),
        kind=strategy.kind(number),
        runs=ensemble.runs.copy().assign(held_back=evidence.held_back).reset_index(drop=True),
        volume=survey.volume,
        sample=survey.points.assign(implausibility=scores),
        validation=validation,
        diagnostics=pd.DataFrame([asdict(each.diagnostics) for each in results if each.diagnostics]),
        **verdict._asdict(),
        parts=int(parts.max(initial=-1)) + 1,
        notes=(*ensemble.notes, *notes),
        ensemble_notes=ensemble.notes,
        seconds=ensemble.seconds | {"fit": fitted - started, "screen": perf_counter() - fitted},
    )


def _fit_all(
    history: History, evidence: Evidence, outputs: list[str], fit: Fit, draw: int, workers: Workers
) -> list[Fitted]:
    problem, settings, previous = history.problem, history.settings, history.emulators

    def request(output: str) -> FitRequest:
        cube, values, _ = usable_runs(problem.space, evidence.validation, output)
        return FitRequest.of(
            problem.space,
            evidence.training,
            output,
            seed=history.seed.child("fit", history.next_wave, output, draw),
            degree=settings.degree,
            lengths=settings.lengths,
            target=problem.numbers.get(output),
            targets=(problem.tests if settings.nth in (None, 1) else 1) * (output in problem.targets),
            previous=previous.get(output),
            validation=(cube, values) if len(values) else None,
            known=problem.known_of(output),
            table=evidence.training if settings.strategy.fits_from_table else None,
        )

    requests = map(request, outputs)
    return list(workers.map(partial(fit_and_check, fit, settings.strategy.cumulative), requests))


@one_thread
def _describe(
    history: History, nroy: NROY, findings: dict[str, Findings], all_run: bool, survey: Survey
) -> tuple[Array, Array, Verdict]:
    cube = survey.cube if survey.volume.value else survey.cube[:0]
    return nroy.score(cube), label_parts(nroy.screen, cube), explain(history, nroy, survey, findings, all_run)


def _notes_on_failures(runs: pd.DataFrame) -> list[str]:
    notes = []
    for status, what in (("failed", "failed"), ("partial", "lack some outputs, and their others are used")):
        if len(some := runs[runs["status"] == status]):
            notes.append(f"{len(some)} of {len(runs)} runs {what}; the first said: {some['failure'].iloc[0]}.")
    return notes
