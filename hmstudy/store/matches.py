"""A results folder that holds one match, which is carried on by hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.truth import score
from hmstudy.errors import InputError
from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.history import History, Wave
from hmstudy.problem import Problem
from hmstudy.problem.cells import same_cells
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.runs import await_retry, no_runs, runs_as_arrow, were_simulated
from hmstudy.store.folder import Folder
from hmstudy.store.layout import holds_results
from hmstudy.store.manifest import Arm, Manifest, refusal
from hmstudy.store.problems import describe
from hmstudy.store.replacement import replace_by, replacements
from hmstudy.store.results import Results
from hmstudy.store.steps import steps_of
from hmstudy.store.tables import Reached, WaveId
from hmstudy.store.wave_tables import pack
from hmstudy.store.waves import tables_of, wave_from
from hmstudy.store.writer import Writer, locked, writing


@dataclass(frozen=True)
class Naming:
    """What a new folder calls its match. One that has runs keeps the names that it was given first."""

    study: str = "match"
    problem: str = "match"
    study_text: str = ""
    builtins: dict[str, str] = field(default_factory=dict)


def plan_of(history: History, naming: Naming, stored: Manifest | None, folder: Folder, waves: int) -> Manifest:
    """Return the plan of a folder that holds only this match, and is to have so many waves."""
    if stored and (len(stored.arms) > 1 or stored.replicates > 1):
        raise InputError(f"{folder} holds a study of several matches, not a single one. Choose another folder.")
    arm = (
        stored.arms[0]
        if stored
        else Arm(problem=naming.problem, branch=history.settings.strategy.name, waves=0, settings={})
    )
    return Manifest(
        name=stored.name if stored else naming.study,
        seed=history.seed.entropy,
        first_replicate=history.replicate,
        study_text=naming.study_text or (stored.study_text if stored else ""),
        problems={arm.problem: describe(history.problem)},
        builtins=stored.builtins if stored else naming.builtins,
        arms=(
            replace(
                arm, waves=waves, runs_per_wave=history.size or arm.runs_per_wave, settings=history.settings.plain()
            ),
        ),
    )


def stored_start(folder: Folder, start: History, any_seed: bool) -> History:
    """Return a match with no waves that has the random numbers of a folder's, if its seed is the same or `any_seed`."""
    with writing(folder) as writer:
        if writer.is_new or not (any_seed or writer.manifest.seed == start.seed.entropy):
            return start
        return History.start(start.problem, start.settings, writer.manifest.seed, writer.manifest.first_replicate)


def stored_match(results: Results, start: History, naming: Naming) -> History:
    """Read the match that a folder holds. Raises InputError if it is not the one that `start` begins."""
    stored = results.history()
    if not (stored.waves or (stored.unfinished["status"] != "failed").any()) and len(results.arms) == 1:
        return start
    if changes := results.manifest.conflicts(plan_of(start, naming, results.manifest, results.folder, 0)):
        raise refusal(results.folder, changes)
    return replace(stored, problem=start.problem, domain=start.domain)


@contextmanager
def writing_match(folder: Folder, history: History, naming: Naming) -> Iterator["MatchWriter"]:
    """Take over a folder that is new, or that holds a match with the problem, seed and settings of `history`."""
    with writing(folder) as writer:
        yield MatchWriter(writer, history, naming)


def save_match(folder: Folder, history: History, overwrite: bool) -> None:
    """Store what a folder lacks of a match. With `overwrite`, whatever it holds gives way once the match is stored."""
    with locked(folder):
        name = replacements(folder)[-1] if overwrite and holds_results(folder) else None
        with writing_match(folder.subfolder(name) if name else folder, history, Naming()) as writer:
            writer.require_nothing_lost(history)
            writer.store(history)
        if name:
            replace_by(folder, name)


