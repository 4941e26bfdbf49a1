"""One history match from Python, with the runs made here or elsewhere."""

import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from inspect import currentframe
from os import PathLike
from pathlib import Path
from time import perf_counter
from traceback import walk_stack
from typing import Any

import pandas as pd

from hmstudy.analysis.waves import FINDINGS, wave_rows
from hmstudy.emulators.emulator import Emulator
from hmstudy.errors import InputError
from hmstudy.matching.design import design_wave
from hmstudy.matching.history import History, match_seed
from hmstudy.matching.settings import Settings
from hmstudy.matching.wave import analyse_wave
from hmstudy.nroy.region import NROY
from hmstudy.problem import Problem, require_count
from hmstudy.simulators.added import new_runs
from hmstudy.simulators.database import Database
from hmstudy.simulators.ensemble import Source
from hmstudy.simulators.running import default_runs, simulate
from hmstudy.store import lock
from hmstudy.store.folder import Folder, Location
from hmstudy.store.journal import pack_runs, unpack_runs
from hmstudy.store.matches import save_history
from hmstudy.store.results import load
from hmstudy.workers import IN_PROCESS, Workers

UNFINISHED = "unfinished-wave.parquet"


class MatchWarning(UserWarning):
    """Something about a wave that its user should know, such as failed runs."""


