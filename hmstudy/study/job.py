"""The waves that one match of a study has left to make. A job stores nothing: it tells of what it finishes."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.truth import Truth
from hmstudy.errors import HmstudyError
from hmstudy.examples.builtin import builtin
from hmstudy.matching.analysis import analyse_wave, emulators_again
from hmstudy.matching.budget import Budget
from hmstudy.matching.driver import make_wave
from hmstudy.matching.history import Ensemble, History, Wave
from hmstudy.matching.revising import ensemble_of_revision
from hmstudy.simulators.database import Database
from hmstudy.simulators.running import all_runs_of
from hmstudy.simulators.runs import no_runs
from hmstudy.simulators.shipping import Shipped
from hmstudy.store.course import Course
from hmstudy.store.manifest import LATER_DESIGN, Arm
from hmstudy.store.steps import Step
from hmstudy.store.wave_tables import WaveTables, pack, unpack
from hmstudy.store.waves import tables_of, wave_from
from hmstudy.strategies.own import Strategy
from hmstudy.study.events import Event, Made, Ran, Stopped, Tell
from hmstudy.study.perfect_model import observing, true_run
from hmstudy.study.redraw import Redrawing
from hmstudy.study.scoring import Scoring
from hmstudy.workers import IN_PROCESS, Workers

NOTHING_LEFT = "no input is left to try: NROY space is empty, or all its runs are used"


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    arm: Arm
    replicate: int
    course: Course
    builtin: str | None
    scores: Mapping[str, Shipped]
    steps: list[Step]
    done: list[bytes]
    """The match's waves so far, packed."""
    original: bytes | None
    """The wave of another branch that the next wave draws again, packed."""
    complete: dict[str, Ensemble]
    """The ensembles of its waves that the record has whole, by name."""
    begun: dict[str, pd.DataFrame]
    """The runs that the record has of its other waves, by the name of their ensemble."""

    def run(self, tell: Tell, workers: Workers, crowded: Callable[[], bool] = lambda: False) -> None:
        """Make the waves. While `crowded`, every CPU has a match to serve, so one task analyses a whole wave."""
        unheard: list[Exception] = []

        def telling(event: Event) -> None:
            try:
                tell(event)
            except Exception as error:  # The folder cannot be written, which is no failure of this match.
                unheard.append(error)
                raise

        try:
            self._make_waves(telling, workers, crowded)
        except Exception as error:
            if unheard:
                raise
            unexpected = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
            tell(Stopped(str(error) if isinstance(error, HmstudyError) else unexpected, failed=True))

    def _runs_of(self, ensemble: str) -> pd.DataFrame:
        return self.complete[ensemble].runs if ensemble in self.complete else self.begun.get(ensemble, no_runs())

    def _designing(self, history: History) -> History:
        """Keep a user's design out of a first wave whose runs other branches share, whatever it would say now."""
        strategy = history.settings.strategy
        if history.waves or LATER_DESIGN not in self.arm.plugins or not isinstance(strategy, Strategy):
            return history
        return replace(history, settings=replace(history.settings, strategy=strategy.without_design()))

    def _make_waves(self, tell: Tell, workers: Workers, crowded: Callable[[], bool]) -> None:
        def record(ensemble: str, runs: pa.Table) -> None:
            tell(Ran(ensemble, runs))

        course, true_input = self.course, None
        if truth := self.steps[0].true_ensemble(self.replicate):
            run = true_run(course.start, self._runs_of(truth), partial(record, truth), workers)
            course, true_input = (
                course.with_problem(observing(course.start, run)),
                run[list(course.start.problem.inputs)],
            )
        problem, budget, history = course.start.problem, Budget(**self.arm.budget), course.start
        known = builtin(self.builtin, self.arm.noise) if self.builtin else None
        for number, packed in enumerate(self.done, 1):
            history = _with_own_emulators(course.after(history, wave_from(number, unpack(packed), problem)), workers)

        def analyse(history: History, ensemble: Ensemble) -> tuple[Wave, bytes]:
            whole = partial(_analysed, _for_analysis(history), scoring(history), ensemble)
            return next(workers.map(whole, [IN_PROCESS])) if crowded() else whole(workers)

        def scoring(history: History) -> Scoring:
            return Scoring(Truth.of(history.problem, known), true_input, self.scores)

        for step in self.steps[len(self.done) :]:
            name, size = step.ensemble(self.replicate), step.size
            if history.next_wave in course.revisions:
                history = course.ready(replace(history, unfinished=self._runs_of(name)))
                made = analyse(history, ensemble_of_revision(history))
            elif step.redraws and self.original and self.arm.repairs:
                original = wave_from(history.next_wave, unpack(self.original), problem)
                redrawing = Redrawing(history, original, self.arm.repairs, scoring(history), workers)
                wave, draws = redrawing.run(size, step.ensembles(self.replicate), self.begun, record)
                made = wave, pack(_scored(history.then(wave), scoring(history), workers) | {"redraws": draws})
            elif name in self.complete:
                made = analyse(history, self.complete[name])
            else:
                history, cause = (
                    replace(history, unfinished=self.begun.get(name, history.unfinished)),
                    budget.why_stop(history),
                )
                if cause or not (
                    new := make_wave(self._designing(history), size, partial(record, name), workers, analyse, budget)
                ):
                    tell(Stopped(cause or NOTHING_LEFT, failed=False))
                    return
                made = new
            wave, packed = made
            tell(Made(packed, wave.ensemble_notes, wave.making_seconds))
            history = history.then(wave)


def _with_own_emulators(history: History, workers: Workers) -> History:
    """Fit a user's emulators for the last wave again, as they are not stored."""
    last, before = history.waves[-1], history.with_waves(len(history.waves) - 1)
    if all(emulator.state() is not None for emulator in last.emulators.values()):
        return history
    return before.then(replace(last, emulators=emulators_again(before, last, workers)))


def _for_analysis(history: History) -> History:
    """Leave out what a worker need not be sent: the simulator, and the further columns of a database."""
    problem, rows = history.problem, all_runs_of(history.problem)
    table = None if rows is None else Database(rows[[*problem.inputs, *problem.outputs]])
    return replace(history.with_waves(len(history.waves)), problem=replace(problem.without_simulator, simulator=table))


def _analysed(history: History, scoring: Scoring, ensemble: Ensemble, workers: Workers) -> tuple[Wave, bytes]:
    wave = analyse_wave(history, ensemble, workers)
    return wave, pack(_scored(history.then(wave), scoring, workers))


def _scored(history: History, scoring: Scoring, workers: Workers) -> WaveTables:
    [scores] = workers.map(scoring.columns, [history])
    return tables_of(history, scores)
