"""A database of runs as it is built: a journal of finished runs beside the file, merged into it at the end."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from hmstudy.store.folder import Folder
from hmstudy.store.parquet import RowGroups, from_frame, open_parquet, row_groups

IDENTITY = b"hmstudy.database"


def parts_of(name: str) -> str:
    return f"{name}.parts"


def built_as(folder: Folder, name: str) -> tuple[str | None, int]:
    """The identity that an existing file was built under, if we built it, and its number of runs."""
    with folder.reading(name) as file:
        if file.read(4) != b"PAR1":
            return None, 0
        parquet = open_parquet(file)
        identity = (parquet.schema_arrow.metadata or {}).get(IDENTITY)
        return identity and identity.decode(), parquet.metadata.num_rows


def append_runs(folder: Folder, name: str, identity: str, blocks: Iterable[pd.DataFrame]) -> None:
    """The file grows by all the blocks, of which there is at least one, or stays as it was."""
    tables = map(from_frame, blocks)
    first: pa.Table = next(tables)
    with folder.writing(name) as stream, RowGroups(stream, first.schema.with_metadata({IDENTITY: identity})) as writer:
        for source in (row_groups(folder, name), [first], tables):
            for rows in source:
                writer.add(rows)


def count_failed(folder: Folder, name: str) -> int:
    return sum(rows["status"].to_pylist().count("failed") for rows in row_groups(folder, name, ["status"]))
