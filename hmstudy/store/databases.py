"""Databases of runs as Parquet files: that of a results folder, and those that are built to stand alone."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hmstudy.errors import DamagedError
from hmstudy.files.arrow import common_schema
from hmstudy.files.frames import to_frame
from hmstudy.problem import Problem
from hmstudy.simulators.database import Database
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.runs import runs_as_arrow
from hmstudy.store.folder import Folder
from hmstudy.store.layout import DATABASE
from hmstudy.store.manifest import Manifest
from hmstudy.store.parquet import RowGroups, open_parquet, row_groups
from hmstudy.store.problems import restore
from hmstudy.store.record import Record

IDENTITY, FINGERPRINT = b"hmstudy.database", b"hmstudy.fingerprint"
GIVEN_ROWS = "database"
"""The ensemble under which the record keeps a database that the user gave. Built ones add `.0`, `.1` and so on."""


def built_as(folder: Folder, name: str) -> tuple[str | None, Fingerprint, int]:
    """Return what an existing file was built from, which is None if we did not build it, and its number of runs."""
    with folder.reading(name) as file:
        if file.read(4) != b"PAR1":
            return None, Fingerprint(), 0
        parquet = open_parquet(file)
        metadata = parquet.schema_arrow.metadata or {}
        fingerprint = json.loads(metadata.get(FINGERPRINT, '{"parts": {}, "written": []}'))
        identity = metadata[IDENTITY].decode() if IDENTITY in metadata else None
        return identity, Fingerprint(fingerprint["parts"], tuple(fingerprint["written"])), parquet.metadata.num_rows


def append_rows(
    folder: Folder, name: str, blocks: Callable[[], Iterable[pa.Table]], identity: str, fingerprint: Fingerprint
) -> None:
    """Add rows to a file, which may not exist yet. `blocks()` yields them, and is called twice."""
    schemas = [rows.schema for rows in blocks()]
    if folder.exists(name):
        with folder.reading(name) as file:
            schemas.insert(0, pq.read_schema(file))
    metadata = {IDENTITY: identity, FINGERPRINT: json.dumps(asdict(fingerprint))}
    _write(folder, name, common_schema(schemas).with_metadata(metadata), row_groups(folder, name), blocks())


def _write(folder: Folder, name: str, schema: pa.Schema, *sources: Iterable[pa.Table]) -> None:
    with folder.writing(name) as stream, RowGroups(stream, schema) as writer:
        for source in sources:
            for rows in source:
                writer.add(rows)


def _recorded_rows(record: Record) -> Iterator[pa.Table]:
    if GIVEN_ROWS in record.complete:
        yield from record.tables(GIVEN_ROWS)
        return
    for block in range(len(record.complete)):
        if ensemble := record.ensemble(f"{GIVEN_ROWS}.{block}"):
            yield runs_as_arrow(ensemble.runs)


def write_database(folder: Folder, record: Record) -> None:
    """Write a results folder's database from the rows that its record holds."""
    _write(folder, DATABASE, common_schema(rows.schema for rows in _recorded_rows(record)), _recorded_rows(record))


def read_database(folder: Folder) -> pd.DataFrame:
    with folder.reading(DATABASE) as file:
        return to_frame(open_parquet(file).read())


def stored_problems(folder: Folder, manifest: Manifest, in_use: bool) -> dict[str, Problem]:
    """Return a folder's problems, with a database as the simulator of one that has it. `in_use` says it must exist."""
    database = None
    if any(described["database"] for described in manifest.problems.values()):
        if folder.exists(DATABASE):
            database = Database(read_database(folder))
        elif in_use:
            raise DamagedError(f"{folder.locate(DATABASE)} is missing")
    return {
        name: restore(described, database if described["database"] else None)
        for name, described in manifest.problems.items()
    }
