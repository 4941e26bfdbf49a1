"""One reader for text, Parquet and spreadsheets. A file's first bytes show its kind, whatever its extension."""

import csv
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hmstudy.errors import InputError
from hmstudy.files.decoding import open_text
from hmstudy.files.header import locate, tidy
from hmstudy.files.numbers import to_floats
from hmstudy.files.summaries import refuse_summaries
from hmstudy.files.text import BLOCK_CELLS, Block, text_blocks
from hmstudy.files.workbooks import sheet_lines
from hmstudy.problem import MAX_RUNS
from hmstudy.progress import stage

MAX_BYTES = 2 * 10**9
MAX_WORKBOOK_BYTES = 10**8
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@stage("reading a table")
def read_table(
    path: str | PathLike[str],
    names: Sequence[str],
    optional: Sequence[str] = (),
    *,
    switches: Collection[str] = (),
    texts: Collection[str] = (),
    others: Collection[str] | None = (),
    max_rows: int = MAX_RUNS,
    exact: bool = False,
) -> pd.DataFrame:
    """Read a whole table of text, Parquet or xlsx. The kind of file is known from its content.

    The names that you ask for show where the header is and what separates its cells. Titles, comments, decimal commas
    and Fortran's exponents are understood.

    Args:
        path: The file, or `"-"` for standard input.
        names: The columns that the table must have. They come as floats, spelled as here, with NaN for a blank.
        optional: Further columns to read in the same way if the table has them.
        switches: Those of the named columns that may hold words such as on and off, which become 1 and 0.
        texts: Those of the named columns that come as text.
        others: The remaining columns to keep as they are. The default is to keep none, and None keeps all.
        max_rows: The most rows to accept, 200,000 by default.
        exact: Whether names must match in case too. By default they match in any case and spacing.

    Returns:
        A DataFrame whose index, `row`, has each row's number in the file.

    Raises:
        InputError: If a column is absent, a cell is no number, or the table is too large. The message names the file,
            and the column and row if there is one.

    Example:
        >>> import hmstudy as hm
        >>> import pandas as pd
        >>> pd.DataFrame({"member": ["P1", "P2"], "RATE": [0.5, 0.25]}).to_csv("runs.csv", sep=";", decimal=",")
        >>> hm.read_table("runs.csv", ["rate"])["rate"].tolist()
        [0.5, 0.25]
    """
    if Path(path).is_file():
        check_size(Path(path), MAX_BYTES, f"{path}: ")
    blocks, rows = [], 0
    for block in stream_table(path, names, optional, switches=switches, texts=texts, others=others, exact=exact):
        blocks.append(block)
        if (rows := rows + len(block)) > max_rows:
            raise InputError(f"{path}: the table is past the limit of {max_rows:,} rows")
    return pd.concat(blocks)


def stream_table(
    path: str | PathLike[str],
    names: Sequence[str],
    optional: Sequence[str] = (),
    *,
    switches: Collection[str] = (),
    texts: Collection[str] = (),
    others: Collection[str] | None = None,
    exact: bool = False,
    hints: Sequence[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield a table in blocks of rows, indexed by their row numbers in the file. The path `-` is standard input.

    The columns in `names` and `optional` come as floats, spelled as asked, and those in `switches` may hold words such
    as on and off. Those in `texts` come as text instead. Of the remaining columns, `others` (by default, all) come too,
    as they are. Names match in any case, unless `exact` is true. `hints` are further names that help to find the
    header.
    """
    names, empty = [names] if isinstance(names, str) else names, True
    try:
        with on_disk(Path(path)) as file:
            for block in _blocks(file, names, [*optional, *hints], others):
                positions = locate(block.names, names, optional, exact)
                if len(block.rows):
                    empty = False
                    chosen = [at for name, at in positions.items() if name in texts]
                    refuse_summaries([c for at, c in enumerate(block.columns) if at not in chosen], block.rows)
                    yield _frame(block, positions, switches, texts, others)
        if empty:
            raise InputError("there are no rows under the header")
    except (InputError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """Yield the path itself or, for a pipe, that of a temporary copy.

    A pipe can be read only once, and Parquet is read from its end.
    """
    piped = str(path) == "-"
    if not (piped or path.is_fifo()):
        yield path
        return
    with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as pipe, NamedTemporaryFile() as copy:
        while block := pipe.read(1 << 20):
            copy.write(block)
            copy.flush()
            check_size(Path(copy.name), MAX_BYTES)
        yield Path(copy.name)


def _frame(
    block: Block,
    positions: dict[str, int],
    switches: Collection[str],
    texts: Collection[str],
    others: Collection[str] | None,
) -> pd.DataFrame:
    named = {name: block.columns[position] for name, position in positions.items()}
    words = {name: named.pop(name).cast(pa.string()).to_numpy() for name in texts if name in named}
    floats = words | to_floats(named, block.rows, block.separator, switches)
    rest = {at for at, name in enumerate(block.names) if others is None or name in others} - set(positions.values())
    columns = {position: floats[name] for name, position in positions.items()}
    columns |= {position: pd.arrays.ArrowExtensionArray(block.columns[position]) for position in rest}
    labels = dict(enumerate(block.names)) | {position: name for name, position in positions.items()}
    index = pd.Index(block.rows[: len(block.columns[0])], name="row")
    return pd.DataFrame(dict(sorted(columns.items())), index=index).rename(columns=labels)


def _blocks(
    path: Path, names: Sequence[str], optional: Sequence[str], others: Collection[str] | None
) -> Iterator[Block]:
    if not path.is_file():
        raise InputError("this is not a regular file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1":
        yield from _parquet_blocks(path, names, optional, others)
    elif signature in WORKBOOK_SIGNATURES:
        check_size(path, MAX_WORKBOOK_BYTES)
        yield from text_blocks(sheet_lines(path, names or optional), [*names, *optional])
    else:
        with open_text(path) as lines:
            yield from text_blocks(lines, [*names, *optional])


def _parquet_blocks(
    path: Path, names: Sequence[str], optional: Sequence[str], others: Collection[str] | None
) -> Iterator[Block]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        labels = file.schema_arrow.names
        positions = locate([tidy(label) for label in labels], names, optional)
        labels = [
            label for at, label in enumerate(labels) if others is None or label in others or at in positions.values()
        ]
        done = 0
        for batch in file.iter_batches(BLOCK_CELLS // len(labels), columns=labels):
            rows = np.arange(done + 1, (done := done + len(batch)) + 1)
            yield Block([tidy(label) for label in batch.schema.names], pa.table(batch).columns, rows)


def check_size(path: Path, limit: int, prefix: str = "") -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{prefix}{size / 1e6:,.0f} MB is past the limit of {limit / 1e6:,.0f} MB for such a file")
