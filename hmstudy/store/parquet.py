"""Parquet with checksums, read and written a row group at a time."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from hmstudy.errors import DamagedError
from hmstudy.files.arrow import stacked
from hmstudy.store.folder import Folder

ROW_GROUP_BYTES = 4_000_000


def open_parquet(file: Any) -> pq.ParquetFile:
    """Open Parquet that is given as bytes or as an open file, so that its checksums are verified."""
    return pq.ParquetFile(pa.BufferReader(file) if isinstance(file, bytes) else file, page_checksum_verification=True)


def parquet_bytes(table: pa.Table) -> bytes:
    """Encode a table quickly rather than compactly, for a file that is soon merged into others."""
    sink = pa.BufferOutputStream()
    quick = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, sink, write_page_checksum=True, **quick)
    return bytes(sink.getvalue())


def row_groups(folder: Folder, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield a file's row groups. A file that does not exist has none."""
    with suppress(FileNotFoundError), folder.reading(name) as file:
        parquet = open_parquet(file)
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, columns, use_threads=False)


class RowGroups:
    """Gathers small tables into row groups of a useful size. Columns that a table lacks are null."""

    def __init__(self, stream: Any, schema: pa.Schema) -> None:
        # Measured numbers neither repeat nor compress, and trying costs most of the time.
        plain = [column.name for column in schema if not pa.types.is_floating(column.type)]
        self._writer = pq.ParquetWriter(stream, schema, use_dictionary=plain, write_page_checksum=True)
        self._empty = schema.empty_table()
        self._waiting: list[pa.Table] = []
        self._bytes = 0

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._bytes += rows.get_total_buffer_size()
        if self._bytes >= ROW_GROUP_BYTES or len(self._waiting) >= 256:
            self._flush()

    def _flush(self) -> None:
        rows = stacked([self._empty, *self._waiting])
        if len(rows):
            self._writer.write_table(rows.combine_chunks())
        self._waiting, self._bytes = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self._flush()
            self._writer.close()
        else:
            with suppress(OSError):
                self._writer.close()


def is_sound(folder: Folder, name: str) -> bool:
    """Return whether every page of a file decodes. Raises HmstudyError if its bytes cannot even be fetched."""
    try:
        for _ in row_groups(folder, name):
            pass
    except DamagedError:
        with folder.reading(name) as file:  # A fault of the disk or the network is no reason to make it again.
            while file.read(1 << 24):
                pass
        return False
    return True
