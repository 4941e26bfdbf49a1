"""The screening of a file of points of any length, a block at a time."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from hmstudy.cluster.compute import Compute
from hmstudy.errors import InputError
from hmstudy.files.frames import from_frame
from hmstudy.files.reading import stream_table
from hmstudy.files.writing import write_csv
from hmstudy.matching.history import History
from hmstudy.nroy.region import NROY
from hmstudy.progress import stage
from hmstudy.store.folder import Folder
from hmstudy.store.parquet import RowGroups

VERDICTS = ["implausibility", "nroy"]


def screen_file(history: History, points: Path, output: Path | BinaryIO, compute: Compute) -> tuple[int, int]:
    """Write the file's rows in order with their verdicts, and return the number kept and the number of rows."""
    if isinstance(output, Path) and output.exists():
        raise InputError(f"{output} exists; choose another name, or remove it")
    space = history.problem.space
    switches = [name for name, limits in space.free.items() if limits.integer and (limits.low, limits.high) == (0, 1)]
    texts = [name for name, limits in space.free.items() if limits.choices]
    fixed = [name for name in space.names if name not in space.varying]
    as_parquet = isinstance(output, Path) and output.suffix.lower() == ".parquet"
    judge = partial(_judge, history.nroy, str(points), as_parquet)
    kept = rows = 0

    def blocks() -> Iterator[Any]:
        nonlocal kept, rows
        numbered = enumerate(stream_table(points, space.varying, fixed, switches=switches, texts=texts))
        with stage("rows screened") as progress:
            for block, inside, count in compute.at_need.map(judge, numbered):
                kept, rows = kept + inside, rows + count
                progress.done = rows
                yield block

    if isinstance(output, Path):
        with Folder(output.parent).writing(output.name) as stream:
            (_write_parquet if as_parquet else _write_bytes)(blocks(), stream)
    else:
        _write_bytes(blocks(), output)
    return kept, rows


def _judge(nroy: NROY, source: str, as_parquet: bool, numbered: tuple[int, pd.DataFrame]) -> tuple[Any, int, int]:
    """Return a block of rows with their verdicts, ready to write, then the number kept and the number of rows.

    Formatting numbers costs more than screening them, so it is part of the task.
    """
    number, block = numbered
    _require_judgeable(nroy, source, block)
    scores = nroy.implausibility(block)
    kept = scores < nroy.screen.cutoff
    block = block.drop(columns=VERDICTS, errors="ignore").assign(implausibility=scores, nroy=kept)
    if as_parquet:
        return from_frame(block), int(kept.sum()), len(block)
    text = BytesIO()
    write_csv(block, text, header=number == 0)
    return text.getvalue(), int(kept.sum()), len(block)


def _require_judgeable(nroy: NROY, source: str, block: pd.DataFrame) -> None:
    """Raise InputError, with the file's own row number, for an input that is not finite or, if log, not above 0."""
    for (name, limits), values in zip(nroy.space.free.items(), nroy.space.columns(block), strict=True):
        if (bad := ~np.isfinite(values) | ((values <= 0) & (limits.scale == "log"))).any():
            need = "above 0, as its scale is log" if limits.scale == "log" else "finite"
            row = bad.argmax()
            raise InputError(f"{source}: column {name!r}, row {block.index[row]}: {values[row]} must be {need}")


def _write_bytes(blocks: Iterator[bytes], stream: BinaryIO) -> None:
    for block in blocks:
        stream.write(block)
    stream.flush()


def _write_parquet(blocks: Iterator[Any], stream: BinaryIO) -> None:
    first = next(blocks)
    with RowGroups(stream, first.schema) as writer:
        for block in chain([first], blocks):
            writer.add(block)
