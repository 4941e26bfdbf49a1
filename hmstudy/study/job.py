"""What one branch of one replicate has left to do. A job stores nothing: it tells the driver what it finishes."""

import traceback
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import pandas as pd

from hmstudy.analysis.truth import Score, score
from hmstudy.errors import HmstudyError
from hmstudy.matching.history import History, match_seed
from hmstudy.matching.settings import Settings
from hmstudy.matching.wave import analyse_wave, design_wave
from hmstudy.problem import Problem
from hmstudy.simulators.builtin import builtin
from hmstudy.simulators.database import Database
from hmstudy.store.manifest import Arm
from hmstudy.store.records import Record, pack, unpack
from hmstudy.store.waves import runs_of, wave_from, wave_record
from hmstudy.study.events import Event, Ran, Stopped, Stored, simulate_rest
from hmstudy.study.plan import Step
from hmstudy.study.redraw import Redrawing
from hmstudy.workers import Workers

Advance = Generator[Ran, None, tuple[History, Record] | None]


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

    def run(self, workers: Workers) -> Iterator[Event]:
        try:
            yield from self._waves(workers)
        except HmstudyError as error:
            yield Stopped(str(error), failed=True)
        except Exception as error:
            yield Stopped(f"{type(error).__name__}: {error}\n{traceback.format_exc()}", failed=True)

    def _waves(self, workers: Workers) -> Iterator[Event]:
        waves = tuple(wave_from(number, unpack(packed)) for number, packed in enumerate(self.done, 1))
        seed = match_seed(self.seed, self.problem, self.replicate)
        history = History(self.problem, Settings(**self.arm.settings), seed, waves)
        sibling = unpack(self.sibling) if self.sibling else None
        for step in self.steps[len(waves) :]:
            if step.redraws and sibling:
                advanced = yield from self._redrawn_wave(history, step, sibling, workers)
            else:
                advanced = yield from self._wave(history, step, sibling, workers)
            if advanced is None:
                yield Stopped("no input is left to try: NROY space is empty, or all its runs are used", failed=False)
                return
            history, record = advanced
            yield Stored(pack(record))
            sibling = None

    def _wave(self, history: History, step: Step, sibling: Record | None, workers: Workers) -> Advance:
        if sibling:
            # A shared wave costs each branch what it would have cost alone.
            runs = runs_of(sibling)
            seconds = {row["step"]: row["seconds"] for row in sibling["timings"].to_pylist()}
        else:
            started = perf_counter()
            design = design_wave(history, self._count, workers)
            if design.empty:
                return None
            designed = perf_counter()
            runs = yield from simulate_rest(history, design, step.journal_name(self.replicate), self.journal, workers)
            seconds = {"design": designed - started, "simulate": perf_counter() - designed}
        _require_a_good_run(history, runs)
        wave = analyse_wave(history, runs, workers)
        return self._scored(history.then(replace(wave, seconds=seconds | wave.seconds)), workers)

    def _redrawn_wave(self, history: History, step: Step, original: Record, workers: Workers) -> Advance:
        assert self.arm.repairs
        redrawing = Redrawing(history, wave_from(history.next_wave, original), self.arm.repairs, self._score, workers)
        wave, draws = yield from redrawing.run(self._count, step.journal_names(self.replicate), self.journal)
        history, record = self._scored(history.then(wave), workers)
        return history, record | {"redraws": draws}

    @property
    def _count(self) -> int:
        assert self.arm.runs_per_wave
        return self.arm.runs_per_wave

    @property
    def _score(self) -> partial[Score]:
        return partial(_score, self.builtin, self.arm.noise)

    def _scored(self, history: History, workers: Workers) -> tuple[History, Record]:
        (scored,) = workers.map(self._score, [history])
        return history, wave_record(history, scored.truth_kept, scored.perfect)


def _require_a_good_run(history: History, runs: pd.DataFrame) -> None:
    """Storing such a wave would use it up. As a failure it is tried again, which would not help a database."""
    if (runs["status"] == "failed").all() and not isinstance(history.problem.simulator, Database):
        raise HmstudyError(f"all {len(runs):,} runs of the wave failed. The first said: {runs['failure'][0]}")


def _score(name: str | None, noise: float, history: History) -> Score:
    return score(history, builtin(name, noise) if name else None)
