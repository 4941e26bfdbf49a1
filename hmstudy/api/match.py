"""One history match from Python, with the runs made here or elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.waves import FINDINGS, wave_rows
from hmstudy.api.results import load, write_report
from hmstudy.arguments import with_explanations
from hmstudy.errors import HmstudyError, InputError, warn
from hmstudy.matching.adding import read_addition, with_addition, with_wave_of_unfinished
from hmstudy.matching.analysis import TooFewRunsError, analyse_wave
from hmstudy.matching.budget import USUAL_WAVES, Budget, schedule_of
from hmstudy.matching.driver import by_each_model, check_sizes, default_size, design_wave, make_wave
from hmstudy.matching.history import REVISION, History
from hmstudy.matching.revising import changes_between, judged_again, revised, today
from hmstudy.nroy.region import NROY
from hmstudy.problem import Problem
from hmstudy.progress import counted
from hmstudy.signals import unwinding_on_sigterm
from hmstudy.simulators.earlier_runs import require_same_earlier
from hmstudy.simulators.ensemble import Source
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.running import check_models, fingerprint_of, still_to_run
from hmstudy.simulators.runs import gathered, were_simulated
from hmstudy.store.folder import Folder, Location
from hmstudy.store.layout import holds_results
from hmstudy.store.matches import Naming, save_match, stored_start, writing_match
from hmstudy.strategies import roles
from hmstudy.strategies.names import settings_of
from hmstudy.strategies.protocol import Design, Lengths, Settings
from hmstudy.workers import IN_PROCESS, Workers


class Keeper(Protocol):
    """Where a match keeps itself as it goes."""

    def add_runs(self, runs: pa.Table) -> None: ...
    def keep_fingerprint(self, fingerprint: Fingerprint) -> None: ...
    def store(self, history: History, more_waves: int = 0) -> None: ...


class _InMemory:
    def add_runs(self, runs: pa.Table) -> None: ...
    def keep_fingerprint(self, fingerprint: Fingerprint) -> None: ...
    def store(self, history: History, more_waves: int = 0) -> None: ...


@with_explanations
class HistoryMatch:
    """A match that grows a wave at a time: by `run`, or by `propose` and then `add`.

    With `folder`, every run is stored there as it finishes, and a match that the folder has already is carried on.
    `strategy` is the name of a built-in one, or an `hm.Strategy`. `settings` are those of a study file: `cutoff`,
    `nth`, `design`, `repeats`, `survivors`, `degree` and `lengths`.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int | None = None,
        strategy: Any = roles.DEFAULT,
        *,
        folder: Location | None = None,
        cutoff: float | None = Settings.cutoff,
        nth: int | None = Settings.nth,
        design: Design = Settings.design,
        repeats: int = Settings.repeats,
        survivors: int = Settings.survivors,
        degree: int = Settings.degree,
        lengths: Lengths = Settings.lengths,
    ) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"expected an hm.Problem, not {type(problem).__name__}")
        settings = settings_of(
            strategy,
            cutoff=cutoff,
            nth=nth,
            design=design,
            repeats=repeats,
            survivors=survivors,
            degree=degree,
            lengths=lengths,
        )
        self.history = History.start(problem, settings, seed)
        self.history.settings.rule(1).require_targets(problem.tests)
        self._folder, self._naming, self._unsaved = None if folder is None else Folder(folder), Naming(), False
        if self._folder:
            if holds_results(self._folder):
                self.history = stored_start(self._folder, self.history, any_seed=seed is None)
            with self._keeping():
                pass

    @classmethod
    def of(cls, history: History, folder: Folder | None = None, naming: Naming | None = None) -> "HistoryMatch":
        """Carry on from one match of a study, as in `HistoryMatch.of(results.history(...))`."""
        match = cls(history.problem)
        match.history, match._folder, match._naming = history, folder, naming or Naming()
        return match

    @classmethod
    def load(
        cls, folder: Location, simulator: Any = None, approximations: Mapping[str, Any] | None = None
    ) -> "HistoryMatch":
        """Read a match from a folder, which later waves leave as it is until `save`.

        Code is never stored, so to `run` more waves, give the `simulator` again, and each approximation's by its name.
        """
        history = load(folder).history()
        if simulator is not None:
            history = history.with_code_of(replace(history.problem, simulator=simulator))
        for name, code in (approximations or {}).items():
            known = history.problem.approximations
            if name not in known:
                raise InputError(f"{name!r} is not an approximation; the match has {list(known) or 'none'}")
            given = {**known, name: replace(known[name], simulator=code)}
            history = history.with_code_of(replace(history.problem, approximations=given))
        return cls.of(history)

    @property
    def problem(self) -> Problem:
        return self.history.problem

    @property
    def seed(self) -> int:
        """The seed that was given or, if none was, the one that was drawn."""
        return self.history.seed.entropy

    @property
    def nroy(self) -> NROY:
        """The inputs that are not ruled out yet."""
        return self.history.nroy

    @property
    def emulators(self) -> dict[str, Any]:
        """The newest emulator of each output. That of a field predicts an array at each point."""
        return self.history.emulators | self.history.field_emulators

    @property
    def runs(self) -> pd.DataFrame:
        """Every run, with every column that came with it. Those of an unfinished wave are included.

        With approximations, a column `approximation` names the one that made a run, and is blank for the simulator.
        """
        return self.history.every_run

    @property
    def waves(self) -> pd.DataFrame:
        """A row for each wave: its runs, the size of NROY space, its status and its notes."""
        return wave_rows(self.history)[FINDINGS + ["cheap_runs", "total_cost"] * bool(len(self.history.cheap_runs))]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row of checks for each wave and emulator."""
        tables = [wave.diagnostics.assign(wave=wave.number) for wave in self.history.every_wave]
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True)

    @property
    def status(self) -> str:
        """One of `not started`, `shrinking`, `converged`, `emulator-limited`, `searching` and `empty`."""
        return self.history.waves[-1].status if self.history.waves else "not started"

    @property
    def message(self) -> str:
        """Why NROY space is as it is."""
        return self.history.waves[-1].message if self.history.waves else "Nothing is ruled out yet."

    @contextmanager
    def _keeping(self) -> Iterator[Keeper]:
        """Hold the match's folder, if it has one, after bringing it and the match up to date with each other."""
        if self._folder is None:
            yield _InMemory()
            return
        with writing_match(self._folder, self.history, self._naming) as writer:
            if self._unsaved or (writer.found_nothing and len(self.runs)):  # The folder may have been moved or deleted.
                writer.require_nothing_lost(self.history)
                writer.store(self.history)
            self.history, self._unsaved = writer.history, False
            try:
                yield writer
            finally:
                self._unsaved = self.history is not writer.history

    def _become(self, history: History, keeper: Keeper, more_waves: int = 0) -> None:
        """Take on a new history, which is kept in memory even if it cannot be stored, and give its new notes."""
        told = {note for wave in self.history.every_wave for note in wave.notes}
        told |= {wave.notes[0] for wave in history.waves[:1] if history.revision}  # It says only what the user changed.
        self.history = history
        keeper.store(history, more_waves)
        warn(f"Wave {wave.number}: {note}" for wave in history.waves for note in wave.notes if note not in told)

    def propose(self, runs: int | None = None, *, workers: Workers = IN_PROCESS) -> pd.DataFrame:
        """Return the next wave's design: `run` and the inputs. It changes nothing, so asking again gives the same.

        If the wave has some of its runs already, only the others are returned. With approximations, `runs` is a budget,
        and a column `approximation` says which model each run is for.
        """
        size, begun = self._size(runs), self.history.unfinished
        check_sizes(self.history, [size])
        if (design := design_wave(self.history, size, workers)).empty:
            self._warn_of_the_end()
        parts = by_each_model(self.problem, design, begun[begun["status"] != "failed"])
        return (
            pd.concat(still_to_run(self.problem, *tables) for _, *tables in parts).sort_index().reset_index(drop=True)
        )

    def _size(self, asked: int | None) -> int:
        """Return the size of the next wave. Unless another is asked for, an unfinished wave keeps the one it had."""
        if asked is not None:
            return asked
        return (len(self.history.unfinished) and self.history.size) or default_size(self.problem)

    def _warn_of_the_end(self) -> None:
        cause = self.message if self.status == "empty" else "The database has no unused row in NROY space."
        warn([f"There is nothing left to run. {cause}"])

    def add(
        self, runs: Source, outputs: Any = None, *, approximation: str | None = None, workers: Workers = IN_PROCESS
    ) -> "HistoryMatch":
        """Make a wave of a DataFrame or a file of finished runs, and return the match.

        The `outputs` may come apart from the inputs: as a table, as arrays by name, as an xarray Dataset, or as files.
        Runs that were added before are not counted again, but any values that they lacked are filled in.
        `approximation` names the cheaper model that made the runs, as does a column of that name.
        """
        with self._keeping() as keeper:
            addition = read_addition(self.history, runs, outputs, approximation)
            if len(addition.fresh) or len(addition.completed):
                self._become(with_addition(self.history, addition, workers), keeper)
            if len(addition.fresh):
                self._judge_added(addition.notes, keeper, workers)
            elif self.history.unfinished["run"].isin(addition.revisits).any():  # An earlier `add` did not get this far.
                self._judge_added([], keeper, workers)
            else:
                warn(addition.notes)
        return self

    def _judge_added(self, notes: list[str], keeper: Keeper, workers: Workers) -> None:
        try:
            self._become(with_wave_of_unfinished(self.history, notes, workers), keeper)
        except TooFewRunsError as error:
            if not self.problem.approximations:
                raise
            warn([*notes, f"{error} The other model's runs may be added next."])

    def revise(
        self, problem: Problem, *, earlier: Mapping[str, Any] | None = None, workers: Workers = IN_PROCESS
    ) -> "HistoryMatch":
        """Change the problem, judge all the runs so far under it, and return the match. No run is made or lost.

        Observations, errors, targets, ranges, constraints and approximations may all change. A new target takes its
        values from the outputs that the runs came with. `earlier` gives the value that each new input had until now.
        The revision takes the next wave's number. Earlier waves stay as they were judged, and `undo` takes it back.
        """
        if not isinstance(problem, Problem):
            raise InputError(f"expected an hm.Problem, not {type(problem).__name__}")
        if not isinstance(earlier, Mapping | None):
            raise InputError(f"earlier must be a dict from the names of new inputs to values, not {earlier!r}")
        with self._keeping() as keeper:
            history, problem = self.history, replace(problem, spans={})
            given = {
                key: value
                for stage in history.stages
                if stage.revision
                for key, value in stage.revision.earlier.items()
            }
            require_same_earlier(earlier or {}, history.problem, given)
            if history.next_wave == 1 and (self.runs["status"] == "failed").all():
                self.history = History.start(problem, history.settings, self.seed, history.replicate)
            elif not any(changes_between(history.problem, problem, {})):
                self._become(history.with_code_of(problem), keeper)
            else:
                if not problem.inputs.keys() <= history.problem.inputs.keys():  # That needs an edited simulator.
                    history = replace(history, fingerprint=Fingerprint())
                history = revised(history, problem, earlier or {}, today())
                self._become(history.then(judged_again(history, workers)), keeper)
                return self
        self._unsaved = False
        with self._keeping():
            return self

    def run(
        self,
        waves: int | None = None,
        runs_per_wave: int | Sequence[int] | None = None,
        *,
        max_runs: int | None = None,
        max_hours: float | None = None,
        until_converged: bool = False,
        until_size: float | None = None,
        same_simulator: bool = False,
        workers: Workers = IN_PROCESS,
    ) -> "HistoryMatch":
        """Make so many more `waves` (by default, one) with the problem's simulator, and return the match.

        `runs_per_wave` is one size, or a list by the match's waves whose last stands for all later ones. The match
        stops early once it has cost `max_runs` or `max_hours` in all, has converged if `until_converged`, or has left
        at most the share `until_size` of the space. With any of those, `waves` may be left out.

        An unfinished wave carries on where it stopped. If the simulator has been edited since it made the earlier runs,
        that is refused, unless `same_simulator` says that its outputs are the same.
        """
        budget = Budget(max_runs=max_runs, max_hours=max_hours, until_converged=until_converged, until_size=until_size)
        waves, schedule = (
            budget.waves(waves, 1),
            [self._size(None)] if runs_per_wave is None else schedule_of(runs_per_wave),
        )
        check_models(self.problem)
        with unwinding_on_sigterm(), self._keeping() as keeper:
            sizes = (schedule + schedule[-1:] * (waves + (done := self.history.waves_of_runs)))[done : done + waves]
            check_sizes(self.history, budget.sure_sizes(sizes))
            self.history = self._made_by(same_simulator)
            planned = zip(range(waves, 0, -1), sizes, strict=True)
            for left, size in counted("waves", planned, len(budget.sure_sizes(sizes))):
                if budget.why_stop(self.history):
                    break
                self._become(replace(self.history, size=size), keeper, left)
                with self._recording(keeper, left) as record:
                    wave = make_wave(
                        self.history, size, record, workers, partial(analyse_wave, workers=workers), budget
                    )
                if not wave:
                    self._warn_of_the_end()
                    break
                self._become(self.history.then(wave), keeper, left - 1)
            keeper.store(self.history)
        return self

    def _made_by(self, vouched_for: bool) -> History:
        """Return the history with its simulator's fingerprint. Raises InputError if another made its runs."""
        parts, runs = fingerprint_of(self.problem), self.runs
        if not vouched_for and (were_simulated(runs) & (runs["status"] != "failed")).any():
            advice = "If its outputs are the same, say so with same_simulator=True; if not, start another match."
            self.history.fingerprint.require_same(parts, "the simulator", advice)
        return replace(self.history, fingerprint=self.history.fingerprint.before_runs(parts))

    @contextmanager
    def _recording(self, keeper: Keeper, waves_left: int) -> Iterator[Any]:
        """Give the driver's `record`. However the block ends, the match then has every run that it was given."""
        batches: list[pa.Table] = []

        def note_writes() -> None:
            self.history = replace(
                self.history, fingerprint=self.history.fingerprint.after_runs(fingerprint_of(self.problem))
            )

        def record(runs: pa.Table) -> None:
            batches.append(runs)
            keeper.add_runs(runs)
            if len(batches) == 1 and self._folder:  # A killed process could not note them later.
                note_writes()
                keeper.keep_fingerprint(self.history.fingerprint)

        try:
            yield record
        except BaseException:
            self.history = replace(self.history, unfinished=gathered([self.history.unfinished, *batches]))
            note_writes()
            with suppress(HmstudyError):
                keeper.store(self.history, waves_left)
            raise
        note_writes()

    def undo(self) -> pd.DataFrame:
        """Take back the last wave, or the unfinished one. Returns its runs, which `add` accepts again.

        If that wave is a revision, the match has the earlier problem again.
        """
        with self._keeping() as keeper:
            if (runs := self.runs).empty:
                raise InputError("there is no wave to take back")
            last = self.history.next_wave - self.history.unfinished.empty
            keeper.store(shorter := self.history.until(last - 1))
            self.history = shorter
        return runs[runs["wave"] == last].reset_index(drop=True)

    def save(self, folder: Location, *, overwrite: bool = False) -> None:
        """Write a results folder, or add to one what it lacks of this match.

        A folder that has other runs is refused, unless `overwrite`. Even then they stay until this match is stored.
        """
        if overwrite and self.runs.empty and holds_results(Folder(folder)):
            raise InputError(f"this match has no runs to take the place of those in {folder}")
        save_match(Folder(folder), self.history, overwrite)

    def report(self, path: str | PathLike[str] = "report.html") -> Path | str:
        """Write one HTML file that works offline, and return its path."""
        return write_report(self, path)

    def __repr__(self) -> str:
        history = self.history
        lines = [f"HistoryMatch: {history.settings.strategy.name}, seed {self.seed}, {self.status}"]
        for wave in history.every_wave:
            made = f"{len(wave.runs):,} runs" + f" and {len(wave.cheap_runs):,} cheap ones" * bool(len(wave.cheap_runs))
            lines.append(f"  wave {wave.number}: {'revised' if wave.kind == REVISION else made}, NROY {wave.volume}")
        if len(history.unfinished):
            lines.append(f"  wave {history.next_wave}: unfinished, with {len(history.unfinished):,} runs")
        return "\n".join([*lines, self.message])

    def _repr_html_(self) -> str:
        from hmstudy.report.page import match_html

        return match_html(self.history)


