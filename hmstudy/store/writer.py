"""The one writer of a results folder. Whatever it stores goes into the record first, and then into the tables."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from hmstudy.errors import DamagedError, HmstudyError, InputError, warn
from hmstudy.files.frames import from_frame
from hmstudy.problem import Problem
from hmstudy.problem.cells import same_cells
from hmstudy.simulators.running import every_row_of, mark_for_retry
from hmstudy.simulators.runs import no_runs, unmarked, were_simulated
from hmstudy.store import format1, layout, lock
from hmstudy.store.databases import GIVEN_ROWS, read_database, write_database
from hmstudy.store.folder import Folder
from hmstudy.store.layout import DATABASE, MANIFEST, RECORD, STUDY_COPY
from hmstudy.store.manifest import FORMAT_VERSION, Manifest, refusal
from hmstudy.store.mending import fill_from_tables, remove_format_1_files, upgrade
from hmstudy.store.parquet import is_sound
from hmstudy.store.record import Record
from hmstudy.store.replacement import finish_replacing
from hmstudy.store.tables import Tables, WaveId


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Hold the lock of a folder that is ours to write in: it holds results, or nothing that they would overwrite."""
    with lock.writing(folder):
        finish_replacing(folder)
        names = (*layout.FILES, layout.PENDING)
        if not layout.holds_results(folder) and (taken := list(filter(folder.exists, names))):
            raise InputError(
                f"{folder} is not a results folder, and results would overwrite its {', '.join(taken)}. "
                "Choose another folder."
            )
        yield


@contextmanager
def writing(folder: Folder) -> Iterator["Writer"]:
    """Take a folder over. Damaged files are named and deleted, and the waves that were in them are left to be made."""
    with locked(folder):
        record = Record(folder.subfolder(RECORD))
        try:
            yield Writer(folder, record)
        except BaseException:
            with suppress(HmstudyError):
                record.close()
            raise
        record.close()


