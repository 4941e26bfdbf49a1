"""What one wave makes of its runs: it fits emulators, validates them, and rules inputs out."""

from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.adaptive.fit_average import fit_average
from hmstudy.emulators.adaptive.related import Related, leaders_of
from hmstudy.emulators.checking import Fitted, fit_and_check
from hmstudy.emulators.diagnostics import validation_table
from hmstudy.emulators.fitting import Fit, FitRequest, UsableRuns, is_usable, usable_runs
from hmstudy.emulators.linked.fit import fit_hierarchy
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import HmstudyError, explaining_no_memory
from hmstudy.matching.fields import analyse_fields, field_names
from hmstudy.matching.findings import Findings
from hmstudy.matching.history import NO_CRASH, REVISION, Ensemble, History, Wave
from hmstudy.matching.shares import probes_of
from hmstudy.matching.stopping import Verdict, explain
from hmstudy.nroy.domains import Box, Survey, at_points_of
from hmstudy.nroy.parts import label_parts
from hmstudy.nroy.region import NROY
from hmstudy.problem import APPROXIMATION, Array, Output
from hmstudy.progress import stage
from hmstudy.simulators.runs import by_model, joined
from hmstudy.strategies.protocol import Evidence, Judgement
from hmstudy.workers import IN_PROCESS, Workers, one_thread, work_clock


class TooFewRunsError(HmstudyError):
    """The runs that a wave has are not enough to make it. They are kept, and more can join them."""


@stage("ruling out")
@explaining_no_memory()
def analyse_wave(
    history: History, ensemble: Ensemble, workers: Workers = IN_PROCESS, draw: int = 0, fit: Fit | None = None
) -> Wave:
    """Return the wave that an ensemble makes. Raises TooFewRunsError if no target can be emulated, now or before.

    A `draw` other than 0 gives the fits other random numbers, and `fit` takes the place of the strategy's own.
    """
    started, problem, number, strategy = work_clock(), history.problem, history.next_wave, history.settings.strategy
    own, own_cheap = by_model(ensemble.runs, problem)
    # The paper's emulators learn from one wave, but fields, and what the runs show, draw on all.
    runs, cheap = joined([history.runs, own]), _cheap_runs(history, own_cheap)
    if runs.empty:
        raise TooFewRunsError(f"Wave {number} has no run of the simulator itself yet. Its other runs are kept.")
    revises = bool(history.revision) and not history.waves  # To a revision every run is new, as to a first wave.
    evidence, targets = strategy.evidence(history, runs if revises else own), problem.targets_at(number)
    arrays = field_names(problem, joined([runs, cheap]))
    numbers = [name for name in (*targets, *problem.forecasts) if name not in arrays]
    # Only the default emulator knows where it has no runs, and a revision may have opened such places.
    fit = fit_hierarchy if revises else fit or strategy.fit(number)
    if workers is IN_PROCESS:  # Otherwise this process's memory is not the limit.
        strategy.check_memory(history, evidence, len(numbers))
    results = _fit_all(history, evidence, cheap, numbers, fit, draw, workers)
    emulators = {each.emulator.output: each.emulator for each in results if each.emulator}
    judged = sum(output in emulators for output in targets)
    rule = history.settings.rule(judged + any(name in targets for name in arrays))
    fields = analyse_fields(history, runs, cheap, len(own), rule.cutoff, workers)
    results += fields.checks
    notes = _notes_on_failures(own) + _notes_on_failures(own_cheap, " of approximations")
    notes += list(dict.fromkeys(note for each in results for note in each.notes))
    if targets and not (judged or fields.test or history.emulators or history.field_judge or history.revision):
        raise TooFewRunsError(
            f"Wave {number} has too few good runs to emulate any target. {' '.join(notes[:3])} "
            "Its runs are kept. Mend the cause, or give the wave more runs."
        )

    fitted = work_clock()
    judgement = Judgement(
        number=number,
        problem=problem.without_simulator,
        emulators=emulators,
        rule=rule,
        field_models=fields.models,
        field_test=fields.test,
        crashes=_crashes(history, runs, workers),
    )
    nroy = history.nroy_after(judgement)
    # One stream for all waves, which takes much of the sampling noise out of a change in size.
    survey = nroy.survey(history.settings.survivors, history.seed.child("survey"), workers)
    light = NROY.of_cuts(Box(problem.space), nroy.screen.cuts, history.seed, nroy.screen.crashes)
    checks = {each.diagnostics.output: each.checks for each in results if each.diagnostics}
    usable = UsableRuns(problem.space, runs)
    findings = {name: Findings.of(problem, fit, usable, checks.get(name, {})) for name, fit in nroy.emulators.items()}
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
        kind=REVISION if revises else strategy.kind(number),
        runs=own.copy()
        .assign(held_back=evidence.held_back[len(evidence.held_back) - len(own) :])
        .reset_index(drop=True),
        cheap_runs=own_cheap.assign(held_back=False) if problem.approximations else own_cheap,
        volume=survey.volume,
        sample=survey.points.assign(implausibility=scores),
        validation=validation_table(checks),
        diagnostics=pd.DataFrame([asdict(each.diagnostics) for each in results if each.diagnostics]),
        **verdict._asdict(),
        parts=int(parts.max(initial=-1)) + 1,
        notes=(*ensemble.notes, *notes),
        ensemble_notes=ensemble.notes,
        seconds=ensemble.seconds | {"fit": fitted - started, "screen": work_clock() - fitted},
    )