def history_match(
    problem: Problem,
    waves: int | None = None,
    runs_per_wave: int | Sequence[int] | None = None,
    seed: int | None = None,
    strategy: Any = roles.DEFAULT,
    *,
    folder: Location | None = None,
    max_runs: int | None = None,
    max_hours: float | None = None,
    until_converged: bool = False,
    until_size: float | None = None,
    same_simulator: bool = False,
    workers: Workers = IN_PROCESS,
    cutoff: float | None = Settings.cutoff,
    nth: int | None = Settings.nth,
    design: Design = Settings.design,
    repeats: int = Settings.repeats,
    survivors: int = Settings.survivors,
    degree: int = Settings.degree,
    lengths: Lengths = Settings.lengths,
) -> HistoryMatch:
    """Run a whole match in this process, until it has so many `waves` (by default, four), and return it.

    The sizes of the waves, and the limits that stop it early, are as for `HistoryMatch.run`.
    With `folder`, every run is stored there as it finishes, and the same call carries on after any interruption.
    Without one, an exception that ends the match has it, with all its runs, as `.match`.
    """
    limits: dict[str, Any] = {"max_runs": max_runs, "max_hours": max_hours}
    limits |= {"until_converged": until_converged, "until_size": until_size}
    waves = Budget(**limits).waves(waves, USUAL_WAVES)
    match = HistoryMatch(
        problem,
        seed,
        strategy,
        folder=folder,
        cutoff=cutoff,
        nth=nth,
        design=design,
        repeats=repeats,
        survivors=survivors,
        degree=degree,
        lengths=lengths,
    )
    try:
        left = waves - match.history.waves_of_runs
        if left > 0:
            return match.run(left, runs_per_wave, **limits, same_simulator=same_simulator, workers=workers)
        match._made_by(same_simulator)
        return match
    except BaseException as error:
        vars(error)["match"] = match
        if kept := len(match.runs):
            where = f"in {folder}, and " if folder else ""
            error.add_note(
                f"{kept:,} finished runs are kept {where}in this exception's `.match` (at a prompt, "
                "sys.last_value.match). Its run() carries on."
            )
        raise