class HistoryMatch:
    """A match that grows a wave at a time: by `run`, or by `propose` and then `add`.

    `settings` are those of a study file: `cutoff`, `nth`, `design`, `repeats`, `survivors`, `degree` and `lengths`.
    """

    def __init__(self, problem: Problem, seed: int | None = None, strategy: str = "adaptive", **settings: Any) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"expected an hm.Problem, not {type(problem).__name__}")
        allowed = [field.name for field in fields(Settings)]
        if unknown := [key for key in settings if key not in allowed]:
            raise InputError(f"unknown setting {unknown[0]!r}; allowed: {', '.join(allowed)}")
        self.history = History(problem, Settings(strategy=strategy, **settings), match_seed(seed, problem))
        # Of a wave that `run` has begun: its design, and the runs that have finished.
        self._design: pd.DataFrame | None = None
        self._finished: list[pd.DataFrame] = []

    @property
    def problem(self) -> Problem:
        return self.history.problem

    @property
    def seed(self) -> int:
        """The one that was drawn, if none was given."""
        return self.history.seed.entropy

    @property
    def nroy(self) -> NROY:
        return self.history.nroy

    @property
    def emulators(self) -> dict[str, Emulator]:
        return self.history.emulators

    @property
    def runs(self) -> pd.DataFrame:
        """Every run, those of a wave that was cut short included."""
        stored = [self.history.runs] if self.history.waves or not self._finished else []
        begun = [runs.assign(wave=self.history.next_wave) for runs in self._finished]
        return pd.concat(stored + begun, ignore_index=True)

    @property
    def waves(self) -> pd.DataFrame:
        return wave_rows(self.history)[FINDINGS]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each wave and emulator."""
        tables = [wave.diagnostics.assign(wave=wave.number) for wave in self.history.waves]
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True)

    @property
    def status(self) -> str:
        """`not started`, `shrinking`, `converged`, `emulator-limited` or `empty`."""
        return self.history.waves[-1].status if self.history.waves else "not started"

    @property
    def message(self) -> str:
        """Why NROY space is as it is."""
        return self.history.waves[-1].message if self.history.waves else "Nothing is ruled out yet."

    def propose(self, runs: int | None = None, *, workers: Workers = IN_PROCESS) -> pd.DataFrame:
        """The next wave's design: `run` and the inputs. It changes nothing, so asking again gives the same."""
        design = design_wave(self.history, default_runs(self.problem) if runs is None else runs, workers)
        if design.empty:
            used_up = isinstance(self.problem.simulator, Database) and self.status != "empty"
            cause = "The database has no unused row in NROY space." if used_up else self.message
            _warn([f"There is nothing left to run. {cause}"])
        return design

    def add(self, runs: Source, *, workers: Workers = IN_PROCESS) -> "HistoryMatch":
        """Make a wave of a DataFrame or a file of finished runs. Those that were added before are left out."""
        needed = list(self.problem.targets_at(self.history.next_wave))
        fresh, notes = new_runs(self.problem, runs, needed, self.runs)
        if len(fresh):
            self._analyse([*self._finished, fresh], workers, notes, {})
        else:
            _warn(notes)
        return self

    def run(self, waves: int = 1, runs_per_wave: int | None = None, *, workers: Workers = IN_PROCESS) -> "HistoryMatch":
        """So many more waves, with the problem's simulator. A wave that was cut short carries on where it stopped."""
        require_count("waves", waves)
        if runs_per_wave is not None:
            require_count("runs_per_wave", runs_per_wave)
        for _ in range(waves):
            started = perf_counter()
            if self._design is None or not self._finished:
                self._design = self.propose(runs_per_wave, workers=workers)
            if self._design.empty:
                break
            designed, known = perf_counter(), self.runs
            rest = self._design[~self._design["run"].isin(known["run"])]
            seed = self.history.seed.child("simulate", self.history.next_wave)
            for runs in simulate(self.problem, rest, seed, workers, proven=(known["status"] != "failed").any()):
                self._finished.append(runs)
            self._finished = [pd.concat(self._finished).sort_values("run")]
            seconds = {"design": designed - started, "simulate": perf_counter() - designed}
            self._analyse(self._finished, workers, [], seconds)
        return self

    def _analyse(self, runs: list[pd.DataFrame], workers: Workers, notes: list[str], seconds: dict[str, float]) -> None:
        wave = analyse_wave(self.history, pd.concat(runs, ignore_index=True), workers)
        wave = replace(wave, notes=(*notes, *wave.notes), seconds=seconds | wave.seconds)
        told = {note for earlier in self.history.waves for note in earlier.notes}
        self.history, self._design, self._finished = self.history.then(wave), None, []
        _warn(f"Wave {wave.number}: {note}" for note in wave.notes if note not in told)

    def undo(self) -> pd.DataFrame:
        """Take back the last wave, or the one that was cut short. Returns its runs, which `add` accepts again."""
        runs = self.runs
        if runs.empty:
            raise InputError("there is no wave to take back")
        last = int(runs["wave"].max())
        self.history, self._design, self._finished = self.history.until(last - 1), None, []
        return runs[runs["wave"] == last].reset_index(drop=True)

    def save(self, folder: Location, *, overwrite: bool = False) -> None:
        """Write a results folder, or add the newer waves to one. Other results there are kept unless `overwrite`."""
        place = Folder(folder)
        with lock.writing(place):
            save_history(place, self.history, overwrite=overwrite)
            if self._design is not None and self._finished:
                waiting = self._design[~self._design["run"].isin(self.runs["run"])]
                place.write(UNFINISHED, pack_runs(pd.concat([*self._finished, waiting], ignore_index=True)))
            else:
                place.delete(UNFINISHED)

    @classmethod
    def of(cls, history: History) -> "HistoryMatch":
        """To carry on from one match of a study: `HistoryMatch.of(results.history(...))`."""
        match = cls(history.problem)
        match.history = history
        return match

    @classmethod
    def load(cls, folder: Location, simulator: Any = None) -> "HistoryMatch":
        """Code is never stored, so give the `simulator` again to `run` more waves."""
        results = load(folder)
        history = results.history()
        if simulator is not None:
            history = replace(history, problem=replace(history.problem, simulator=simulator))
        match = cls.of(history)
        if results.folder.exists(UNFINISHED):
            with results.folder.reading(UNFINISHED) as file:
                begun = unpack_runs(file)
            if not begun["run"].isin(history.runs["run"]).any():
                match._design = begun[["run", *history.problem.inputs]]
                match._finished = [begun.dropna(subset="status").astype({"run_seed": int})]
        return match

    def report(self, path: str | PathLike[str] = "report.html") -> Path | str:
        """One HTML file that works offline."""
        from hmstudy.report.page import write_report

        return write_report(self, path)

    def __repr__(self) -> str:
        lines = [f"HistoryMatch: {self.history.settings.strategy}, seed {self.seed}, {self.status}"]
        lines += [f"  wave {wave.number}: {len(wave.runs):,} runs, NROY {wave.volume}" for wave in self.history.waves]
        if self._finished:
            lines.append(f"  wave {self.history.next_wave}: cut short after {sum(map(len, self._finished)):,} runs")
        return "\n".join([*lines, self.message])

    def _repr_html_(self) -> str:
        from hmstudy.report.page import match_html

        return match_html(self.history)


def history_match(
    problem: Problem,
    waves: int = 4,
    runs_per_wave: int | None = None,
    seed: int | None = None,
    strategy: str = "adaptive",
    *,
    workers: Workers = IN_PROCESS,
    **settings: Any,
) -> HistoryMatch:
    """Run a whole match in this process. If it is interrupted or fails, the exception's `.match` has all its runs."""
    match = HistoryMatch(problem, seed, strategy, **settings)
    try:
        return match.run(waves, runs_per_wave, workers=workers)
    except BaseException as error:
        vars(error)["match"] = match
        if kept := len(match.runs):
            error.add_note(
                f"{kept:,} finished runs are kept in this exception's `.match` (at a prompt, sys.last_value.match). "
                "Its run() carries on."
            )
        raise


def _warn(notes: Iterable[str]) -> None:
    """At the line of the user's own that asked."""
    depth = 1 + next(at for at, (frame, _) in enumerate(walk_stack(currentframe())) if frame.f_globals is not globals())
    for note in notes:
        warnings.warn(note, MatchWarning, stacklevel=depth)