class MatchWriter:
    """Keeps a folder equal to a match's history, which `self.history` is as last stored."""

    def __init__(self, writer: Writer, like: History, naming: Naming) -> None:
        self._writer, self._record, self._naming = writer, writer.record, naming
        self.found_nothing = writer.is_new
        self._plan(like, writer.manifest.arms[0].waves if writer.record.has_worked() else 0)
        writer.keep_database(self._arm.problem, like.problem)
        self._in_tables = writer.tables.reached().get((1, 0), Reached())
        self.history = self._stored_history(like)
        if len(self.history.waves) > self._in_tables.waves:
            self._put_waves(self.history)
        writer.tables.compact()

    def _plan(self, history: History, waves: int) -> None:
        stored = self._writer.manifest if self._record.has_worked() else None
        self._writer.adopt(plan_of(history, self._naming, stored, self._writer.folder, waves))
        self._arm = self._writer.manifest.arms[0]

    def _ensemble(self, wave: int) -> str:
        return steps_of(self._arm, wave)[-1].ensemble(1)

    def _stored_history(self, like: History) -> History:
        """Read the waves from the tables. Those that are lost, or whose emulators were code, are fitted again."""
        stored = self._writer.tables.whole(WaveId(1, 0, wave) for wave in range(1, self._in_tables.waves + 1))
        history = like.until(0)
        while (name := self._ensemble(number := history.next_wave)) in self._record.complete:
            wave = wave_from(number, stored[1, 0, number], like.problem) if number <= len(stored) else None  # type: ignore[index]
            if wave and _shared_waves((*history.waves, wave), like.waves) == number:
                wave = like.waves[number - 1]
            elif not wave or any(emulator.state() is None for emulator in wave.emulators.values()):
                ensemble = self._record.ensemble(name)
                assert ensemble
                wave = analyse_wave(history, ensemble)
            history = history.then(wave)
        return replace(
            history,
            unfinished=self._record.runs(name),
            size=self._arm.runs_per_wave,
            fingerprint=self._record.fingerprints[self._arm.problem],
        )

    def require_nothing_lost(self, history: History) -> None:
        """Raise InputError unless `history` has every stored wave, and every value of every stored run."""
        stored, folder = self.history, self._writer.folder
        if len(stored.waves) > len(history.waves):
            raise refusal(folder, [f"it has {len(stored.waves)} waves, and this match has {len(history.waves)}"])
        for number in range(1, stored.next_wave + 1):
            old, new = _runs_of(stored, number), _runs_of(history, number)
            if not _covers(new, old, history.problem) or (number < stored.next_wave and len(new) > len(old)):
                raise refusal(folder, [f"wave {number} has other runs"])

    def add_runs(self, runs: pa.Table) -> None:
        """Record runs that the simulator has just made for the next wave."""
        self._record.add_runs(self._ensemble_under_way, self._arm.problem, runs)

    def keep_fingerprint(self, fingerprint: Fingerprint) -> None:
        if fingerprint.parts:
            self._record.set_fingerprint(self._arm.problem, fingerprint)

    def store(self, history: History, more_waves: int = 0) -> None:
        """Make the folder hold `history`, and plan for more waves. Runs that it no longer has are withdrawn."""
        kept = _shared_waves(self.history.waves, history.waves)
        # The tables give way first and are filled last, so that they never hold what the record does not.
        if kept < len(self.history.waves) or history.next_wave > kept + 1:
            for wave in range(self._in_tables.waves + bool(self._in_tables.stop), kept, -1):
                self._writer.tables.undo(WaveId(1, 0, wave))
            self._record.note("forget stops") if self._record.stops else None
            self._in_tables = Reached(kept)
        self._plan(history, len(history.waves) + max(more_waves, not history.unfinished.empty))
        self.keep_fingerprint(history.fingerprint)
        for number in range(self.history.next_wave, history.next_wave - 1, -1):
            if (name := self._ensemble(number)) in self._record.batches and _runs_of(history, number).empty:
                self._record.note("withdraw", ensemble=name)
        for number in range(kept + 1, history.next_wave + 1):
            self._keep_runs(history, number)
        self._put_waves(history)
        self._writer.tables.compact()
        self.history, self._ensemble_under_way = history, self._ensemble(history.next_wave)

    def _keep_runs(self, history: History, number: int) -> None:
        """Record those runs of a wave that the record lacks, or has with more blanks."""
        name, runs = self._ensemble(number), _runs_of(history, number)
        held, wanted = self._record.runs(name).set_index("run").reindex(runs["run"]), runs.set_index("run")
        gains = (wanted.notna() & held.reindex(columns=wanted.columns).isna()).any(axis=1).to_numpy()
        gains = gains | (wanted["status"] != held["status"]).to_numpy()  # An array with holes has been made whole.
        fuller = runs[gains | (await_retry(held) & ~await_retry(runs))]
        for simulated in (True, False):
            if len(some := fuller[were_simulated(fuller) == simulated]):
                self._record.add_runs(name, self._arm.problem, runs_as_arrow(some), simulated)
        if number < history.next_wave and name not in self._record.complete:
            ensemble = history.waves[number - 1].ensemble
            self._record.note("complete", ensemble=name, notes=ensemble.notes, seconds=ensemble.seconds)

    def _put_waves(self, history: History) -> None:
        for number in range(self._in_tables.waves + 1, history.next_wave):
            scored = score(so_far := history.until(number), None)
            packed = pack(tables_of(so_far, scored.truth_kept, scored.perfect))
            self._writer.put_wave(WaveId(1, 0, number), self._ensemble(number), packed)
            self._in_tables = Reached(number)


def _runs_of(history: History, number: int) -> pd.DataFrame:
    if number < history.next_wave:
        return history.waves[number - 1].ensemble.runs
    return history.unfinished if number == history.next_wave else no_runs()


def _shared_waves(first: tuple[Wave, ...], second: tuple[Wave, ...]) -> int:
    """Count the leading waves that have the same runs in both."""
    same = [one is other or one.runs.equals(other.runs) for one, other in zip(first, second, strict=False)]
    return [*same, False].index(False)


def _covers(new: pd.DataFrame, old: pd.DataFrame, problem: Problem) -> bool:
    """Return whether `new` has every run of `old` that worked, with all of its values."""
    if (old := old[old["status"] != "failed"].set_index("run")).empty:
        return True
    new, named = new.set_index("run").reindex(index=old.index, columns=old.columns), [*problem.inputs, *problem.outputs]
    kept = all((old[name].isna() | same_cells(old[name], new[name])).all() for name in named)
    return kept and bool((old.isna() | new.notna()).all(axis=None))