class Writer:
    manifest: Manifest
    tables: Tables

    def __init__(self, folder: Folder, record: Record) -> None:
        self.folder, self.record = folder, record
        self.is_new = not (folder.exists(MANIFEST) or record.plan)
        """Whether the folder has no plan yet, and so no `manifest` and no `tables`."""
        if not self.is_new:
            self._mend()

    def _mend(self) -> None:
        folder, record, lost = self.folder, self.record, []
        try:
            manifest = format1.with_size(folder, Manifest.read(folder))
        except DamagedError:
            if record.plan is None:
                raise
            manifest, lost = Manifest.of_plain(record.plan), [MANIFEST]
        tables = Tables(folder, manifest)
        broken = tables.missing() + tables.damaged()
        if manifest.format_version == 1:
            upgrade(record, folder, manifest)
        elif record.damage or self._record_lags(tables, broken):
            self._mend_record(manifest, broken)
        self._set_plan(replace(manifest, format_version=FORMAT_VERSION))
        if manifest.format_version == 1:
            remove_format_1_files(folder)
        self.tables.discard(broken)
        self.tables = Tables(folder, manifest)
        outcomes = self.tables.outcomes()
        for wave in (wave for wave in record.stops if wave not in outcomes):
            self.tables.stop(wave, *record.stops[wave])
        gone = not is_sound(folder, DATABASE) if folder.exists(DATABASE) else record.waves
        if gone and any(name.startswith(GIVEN_ROWS) for name in record.complete):
            write_database(folder, record)
            lost.append(DATABASE)
        if lost := lost + broken:
            warn([f"{folder}: {', '.join(lost)} was missing or damaged, and is made again from the record of runs."])

    def _record_lags(self, tables: Tables, broken: list[str]) -> bool:
        """Return whether the tables have runs that the record has not, which means that its end was lost."""
        if not any(name.startswith(("runs", layout.PENDING)) for name in broken):
            waves = tables.waves_with_runs()
        elif not any(name.startswith(("waves", "stops")) for name in broken):
            waves = {wave for wave, outcome in tables.outcomes().items() if outcome == "wave"}
        else:
            return False
        return not waves <= self.record.waves.keys()

    def _mend_record(self, manifest: Manifest, broken: list[str]) -> None:
        where = self.record.damage[0] if self.record.damage else self.folder.locate(RECORD)
        if also := [name for name in broken if name.startswith(("runs", layout.PENDING))]:
            raise HmstudyError(
                f"the record of runs is damaged or incomplete at {where}, and so is {also[0]}, which has the same "
                "runs. Restore either from a copy."
            )
        fill_from_tables(self.record, self.folder, manifest)
        warn(
            [
                f"The record of runs was damaged or incomplete at {where}. The runs of every finished wave are "
                "put back from the tables; any of an unfinished wave that were there are lost."
            ]
        )

    def plan_for(self, wanted: Manifest) -> Manifest:
        """Return the plan that the folder would have if it took `wanted` on. Raises InputError if they conflict."""
        return merged_plan(self.folder, None if self.is_new else self.manifest, wanted, self.record)

    def adopt(self, wanted: Manifest) -> None:
        """Make `wanted` the folder's plan. Until a run has succeeded, it may differ from the last in any way."""
        plan = self.plan_for(wanted)
        if not self.is_new and not self.record.has_worked() and plan != self.manifest:
            self._start_again(bool(self.manifest.conflicts(wanted)))
        elif not self.is_new:
            self._give_way_to(plan)
        self._set_plan(plan)

    def _give_way_to(self, plan: Manifest) -> None:
        """Take back the waves that edited code has outdated. Their runs stay in the record."""
        pairs = list(zip(self.manifest.arms, plan.arms, strict=False))
        edited = self.manifest.edited_in(plan)
        rescored = {at for at, (old, new) in enumerate(pairs) if new.scores.items() - old.scores.items()}
        for wave in sorted((wave for wave in self.tables.outcomes() if wave.arm in edited | rescored), reverse=True):
            self.tables.undo(wave)
        for arm in edited:
            self.record.note("forget arm", arm=arm)
        if edited or rescored or any(old.budget != new.budget for old, new in pairs):
            self.forget_stops()
        branches = ", ".join(dict.fromkeys(plan.arms[at].branch for at in sorted(edited)))
        notes = [
            f"The code of {branches} has changed, so its waves are made again. No other branch is touched."
        ] * bool(edited)
        warn(
            notes + ["A score or a truth has changed, so the stored runs are fitted and scored again."] * bool(rescored)
        )

    def revise(self, problems: dict[str, dict[str, Any]], revisions: dict[str, list[dict[str, Any]]]) -> None:
        """Put other versions of some problems into the plan, with the revisions that lead to them."""
        self.forget_stops()
        revisions = {name: each for name, each in (self.manifest.revisions | revisions).items() if each}
        self._set_plan(replace(self.manifest, problems=self.manifest.problems | problems, revisions=revisions))

    def forget_stops(self) -> None:
        """Let every match that had ended or failed be tried again."""
        for wave in [wave for wave, outcome in self.tables.outcomes().items() if outcome != "wave"]:
            self.tables.undo(wave)
        if self.record.stops:
            self.record.note("forget stops")

    def _start_again(self, other_problem: bool) -> None:
        """Forget why the last plan came to nothing. Its failed runs stay, as what they printed may now be readable."""
        for name in list(self.record.batches) if other_problem else ():
            runs, problem = (
                no_runs() if name == GIVEN_ROWS else self.record.runs(name),
                self.record.batches[name][0].facts["problem"],
            )
            self.record.note("withdraw", ensemble=name)
            mark_for_retry(unmarked(runs[were_simulated(runs)]), partial(self.record.add_runs, name, problem))
            self.folder.delete(DATABASE)
        self.record.note("forget stops")
        self.tables.discard([layout.file_of("stops"), *self.tables.pending_files()])

    def _set_plan(self, manifest: Manifest) -> None:
        text = manifest.text()
        if (plain := json.loads(text)) != self.record.plan:
            self.record.note("plan", manifest=plain)
        for name, content in ((MANIFEST, text.encode()), (STUDY_COPY, manifest.study_text.encode())):
            if content and not (self.folder.exists(name) and self.folder.read(name) == content):
                self.folder.write(name, content)
        self.is_new, self.manifest, self.tables = False, manifest, Tables(self.folder, manifest)

    def keep_database(self, name: str, problem: Problem) -> None:
        """Keep the rows of a database that a problem looks its runs up in. Other rows than before are refused."""
        if (rows := every_row_of(problem)) is None:
            return
        if self.folder.exists(DATABASE):
            old, new = read_database(self.folder), rows
            names = [name for name in (*problem.inputs, *problem.outputs) if name in old]
            if (
                len(old) == len(new)
                and len(names) == len(problem.inputs) + len(problem.outputs)
                and all(same_cells(old[name], new[name]).all() for name in names)
            ):
                return
            if self.record.has_worked():
                raise refusal(self.folder, ["the database has other rows"])
        self.record.note("withdraw", ensemble=GIVEN_ROWS)
        self.record.note("runs", from_frame(rows), ensemble=GIVEN_ROWS, problem=name, fingerprint="", worked=False)
        self.record.note("complete", ensemble=GIVEN_ROWS, notes=[], seconds={})
        write_database(self.folder, self.record)

    def put_wave(self, wave: WaveId, ensemble: str, packed: bytes) -> None:
        if self.record.waves.get(wave) != ensemble:
            self.record.note("wave", wave=wave, ensemble=ensemble)
        self.tables.put(wave, "wave", packed)

    def put_stop(self, wave: WaveId, cause: str, failed: bool) -> None:
        self.record.note("stop", wave=wave, cause=cause, failed=failed)
        self.tables.stop(wave, cause, failed)


def merged_plan(folder: Folder, stored: Manifest | None, wanted: Manifest, record: Record) -> Manifest:
    """Return the plan that takes `wanted` on beside what is `stored`. Raises InputError if they conflict."""
    if stored is None or not (record.has_worked() or stored.format_version == 1):
        return wanted
    stored.require_no_conflict(wanted, folder)
    waves: dict[int, int] = {}
    for replicate, arm, wave in record.waves:
        waves[arm] = max(stored.revised(replicate, arm).of_runs(wave), waves.get(arm, 0))
    return stored.extended(wanted, waves)
