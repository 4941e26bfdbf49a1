"""Filling a record from the tables: when a folder of format 1 is upgraded, or when part of a record is lost."""

from contextlib import suppress

import pandas as pd

from hmstudy.errors import DamagedError
from hmstudy.files.frames import to_frame
from hmstudy.matching.history import MAKING_STEPS
from hmstudy.simulators.runs import runs_as_arrow, were_simulated
from hmstudy.store import format1
from hmstudy.store.databases import GIVEN_ROWS
from hmstudy.store.folder import Folder
from hmstudy.store.layout import DATABASE, FORMAT_1_JOURNAL, FORMAT_1_UNFINISHED, parts_of
from hmstudy.store.manifest import Manifest
from hmstudy.store.parquet import row_groups
from hmstudy.store.record import Record
from hmstudy.store.steps import ensemble_of
from hmstudy.store.tables import Tables, WaveId
from hmstudy.store.wave_tables import KEYS


def fill_from_tables(record: Record, folder: Folder, manifest: Manifest) -> None:
    """Record the runs of every wave in the tables, and the database's, in place of what the record has of them."""
    tables, done = Tables(folder, manifest), set()
    for position, arm in enumerate(manifest.arms):
        keys = {key: [value] for key, value in zip(KEYS.names, arm.label, strict=False)}
        described, seconds = manifest.problems[arm.problem], pd.DataFrame(columns=[*KEYS.names, "step", "seconds"])
        with suppress(DamagedError):
            seconds = tables.read("timings", **keys).to_pandas()
        steps = seconds[seconds["step"].isin(MAKING_STEPS)].groupby(["replicate", "wave"])
        timings = {key: dict(zip(rows["step"], rows["seconds"], strict=True)) for key, rows in steps}
        for (replicate, wave), runs in to_frame(tables.read("runs", **keys)).groupby(["replicate", "wave"]):
            if (name := ensemble_of(manifest, WaveId(replicate, position, wave))) not in done:
                done.add(name)
                own = runs.notna().any() | runs.columns.isin([*described["targets"], *described["forecasts"]])
                runs = runs.loc[:, own].drop(columns=[*KEYS.names, "held_back"])
                if (simulated := were_simulated(runs)).all():
                    runs = runs.astype({"run_seed": int})
                record.note("withdraw", ensemble=name) if name in record.batches else None
                record.add_runs(name, arm.problem, runs_as_arrow(runs), simulated=bool(simulated.any()))
                record.note("complete", ensemble=name, notes=[], seconds=timings.get((replicate, wave), {}))
            record.note("wave", wave=WaveId(replicate, position, wave), ensemble=name)
    if folder.exists(DATABASE):
        for name in [name for name in record.batches if name.startswith(GIVEN_ROWS)]:
            record.note("withdraw", ensemble=name)
        for rows in row_groups(folder, DATABASE):
            record.add_runs(GIVEN_ROWS, manifest.arms[0].problem, rows)
        record.note("complete", ensemble=GIVEN_ROWS, notes=[], seconds={})
    record.note("mended")


def upgrade(record: Record, folder: Folder, manifest: Manifest) -> None:
    """Give a folder of format 1 its record. Nothing of the old format is touched, so this can be done again."""
    for problem, fingerprint in format1.stored_fingerprints(folder).items():
        record.set_fingerprint(problem, fingerprint)
    fill_from_tables(record, folder, manifest)
    waiting = format1.unfinished_runs(folder, manifest)
    if not folder.exists(DATABASE):
        for name, tables in format1.journal(folder.subfolder(parts_of(DATABASE))).items():
            waiting[manifest.arms[0].problem, f"{GIVEN_ROWS}.{name.partition('.')[2]}"] = tables
    for (problem, name), tables in waiting.items():
        for runs in tables if name not in record.complete else ():
            record.add_runs(name, problem, runs)


def remove_format_1_files(folder: Folder) -> None:
    for name in (FORMAT_1_JOURNAL, parts_of(DATABASE)):
        folder.subfolder(name).remove()
    folder.delete(FORMAT_1_UNFINISHED)
