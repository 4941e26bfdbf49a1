"""What one branch of one replicate has left to do. A job stores nothing: it tells the driver what it finishes."""

import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import pandas as pd

from hmstudy.analysis.truth import Score, score
from hmstudy.errors import HmstudyError
from hmstudy.matching.design import design_wave
from hmstudy.matching.history import History, Wave, match_seed
from hmstudy.matching.settings import Settings
from hmstudy.matching.wave import analyse_wave
from hmstudy.problem import Problem
from hmstudy.simulators.builtin import builtin
from hmstudy.simulators.database import Database
from hmstudy.store.manifest import Arm
from hmstudy.store.records import Record, pack, unpack
from hmstudy.store.waves import runs_of, wave_from, wave_record
from hmstudy.study.events import Event, Ran, Stopped, Stored, simulate_rest
from hmstudy.study.plan import Step
from hmstudy.study.redraw import Redrawing, Scoring
from hmstudy.workers import IN_PROCESS, Workers

TimedRuns = tuple[pd.DataFrame, dict[str, float]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    arm: Arm
    replicate: int
    seed: int
    problem: Problem
    builtin: str | None
    steps: list[Step]
    done: list[bytes]
    """The branch's waves so far, packed."""
    sibling: bytes | None
    """Another branch's wave whose runs the next wave shares, or which it draws again."""
    journal: dict[str, pd.DataFrame]
    """Runs that are finished already, by their name in the journal."""

    def run(self, workers: Workers, crowded: Callable[[], bool] = lambda: False) -> Iterator[Event]:
        """While `crowded`, every CPU has a branch to serve. Shards would only cost, so one task analyses a wave."""
        try:
            yield from self._waves(workers, crowded)
        except HmstudyError as error:
            yield Stopped(str(error), failed=True)
        except Exception as error:
            yield Stopped(f"{type(error).__name__}: {error}\n{traceback.format_exc()}", failed=True)

    def _waves(self, workers: Workers, crowded: Callable[[], bool]) -> Iterator[Event]:
        waves = tuple(wave_from(number, unpack(packed)) for number, packed in enumerate(self.done, 1))
        seed = match_seed(self.seed, self.problem, self.replicate)
        history = History(self.problem, Settings(**self.arm.settings), seed, waves)
        sibling = unpack(self.sibling) if self.sibling else None
        scoring = partial(_score, self.builtin, self.arm.noise)
        for step in self.steps[len(waves) :]:
            if step.redraws and sibling and self.arm.repairs:
                redrawing = Redrawing(
                    history, wave_from(history.next_wave, sibling), self.arm.repairs, scoring, workers
                )
                wave, draws = yield from redrawing.run(self._count, step.journal_names(self.replicate), self.journal)
                packed = pack(_scored(history.then(wave), scoring, workers) | {"redraws": draws})
            elif made := (_shared_runs(sibling) if sibling else (yield from self._own_runs(history, step, workers))):
                analyse = partial(_analysed, history, scoring, *made)
                [(wave, packed)] = workers.map(_in_one_task, [analyse]) if crowded() else [analyse(workers)]
            else:
                yield Stopped("no input is left to try: NROY space is empty, or all its runs are used", failed=False)
                return
            yield Stored(packed)
            history, sibling = history.then(wave), None

    def _own_runs(self, history: History, step: Step, workers: Workers) -> Generator[Ran, None, TimedRuns | None]:
        started = perf_counter()
        design = design_wave(history, self._count, workers)
        if design.empty:
            return None
        designed = perf_counter()
        runs = yield from simulate_rest(history, design, step.journal_name(self.replicate), self.journal, workers)
        _require_a_good_run(history, runs)
        return runs, {"design": designed - started, "simulate": perf_counter() - designed}

    @property
    def _count(self) -> int:
        assert self.arm.runs_per_wave
        return self.arm.runs_per_wave


def _shared_runs(sibling: Record) -> TimedRuns:
    """They cost each branch what they would have cost it alone."""
    return runs_of(sibling), {row["step"]: row["seconds"] for row in sibling["timings"].to_pylist()}


def _analysed(
    history: History, scoring: Scoring, runs: pd.DataFrame, seconds: dict[str, float], workers: Workers
) -> tuple[Wave, bytes]:
    wave = analyse_wave(history, runs, workers)
    wave = replace(wave, seconds=seconds | wave.seconds)
    return wave, pack(_scored(history.then(wave), scoring, workers))


def _in_one_task(analyse: Callable[[Workers], tuple[Wave, bytes]]) -> tuple[Wave, bytes]:
    return analyse(IN_PROCESS)


def _scored(history: History, scoring: Scoring, workers: Workers) -> Record:
    [scored] = workers.map(scoring, [history])
    return wave_record(history, scored.truth_kept, scored.perfect)


def _require_a_good_run(history: History, runs: pd.DataFrame) -> None:
    """Storing such a wave would use it up. As a failure it is tried again, which would not help a database."""
    if (runs["status"] == "failed").all() and not isinstance(history.problem.simulator, Database):
        raise HmstudyError(f"all {len(runs):,} runs of the wave failed. The first said: {runs['failure'][0]}")


def _score(name: str | None, noise: float, history: History) -> Score:
    return score(history, builtin(name, noise) if name else None)