def emulators_again(history: History, wave: Wave, workers: Workers) -> dict[str, Emulator]:
    """Fit the emulators of single numbers that a match's next wave had, from that wave's runs."""
    strategy, own = history.settings.strategy, wave.runs.drop(columns="held_back")
    evidence = strategy.evidence(history, own)
    results = _fit_all(history, evidence, own.head(0), list(wave.emulators), strategy.fit(wave.number), 0, workers)
    return {each.emulator.output: each.emulator for each in results if each.emulator}


def _cheap_runs(history: History, fresh: pd.DataFrame) -> pd.DataFrame:
    """Return all the runs of approximations that a wave may learn from, each with its `wave`."""
    runs = joined([history.cheap_runs, fresh.assign(wave=history.next_wave)])
    if runs.empty or not history.settings.strategy.uses_approximations:
        return runs.head(0)
    return runs[runs[APPROXIMATION].isin(list(history.problem.approximations))]


def _crashes(history: History, runs: pd.DataFrame, workers: Workers) -> Emulator | None:
    """Emulate whether a run fails, as an output of 0 or 1, if that is to rule inputs out."""
    if not (history.problem.crashes_rule_out and (failed := runs["status"] == "failed").any()):
        return None
    space, seed = history.problem.space, history.seed.child("crashes", history.next_wave)
    request = FitRequest(
        space=space,
        output="crash",
        cube=space.to_cube(runs),
        outputs=failed.to_numpy(float),
        seed=seed,
        target=NO_CRASH,
    )
    if not is_usable(request):
        return None
    (emulator,) = workers.map(one_thread(fit_average), [request])
    # Every value lies on a plateau, so the usual doubt of edges would leave most of a crashing region in.
    return replace(emulator, edges=emulator.edges and replace(emulator.edges, neighbours=np.array(1)))


def _fit_all(
    history: History, evidence: Evidence, cheap: pd.DataFrame, outputs: list[str], fit: Fit, draw: int, workers: Workers
) -> list[Fitted]:
    problem, settings, previous = history.problem, history.settings, history.emulators
    training, validation = (UsableRuns(problem.space, runs) for runs in (evidence.training, evidence.validation))
    leaders = leaders_of(evidence.training[outputs]) if settings.strategy.shares_forms and not len(cheap) else {}
    fitted: dict[str, Fitted] = {}
    related = cache(lambda leader: Related.of(fitted[leader].emulator))

    def request(output: str) -> FitRequest:
        cube, values, _ = validation.of(output)
        return FitRequest.of(
            training,
            output,
            seed=history.seed.child("fit", history.next_wave, output, draw),
            degree=settings.degree,
            lengths=settings.lengths,
            target=problem.numbers.get(output),
            targets=(problem.tests if settings.nth in (None, 1) else 1) * (output in problem.targets),
            previous=previous.get(output),
            related=related(leaders[output]) if output in leaders else None,
            validation=(cube, values) if len(values) else None,
            known=problem.known_of(output),
            table=evidence.training if settings.strategy.fits_from_table else None,
        )

    def with_cheap(dear: FitRequest) -> FitRequest:
        requests, earlier = {}, dear.previous.approximations if dear.previous else {}
        for name, runs in cheap.groupby(APPROXIMATION, sort=False):
            cube, values, _ = usable_runs(problem.space, runs, dear.output)
            new = usable_runs(problem.space, runs[runs["wave"] == history.next_wave], dear.output)[:2]
            checks: dict[str, Any] = {"previous": earlier.get(name), "validation": new if len(new[1]) else None}
            requests[name] = replace(
                dear, cube=cube, outputs=values, seed=dear.seed.child(name), known=Output(), **checks
            )
        return replace(dear, cheap={name: each for name, each in requests.items() if is_usable(each)}, probes=probes)

    probes, fitting = (
        probes_of(history) if len(cheap) else None,
        partial(fit_and_check, fit, settings.strategy.cumulative),
    )
    with stage("fitting emulators", len(outputs)) as progress:
        for names in ([name for name in outputs if name not in leaders], list(leaders)):
            requests = (with_cheap(request(name)) if len(cheap) else request(name) for name in names)
            for name, result in zip(names, workers.map(fitting, requests) if names else (), strict=True):
                fitted[name] = result
                progress.done += 1
    return [fitted[name] for name in outputs]


@one_thread
def _describe(
    history: History, nroy: NROY, findings: dict[str, Findings], all_run: bool, survey: Survey
) -> tuple[Array, Array, Verdict]:
    cube = survey.cube if survey.volume.value else survey.cube[:0]
    return nroy.score(cube), label_parts(nroy.screen, cube), explain(history, nroy, survey, findings, all_run)


def _notes_on_failures(runs: pd.DataFrame, whose: str = "") -> list[str]:
    notes = []
    for status, what in (("failed", "failed"), ("partial", "lack some outputs, and their others are used")):
        if len(some := runs[runs["status"] == status]):
            notes.append(f"{len(some)} of {len(runs)} runs{whose} {what}; the first said: {some['failure'].iloc[0]}.")
    return notes
