"""An append-only log of entries, each of which is a few facts and perhaps a table.

Its files are Arrow IPC streams with a row for each entry. On a local disk a writer keeps appending to one file. An
object store cannot append, so there each entry is a file, until the writer joins them as it leaves.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, BinaryIO
from zlib import crc32

import pyarrow as pa

from hmstudy.errors import DamagedError
from hmstudy.store.folder import Folder
from hmstudy.store.layout import LOG_SUFFIX, log_files

SCHEMA = pa.schema({"serial": pa.int64(), "facts": pa.large_binary(), "table": pa.large_binary(), "crc32": pa.uint32()})
SYNC_SECONDS = 1.0
"""An entry outlives its process at once. Making it outlive a power cut is slow, so that is done at most this often."""
DAMAGE = "damage"
"""The kind of a made-up entry that stands where real ones are missing."""


@dataclass(frozen=True, slots=True)
class Entry:
    facts: dict[str, Any]
    file: str = ""
    start: int = 0
    length: int = 0


class Log:
    """Whoever appends holds the folder's lock, and has first gone through `entries` to its end."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._serial, self._synced = folder, 0, 0.0
        self._names = log_files(folder)
        self._own: list[str] = []
        self._file: BinaryIO | None = None

    def entries(self) -> Iterator[Entry]:
        """Yield the entries in order. One that is cut short at the end of a file never counted, and is skipped."""
        for name in self._names:
            joined = self._serial  # A file that was joined to an earlier one may not have been deleted yet.
            for serial, entry in self._entries_of(name):
                if serial > self._serial + 1 or serial < 0:
                    yield Entry({"kind": DAMAGE, "file": self._folder.locate(name)})
                if serial > joined:
                    self._serial = serial
                    yield entry

    def _entries_of(self, name: str) -> Iterator[tuple[int, Entry]]:
        """Yield each entry of a file with its serial number, which is -1 for one that is damaged."""
        with suppress(FileNotFoundError), self._folder.reading(name) as opened:
            file = opened if self._folder.local else pa.BufferReader(opened.read_buffer())
            size = file.size()
            try:
                reader = pa.ipc.open_stream(file)
                while (start := file.tell()) < size:
                    serial, facts, _ = _decoded(reader.read_next_batch())
                    yield serial, Entry(facts, name, start, file.tell() - start)
            except (OSError, ValueError, KeyError, MemoryError, StopIteration, pa.ArrowException) as error:
                if getattr(error, "errno", None):
                    raise
                if file.tell() < size:
                    yield -1, Entry({})

    def table(self, entry: Entry) -> pa.Table:
        with self._folder.reading(entry.file) as file:
            serial, _, table = _decoded(
                pa.ipc.read_record_batch(pa.py_buffer(file.read_at(entry.length, entry.start)), SCHEMA)
            )
        if serial < 0:
            raise DamagedError(f"{self._folder.locate(entry.file)} is damaged")
        return pa.ipc.open_stream(table).read_all()

    def append(self, facts: dict[str, Any], table: pa.Table | None = None) -> Entry:
        text, content = json.dumps(facts, default=lambda number: number.item()).encode(), _encoded(table)
        row = [[self._serial + 1], [text], [content], [crc32(content, crc32(text, self._serial + 1))]]
        message = pa.record_batch(row, schema=SCHEMA).serialize()
        with self._folder.explaining_failure():
            name, start = self._append_locally(message) if self._folder.local else self._upload(message)
        self._serial += 1
        return Entry(json.loads(text), name, start, len(message))

    def _new_name(self) -> str:
        self._folder.create()
        self._names.append(f"{int(self._names[-1].removesuffix(LOG_SUFFIX)) + 1 if self._names else 1:09d}{LOG_SUFFIX}")
        self._own.append(self._names[-1])
        return self._names[-1]

    def _append_locally(self, message: pa.Buffer) -> tuple[str, int]:
        file, self._file = self._file, None  # Nothing may follow an entry that fails half-way.
        try:
            if file is None:
                assert self._folder.local
                file = (self._folder.local / self._new_name()).open("xb")
                file.write(SCHEMA.serialize())
                self._folder.sync_names()
            start = file.tell()
            file.write(message)
            file.flush()
            if monotonic() > self._synced + SYNC_SECONDS:
                os.fsync(file)
                self._synced = monotonic()
        except BaseException:
            with suppress(OSError):
                file.close() if file else None
            raise
        self._file = file
        return self._own[-1], start

    def _upload(self, message: pa.Buffer) -> tuple[str, int]:
        header = SCHEMA.serialize().to_pybytes()
        self._folder.write(name := self._new_name(), header + message.to_pybytes())
        return name, len(header)

    def close(self) -> None:
        """Finish writing. The log must be opened anew to be used again."""
        with self._folder.explaining_failure():
            if self._file:
                with self._file as file:
                    os.fsync(file)
            elif not self._folder.local and len(own := list(filter(self._folder.exists, self._own))) > 1:
                with self._folder.writing(own[0]) as stream:
                    for at, name in enumerate(own):
                        stream.write(self._folder.read(name)[len(SCHEMA.serialize()) if at else 0 :])
                for name in own[1:]:
                    self._folder.delete(name)
        self._file, self._own = None, []


def _encoded(table: pa.Table | None) -> bytes:
    if table is None:
        return b""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


def _decoded(row: pa.RecordBatch) -> tuple[int, dict[str, Any], pa.Buffer]:
    row.validate(full=True)
    serial, text, content = row["serial"][0].as_py(), row["facts"][0].as_py(), row["table"][0].as_buffer()
    if None in (serial, text) or content is None or crc32(content, crc32(text, serial)) != row["crc32"][0].as_py():
        return -1, {}, content
    return serial, json.loads(text), content
