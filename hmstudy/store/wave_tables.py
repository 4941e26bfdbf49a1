"""One wave's rows of every table. Packed, they are a one-row Parquet file, so they are written in one step."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from hmstudy.store.layout import TABLES
from hmstudy.store.parquet import open_parquet, parquet_bytes

WaveTables = dict[str, pa.Table]

TEXT, WHOLE, NUMBER, FLAG = pa.large_string(), pa.int64(), pa.float64(), pa.bool_()
KEYS = pa.schema({"problem": TEXT, "condition": TEXT, "branch": TEXT, "replicate": WHOLE, "wave": WHOLE})
WAVES = pa.schema(
    {"kind": TEXT, "runs": WHOLE, "failed": WHOLE, "total_runs": WHOLE, "cheap_runs": WHOLE, "total_cost": NUMBER}
    | {"nroy": NUMBER, "nroy_low": NUMBER, "nroy_high": NUMBER, "method": TEXT, "points": WHOLE}
    | {"truth_kept": NUMBER, "perfect": NUMBER, "rule": TEXT, "cutoff": NUMBER, "nth": WHOLE}
    | {"status": TEXT, "message": TEXT, "parts": WHOLE, "notes": TEXT, "seconds": NUMBER}
)
REDRAWS = pa.schema(
    {"original": TEXT, "what": TEXT, "draw": WHOLE, "nroy": NUMBER, "nroy_low": NUMBER, "nroy_high": NUMBER}
    | {"truth_kept": NUMBER, "terms": WHOLE, "active_inputs": WHOLE, "valid": FLAG}
    | {"previous_nroy": NUMBER, "chosen": FLAG, "levelled_off": FLAG}
)
STOPS = pa.schema({"failed": FLAG, "cause": TEXT})
TIMINGS = pa.schema({"step": TEXT, "seconds": NUMBER})


def empty_table(name: str) -> pa.Table:
    """Return a table with the columns that it has before anything is stored."""
    own = {"waves": WAVES, "redraws": REDRAWS, "stops": STOPS, "timings": TIMINGS}.get(name, [])
    return pa.schema([*KEYS, *own]).empty_table()


def pack(tables: WaveTables) -> bytes:
    columns = {
        name: pa.LargeListArray.from_arrays([0, len(table)], table.to_struct_array().combine_chunks())
        for name, table in tables.items()
        # A table without rows has no trustworthy column types.
        if len(table)
    }
    return parquet_bytes(pa.table(columns))


def unpack(file: Any, names: Iterable[str] = TABLES) -> WaveTables:
    """Return the named tables of a packed wave, which is given as bytes or as an open file."""
    parquet = open_parquet(file)
    held = parquet.schema_arrow.names
    row = parquet.read([name for name in names if name in held], use_threads=False)
    return {name: pa.Table.from_struct_array(row[name].chunk(0).flatten()) for name in row.column_names}


def packed_schemas(file: Any) -> dict[str, pa.Schema]:
    return {column.name: pa.schema(column.type.value_type) for column in open_parquet(file).schema_arrow}
