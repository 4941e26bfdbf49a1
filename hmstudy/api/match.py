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
from hmstudy.simulators.fingerprint import NO_ORIGIN, Fingerprint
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
    """The place where a match stores its runs and waves as it goes, which is a results folder or nowhere."""

    def add_runs(self, runs: pa.Table) -> None: ...
    def keep_fingerprint(self, fingerprint: Fingerprint) -> None: ...
    def store(self, history: History, more_waves: int = 0) -> None: ...


class _InMemory:
    def add_runs(self, runs: pa.Table) -> None: ...
    def keep_fingerprint(self, fingerprint: Fingerprint) -> None: ...
    def store(self, history: History, more_waves: int = 0) -> None: ...


@with_explanations
class HistoryMatch:
    """A history match that grows a wave at a time, by `run`, or by `propose` and then `add`.

    Each wave makes runs, fits emulators to them, and rules out the inputs that cannot match the targets. What is left
    is NROY ("not ruled out yet") space. To run a whole match in one call, use `hm.history_match`.

    Args:
        problem: The `hm.Problem` to match.
        seed: The seed from which every random number follows. By default it is that of the match in `folder`, or else a
            new one.
        strategy: `"adaptive"` (the default), an `hm.Strategy`, or one of the paper's. Those are `"regression"`, and
            `"gp1"`, `"gp2"` and so on, which use Gaussian processes from the wave of that number.
        folder: A path or URI at which every run is stored as it finishes. A match that is there already is carried on.
            By default, the match is kept in memory alone.
        cutoff: The implausibility at which an input is ruled out. The default is 3. Unless `nth` is given, it is raised
            where so many targets would together lose the true input more than 1% of the time.
        nth: Judge an input by the n-th largest of its implausibilities over the targets. The default is the largest.
        design: Where the runs go. `"default"` leaves that to the strategy. `"random"`, `"lhs"`, `"maximin"` and
            `"sobol"` choose the first wave's design, with uniform draws from NROY space after it. `"maximin_nroy"`
            spreads the points out at every wave.
        repeats: The number of runs at each design point, for a stochastic simulator. The default is 1.
        survivors: The number of points of NROY space from which its size is estimated, 1,000 by default.
        degree: The highest degree of the terms in the paper's emulators, 2 by default.
        lengths: How the paper's Gaussian process gets its correlation lengths. `"search"` (the default) is the paper's
            own search, and `"likelihood"` is restricted maximum likelihood.

    Attributes:
        history: The match's waves so far, as an object that never changes. Each step replaces it.

    Raises:
        InputError: If a setting cannot be used, or `folder` holds a match with another problem, seed or settings.

    Example:
        >>> import hmstudy as hm
        >>> problem = hm.Problem({"a": hm.Input(0, 1), "b": hm.Input(0, 1)}, {"y": hm.Target(1, sd=0.05)})
        >>> match = hm.HistoryMatch(problem, seed=1)
        >>> design = match.propose(12)
        >>> runs = design.assign(y=3 * design["a"] + design["b"])  # Make the runs wherever you like.
        >>> match.add(runs).nroy.volume().value < 0.5
        True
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
        """Carry on from one match of a study, as in `HistoryMatch.of(results.history("f1", "gp1"))`.

        Args:
            history: The match, from `Results.history`.
            folder: For the command line, an open results folder in which to store later waves. By default they are kept
                in memory alone.
            naming: For the command line, the names under which the match is stored in that folder.

        Returns:
            A match with the waves of `history`.
        """
        match = cls(history.problem)
        match.history, match._folder, match._naming = history, folder, naming or Naming()
        return match

    @classmethod
    def load(
        cls, folder: Location, simulator: Any = None, approximations: Mapping[str, Any] | None = None
    ) -> "HistoryMatch":
        """Read a match from a results folder. Later waves leave the folder as it is until `save`.

        Args:
            folder: The path or URI of the results folder.
            simulator: The simulator. Code is never stored, so give it again if you will `run` more waves.
            approximations: The simulator of each approximation, by name, for the same purpose.

        Returns:
            The stored match.

        Example:
            >>> import hmstudy as hm
            >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
            >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
            >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
            >>> match.save("saved")
            >>> copy = hm.HistoryMatch.load("saved", simulator=problem.simulator)
            >>> len(copy.run(runs_per_wave=10).runs)
            22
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
        """The `hm.Problem` that is being matched, as it was last revised."""
        return self.history.problem

    @property
    def seed(self) -> int:
        """The seed that was given or, if none was, the one that was drawn."""
        return self.history.seed.entropy

    @property
    def nroy(self) -> NROY:
        """The inputs that are not ruled out yet, as an `hm.NROY`."""
        return self.history.nroy

    @property
    def emulators(self) -> dict[str, Any]:
        """The newest emulator of each output, by name. That of a field predicts an array at each point."""
        return self.history.emulators | self.history.field_emulators

    @property
    def runs(self) -> pd.DataFrame:
        """A DataFrame with a row for every run, including those of an unfinished wave.

        Its columns are `run`, the inputs, the outputs, `wave`, `status` (`"ok"`, `"partial"` or `"failed"`), `failure`
        (the cause), `held_back` (from training), and every other column that came with the runs. Runs that were made
        here have their seed in `run_seed`. A field's column has an array in each row. With approximations,
        `approximation` names the one that made a run, and is blank for the simulator.
        """
        return self.history.every_run

    @property
    def waves(self) -> pd.DataFrame:
        """A DataFrame with a row for each wave.

        Its columns are `wave`; the counts `runs` and `failed`; `nroy`, the share of the input space that is left, with
        its 95% interval from `nroy_low` to `nroy_high`; and the texts `rule`, `status`, `message` and `notes`. Once
        approximations have runs, it also has `cheap_runs` and `total_cost`.
        """
        return wave_rows(self.history)[FINDINGS + ["cheap_runs", "total_cost"] * bool(len(self.history.cheap_runs))]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A DataFrame with a row of checks for each `wave` and emulated `output`.

        The emulator's form is in `kind`, `training_runs`, `terms`, `active_inputs`, `scale`, `noise_sd` and `widening`.
        `loo_rmse` and `loo_coverage` (of 95% intervals) come from leaving each run out in turn. `test_runs`,
        `test_rmse`, `test_coverage`, `mahalanobis` and `mahalanobis_p` come from runs that the emulator had not seen.
        `valid` says whether it passed.
        """
        tables = [wave.diagnostics.assign(wave=wave.number) for wave in self.history.every_wave]
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True)

    @property
    def status(self) -> str:
        """The state of the match after its last wave, as a short text.

        It is `"not started"` before any wave. `"converged"` means that exact emulators would keep 80% or more of what
        is left. `"emulator-limited"` means that they would keep less, yet the wave removed little. If no point passes,
        it is `"empty"` where the runs support that, and `"searching"` where they do not yet. Otherwise it is
        `"shrinking"`.
        """
        return self.history.waves[-1].status if self.history.waves else "not started"

    @property
    def message(self) -> str:
        """A few sentences that explain the `status`."""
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
        """Return the next wave's design, for runs that you make elsewhere and then `add`.

        This changes nothing, so asking again gives the same design. If the wave has some of its runs already, only the
        others are returned.

        Args:
            runs: The number of design points or, with approximations, a budget in runs of the simulator. The default is
                the size of an unfinished wave, or else that of `runs_per_wave` in `hm.history_match`.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            A DataFrame with a row for each run, and columns for `run` and the inputs. With approximations, a column
            `approximation` says which model each run is for. If nothing is left to run, it has no rows, and there is a
            warning.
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
        """Make a wave of runs that were made elsewhere, whether or not they were proposed.

        Runs that were added before are not counted again, but any values that they lacked are filled in.

        Args:
            runs: A DataFrame, or the path of a table, with a row for each run. It needs a column for each input that
                varies and, unless `outputs` is given, for each target in use. Other columns are kept.
            outputs: The outputs, if they come apart from the inputs. They may be a table, a dict of arrays by name, an
                xarray Dataset, or files. They are joined by `run` or by another label that both have, or else by
                position.
            approximation: The name of the approximation that made the runs. A column `approximation` serves too. By
                default, the runs are the simulator's.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            This match.

        Raises:
            InputError: If the runs cannot be read, or do not suit the problem.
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
        """Change the problem, and judge all the runs so far under the new one. No run is made or lost.

        The revision takes the next wave's number. Earlier waves stay as they were judged, and `undo` takes the revision
        back.

        Args:
            problem: The new `hm.Problem`. Observations, errors, targets, ranges, constraints and approximations may all
                change. A new target takes its values from the column of that name that the runs came with.
            earlier: The value that each new input had in the runs so far, by name. It is needed unless the runs have a
                column for that input.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            This match.

        Raises:
            InputError: If the runs cannot serve the new problem. Nothing is changed then.

        Example:
            >>> import hmstudy as hm
            >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
            >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
            >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
            >>> before = match.nroy.volume().value
            >>> looser = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05, discrepancy_sd=0.2)}, problem.simulator)
            >>> match.revise(looser).nroy.volume().value > before
            True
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
        """Make more waves with the problem's simulator. An unfinished wave carries on where it stopped.

        The match stops early at the first limit that it reaches, or if NROY space has no point left to run. Limits
        count the earlier waves too.

        Args:
            waves: The most waves to add. The default is 1, but 100 with `max_runs` or `max_hours`, and otherwise 10
                with `until_converged` or `until_size`.
            runs_per_wave: The number of design points in a wave, with the default that `propose` has. A list counts
                from the match's first wave, and its last entry stands for all later waves.
            max_runs: Stop once the whole match has cost so many runs of the simulator, added and failed ones included.
                The last wave is cut to fit.
            max_hours: Stop once the match's waves have taken so many hours in all.
            until_converged: Stop once the status is `"converged"`.
            until_size: Stop once NROY space is at most this share of the input space and is not empty, or the match has
                converged.
            same_simulator: Carry on although the simulator has been edited since it made the earlier runs. Set this
                only if its outputs are the same.
            workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default,
                all is done in this process.

        Returns:
            This match.

        Raises:
            InputError: If the problem has no simulator, or the simulator has been edited and `same_simulator` is false.

        Example:
            >>> import hmstudy as hm
            >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
            >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
            >>> match = hm.HistoryMatch(problem, seed=1).run(waves=2, runs_per_wave=[12, 8])
            >>> match.waves["runs"].tolist()
            [12, 8]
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
        return replace(self.history, fingerprint=self.history.fingerprint.before_runs(parts, vouched_for))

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
        """Take back the last wave, or the unfinished one. If that is a revision, the earlier problem returns.

        Returns:
            A DataFrame of that wave's runs, which `add` accepts again.

        Raises:
            InputError: If the match has no runs.
        """
        with self._keeping() as keeper:
            if (runs := self.runs).empty:
                raise InputError("there is no wave to take back")
            last = self.history.next_wave - self.history.unfinished.empty
            # Batch jobs of that wave must not be picked up if its runs are asked for again.
            disowned = replace(self.history.fingerprint, origin=NO_ORIGIN)
            keeper.store(shorter := replace(self.history.until(last - 1), fingerprint=disowned))
            self.history = shorter
        return runs[runs["wave"] == last].reset_index(drop=True)

    def save(self, folder: Location, *, overwrite: bool = False) -> None:
        """Write a results folder, or add to one what it lacks of this match.

        Args:
            folder: The path or URI of the folder, which `hm.load` and `HistoryMatch.load` can then read.
            overwrite: Replace any other runs that the folder has. They stay until this match is stored. By default,
                such a folder is refused.
        """
        if overwrite and self.runs.empty and holds_results(Folder(folder)):
            raise InputError(f"this match has no runs to take the place of those in {folder}")
        save_match(Folder(folder), self.history, overwrite)

    def report(self, path: str | PathLike[str] = "report.html") -> Path | str:
        """Write the match's report, as one HTML file that works offline.

        Args:
            path: The file to write, `report.html` by default. Given an existing folder, it writes `report.html` there.

        Returns:
            The path of the file.
        """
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
    """Run a whole history match in this process.

    Each wave runs the simulator at inputs that are not ruled out yet (NROY), fits emulators to the runs, and rules out
    the inputs that cannot match the targets. The match stops after its `waves`, at the first limit that it reaches, or
    when no point is left to run. For parallel runs, replicates and sweeps, use `hm.run_study`.

    If an exception ends the match, Ctrl-C included, it carries the match with all its finished runs as `.match`.

    Args:
        problem: The `hm.Problem` to match. It needs a simulator.
        waves: The most waves in all, counting those that `folder` has. The default is 4, but 100 with `max_runs` or
            `max_hours`, and otherwise 10 with `until_converged` or `until_size`.
        runs_per_wave: The number of design points in a wave, or a list by wave whose last entry stands for all later
            waves. The default is 20 for each input that varies, and at least 30; past 20 inputs it is 400 or 10 an
            input, whichever is more. With approximations it is a budget, counted in runs of the simulator.
        seed: The seed from which every random number follows. By default it is that of the match in `folder`, or else a
            new one, which `HistoryMatch.seed` gives.
        strategy: `"adaptive"` (the default), an `hm.Strategy`, or one of the paper's. Those are `"regression"`, and
            `"gp1"`, `"gp2"` and so on, which use Gaussian processes from the wave of that number.
        folder: A path or URI at which every run is stored as it finishes, so that the same call carries on after any
            interruption. By default, the match is kept in memory alone.
        max_runs: Stop once the whole match has cost so many runs of the simulator, added and failed ones included. The
            last wave is cut to fit.
        max_hours: Stop once the match's waves have taken so many hours in all.
        until_converged: Stop once the status is `"converged"`.
        until_size: Stop once NROY space is at most this share of the input space and is not empty, or the match has
            converged.
        same_simulator: Carry on although the simulator has been edited since it made the earlier runs. Set this only if
            its outputs are the same.
        workers: What shares out the work, as an object with the methods of `hmstudy.workers.Workers`. By default, all
            is done in this process.
        cutoff: The implausibility at which an input is ruled out. The default is 3. Unless `nth` is given, it is raised
            where so many targets would together lose the true input more than 1% of the time.
        nth: Judge an input by the n-th largest of its implausibilities over the targets. The default is the largest.
        design: Where the runs go. `"default"` leaves that to the strategy. `"random"`, `"lhs"`, `"maximin"` and
            `"sobol"` choose the first wave's design, with uniform draws from NROY space after it. `"maximin_nroy"`
            spreads the points out at every wave.
        repeats: The number of runs at each design point, for a stochastic simulator. The default is 1.
        survivors: The number of points of NROY space from which its size is estimated, 1,000 by default.
        degree: The highest degree of the terms in the paper's emulators, 2 by default.
        lengths: How the paper's Gaussian process gets its correlation lengths. `"search"` (the default) is the paper's
            own search, and `"likelihood"` is restricted maximum likelihood.

    Returns:
        The `hm.HistoryMatch`, with its `runs`, `waves`, `emulators` and `nroy`.

    Raises:
        InputError: If an argument cannot be used, or `folder` holds a match with another problem, seed or settings.

    Example:
        >>> import hmstudy as hm
        >>> def simulate(runs):
        ...     return {"y": 3 * runs["a"] + runs["b"]}
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, simulate)
        >>> match = hm.history_match(problem, waves=2, runs_per_wave=12, seed=1)
        >>> len(match.runs)
        24
        >>> round(match.nroy.volume().value, 1)  # The share of the input space that is left.
        0.1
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
