"""A results folder that holds one match, which is carried on by hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

import pandas as pd
import pyarrow as pa

from hmstudy.analysis.truth import Truth, score
from hmstudy.errors import InputError
from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.history import REVISION, Ensemble, History, Wave
from hmstudy.matching.revising import judged_again
from hmstudy.problem import Problem
from hmstudy.problem.cells import same_cells
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.runs import await_retry, no_runs, runs_as_arrow, were_simulated
from hmstudy.store.course import Course, revisions_of
from hmstudy.store.folder import Folder
from hmstudy.store.layout import holds_results
from hmstudy.store.manifest import Arm, Manifest, binding, refusal
from hmstudy.store.problems import describe
from hmstudy.store.replacement import replace_by, replacements
from hmstudy.store.results import Results
from hmstudy.store.steps import ensemble_of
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
    strategy = history.settings.strategy
    approximated = strategy.uses_approximations and bool(history.stages[0].problem.approximations)
    arm = (
        stored.arms[0]
        if stored
        else Arm(problem=naming.problem, branch=strategy.name, waves=0, settings={}, approximated=approximated)
    )
    return Manifest(
        name=stored.name if stored else naming.study,
        seed=history.seed.entropy,
        first_replicate=history.replicate,
        study_text=naming.study_text or (stored.study_text if stored else ""),
        problems={arm.problem: describe(history.problem)},
        revisions={arm.problem: revisions_of(history)} if history.revision else {},
        scores=stored.scores if stored else {},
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
    results.manifest.require_no_conflict(plan_of(start, naming, results.manifest, results.folder, 0), results.folder)
    return stored.with_code_of(start.problem)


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
        worked = writer.record.has_worked()
        # A match may have been revised since the folder last saw it.
        like = like.stages[: 1 + len(writer.manifest.revised(1, 0).waves) if worked else 1][-1]
        self._plan(like, writer.manifest.arms[0].waves if worked else 0)
        writer.keep_database(self._arm.problem, like.problem)
        self._in_tables = writer.tables.reached().get((1, 0), Reached())
        self.history = self._stored_history(like)
        if self.history.next_wave > self._in_tables.waves + 1:
            self._put_waves(self.history)
        writer.tables.compact()

    def _plan(self, history: History, waves: int) -> None:
        stored = self._writer.manifest if self._record.has_worked() else None
        self._writer.adopt(plan_of(history, self._naming, stored, self._writer.folder, waves))
        self._arm = self._writer.manifest.arms[0]

    def _ensemble(self, wave: int) -> str:
        return ensemble_of(self._writer.manifest, WaveId(1, 0, wave))

    def _stored_history(self, like: History) -> History:
        """Read the waves from the tables. Those that are lost, or whose emulators were code, are fitted again."""
        stored = self._writer.tables.whole(WaveId(1, 0, wave) for wave in range(1, self._in_tables.waves + 1))
        course, known = Course.of(self._writer.manifest, 1, 0, like.problem, like.settings), like.every_wave
        history, same = course.start, True
        while (
            name := self._ensemble(number := history.next_wave)
        ) in self._record.complete or number in course.revisions:
            wave = wave_from(number, stored[1, 0, number], like.problem) if number <= len(stored) else None  # type: ignore[index]
            if same := bool(same and wave and number <= len(known) and _same_wave(wave, known[number - 1])):
                history = like.until(number) if number < like.first_wave else course.after(history, known[number - 1])
            elif wave and all(emulator.state() is not None for emulator in wave.emulators.values()):
                history = course.after(history, wave)
            elif number in course.revisions:
                history = course.ready(replace(history, unfinished=self._record.runs(name)))
                history = history.then(judged_again(history))
                self._note_complete(name, history.waves[-1].ensemble)
            else:
                ensemble = self._record.ensemble(name)
                assert ensemble
                history = history.then(analyse_wave(history, ensemble))
        return replace(
            history,
            unfinished=self._record.runs(name),
            size=self._arm.runs_per_wave,
            fingerprint=self._record.fingerprints[self._arm.problem],
        )

    def require_nothing_lost(self, history: History) -> None:
        """Raise InputError unless `history` has every stored wave, and every value of every stored run."""
        stored, folder = self.history, self._writer.folder
        if stored.next_wave > history.next_wave:
            raise refusal(folder, [f"it has {stored.next_wave - 1} waves, and this match has {history.next_wave - 1}"])
        for number in range(1, stored.next_wave + 1):
            old, new = _runs_of(stored, number), _runs_of(history, number)
            if not _covers(new, old, stored.until(number).problem) or (
                number < stored.next_wave and len(new) > len(old)
            ):
                raise refusal(folder, [f"wave {number} has other runs"])

    def add_runs(self, runs: pa.Table) -> None:
        """Record runs that the simulator has just made for the next wave."""
        self._record.add_runs(self._ensemble_under_way, self._arm.problem, runs)

    def keep_fingerprint(self, fingerprint: Fingerprint) -> None:
        if fingerprint.parts:
            self._record.set_fingerprint(self._arm.problem, fingerprint)

    def store(self, history: History, more_waves: int = 0) -> None:
        """Make the folder hold `history`, and plan for more waves. Runs that it no longer has are withdrawn."""
        kept = [*map(_same_wave, self.history.every_wave, history.every_wave), False].index(False)
        # The tables give way first and are filled last, so that they never hold what the record does not.
        if self.history.next_wave > kept + 1 or history.next_wave > kept + 1:
            for wave in range(self._in_tables.waves + bool(self._in_tables.stop), kept, -1):
                self._writer.tables.undo(WaveId(1, 0, wave))
            self._writer.forget_stops()
            self._in_tables = Reached(kept)
        for number in range(self.history.next_wave, history.next_wave - 1, -1):
            name = self._ensemble(number)
            if (name in self._record.batches or name in self._record.complete) and _runs_of(history, number).empty:
                self._record.note("withdraw", ensemble=name)
        for stage in history.stages:
            if stage is history or stage.next_wave > kept + 1:
                self._keep_stage(stage, kept, more_waves, is_last=stage is history)
        self._put_waves(history)
        self._writer.tables.compact()
        self.history, self._ensemble_under_way = history, self._ensemble(history.next_wave)

    def _keep_stage(self, stage: History, kept: int, more_waves: int, is_last: bool) -> None:
        """Record one version of the problem, and the runs of its waves after the first `kept`."""
        name, manifest = self._arm.problem, self._writer.manifest
        planned = manifest.revised(1, 0).waves
        revised_at = tuple(each.first_wave for each in stage.stages[1:])
        if is_last or len(revised_at) > len(planned):
            if revised_at != planned:
                self._writer.revise({name: describe(stage.problem)}, {name: revisions_of(stage)})
                self._writer.keep_database(name, stage.problem)
            self._plan(stage, stage.waves_of_runs + max(more_waves, not stage.unfinished.empty))
            self._record.set_fingerprint(
                name, stage.fingerprint
            ) if stage.fingerprint.parts or revised_at != planned else None
        for number in range(max(kept + 1, stage.first_wave), stage.next_wave + is_last):
            self._keep_runs(stage, number)

    def _note_complete(self, name: str, ensemble: Ensemble) -> None:
        if name not in self._record.complete:
            self._record.note("complete", ensemble=name, notes=ensemble.notes, seconds=ensemble.seconds)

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
        if number < history.next_wave:
            self._note_complete(name, history.every_wave[number - 1].ensemble)

    def _put_waves(self, history: History) -> None:
        for number in range(self._in_tables.waves + 1, history.next_wave):
            scored = score(so_far := history.until(number), Truth.of(so_far.problem))
            packed = pack(tables_of(so_far, asdict(scored)))
            self._writer.put_wave(WaveId(1, 0, number), self._ensemble(number), packed)
            self._in_tables = Reached(number)


def _runs_of(history: History, number: int) -> pd.DataFrame:
    if number < history.next_wave:
        return history.every_wave[number - 1].ensemble.runs
    return history.unfinished if number == history.next_wave else no_runs()


def _same_wave(one: Wave, other: Wave) -> bool:
    """Return whether two waves judged the same runs, under the same problem."""
    if one is other:
        return True
    same = binding(describe(one.problem)) == binding(describe(other.problem)) or REVISION not in (one.kind, other.kind)
    runs, others = one.every_run, other.every_run
    return same and (runs.equals(others) or (runs.empty and others.empty and one.volume == other.volume))


def _covers(new: pd.DataFrame, old: pd.DataFrame, problem: Problem) -> bool:
    """Return whether `new` has every run of `old` that worked, with all of its values."""
    if (old := old[old["status"] != "failed"].set_index("run")).empty:
        return True
    new, named = new.set_index("run").reindex(index=old.index, columns=old.columns), [*problem.inputs, *problem.outputs]
    kept = all((old[name].isna() | same_cells(old[name], new[name])).all() for name in named)
    return kept and bool((old.isna() | new.notna()).all(axis=None))
