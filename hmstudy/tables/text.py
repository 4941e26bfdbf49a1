"""Lines of text to blocks of text cells, each row with the number that it has in the file."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from hmstudy.errors import InputError
from hmstudy.problem import Array
from hmstudy.tables.header import SEARCHED_LINES, Header, csv_rows, find_header, split

BLOCK_CELLS = 1_000_000
BLANK = " \t\r\n\xa0\x1a,;|"
# Code fences, and the rules that tools draw under a header.
DECORATION = re.compile(r"```|[-=+|:\s]*[-=]{3}[-=+|:\s]*$")
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}


@dataclass(frozen=True)
class Block:
    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: Array
    separator: str = ""


@dataclass(frozen=True)
class _Lines:
    rows: Array
    texts: list[str]


def text_blocks(lines: Iterable[str], names: Sequence[str]) -> Iterator[Block]:
    """The first block is the header alone, so that a missing column is found before any row is read."""
    lines = iter(lines)
    head = list(islice(lines, SEARCHED_LINES))
    filled = [at for at, text in enumerate(head) if _is_filled(text)]
    if not filled:
        raise InputError("the file is empty")
    if "\0" in head[filled[0]]:
        raise InputError("this is not text, Parquet or xlsx. If it is compressed, unpack it first")
    header = find_header([head[at] for at in filled], names)
    yield Block(header.cells, [], np.empty(0, int))

    title, done = head[filled[header.index]], filled[header.index] + 1
    done += header.separator == " " and _heads_row_names("".join(head[done : done + 1]), title)
    body = chain(head[done:], lines)
    while texts := _next_lines(body, BLOCK_CELLS // len(header.cells)):
        is_data = [_is_data(text, title, header) for text in texts]
        block = _Lines(done + 1 + np.flatnonzero(is_data), list(compress(texts, is_data)))
        done += len(texts)
        if block.texts:
            _refuse_totals(block, header)
            yield Block(header.cells, _cells(block, title, header), block.rows, header.separator)


def _next_lines(lines: Iterator[str], count: int) -> list[str]:
    """More than `count` if a quoted cell runs on past the last."""
    texts = list(islice(lines, count))
    quotes = sum(text.count('"') for text in texts if '"' in text)
    while quotes % 2 and len(texts) < 2 * count and (text := next(lines, "")):
        texts.append(text)
        quotes += text.count('"')
    return texts


def _is_filled(text: str) -> bool:
    return bool(text.replace('""', "").strip(BLANK)) and not DECORATION.match(text)


def _heads_row_names(text: str, title: str) -> bool:
    """pandas prints the heading of the row names on a line of its own, left of all the others."""
    return text.strip().isidentifier() and len(text.rstrip()) < len(title) - len(title.lstrip(" "))


def _is_data(text: str, title: str, header: Header) -> bool:
    if text[0] == "#":  # a comment, unless it is a row that starts with "#1" or "#N/A"
        return text[1:2].isalnum() and text != title and len(split(text, header.separator)) == len(header.cells)
    # Files joined end to end repeat their header. The test for a digit is only there for speed.
    return text.lstrip("\ufeff") != title and (text[-2:-1].isdigit() or _is_filled(text))


def _refuse_totals(block: _Lines, header: Header) -> None:
    label = next(filter(None, split(block.texts[-1], header.separator)), "")
    if label.strip(": ").casefold() in TOTALS:
        raise InputError(
            f"row {block.rows[-1]} is labelled {label!r}, so it looks like a summary, not a run; delete it"
        )


def _cells(block: _Lines, title: str, header: Header) -> list[pa.ChunkedArray]:
    wanted = len(header.cells)
    width = len(next(csv_rows(block.texts, header.separator)))
    columns, ragged = _parse(block, header.separator, width if abs(width - wanted) == 1 else wanted)
    if not ragged and (fitted := _fit_to_header(columns, header)):
        return fitted
    if header.separator == " " and (aligned := _by_position(block, title, header)):
        return aligned
    first = _parse(block, header.separator, wanted)[1][0]
    hint = "Write a missing value as NA"
    if first.actual_columns > wanted:
        hint = f"A number or a text that holds {header.separator!r} needs double quotes round it"
    raise InputError(
        f"row {block.rows[first.number - 1]} has {first.actual_columns} cells but the header has {wanted}: "
        f"{first.text[:80]!r}. {hint}"
    )


def _parse(block: _Lines, separator: str, width: int) -> tuple[list[pa.ChunkedArray], list[csv.InvalidRow]]:
    """The columns of the rows that have `width` cells, and the rows that do not."""
    text = "".join(" ".join(line.split()) + "\n" for line in block.texts) if separator == " " else "".join(block.texts)
    if '"' in text:
        text = text.replace(f'{separator} "', f'{separator}"')
    ragged = []

    def note(row: csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    labels, data = [str(position) for position in range(width)], text.encode()
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=labels, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=note),
        csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string()), check_utf8=False),
    )
    # An unclosed quote would swallow the rows after it.
    if len(table) + len(ragged) < len(block.texts) and text.count('"') % 2:
        row = next(row for row, line in zip(block.rows, block.texts, strict=True) if line.count('"') % 2)
        raise InputError(f"row {row} opens a double quote that is never closed")
    return table.columns, ragged


def _fit_to_header(columns: list[pa.ChunkedArray], header: Header) -> list[pa.ChunkedArray] | None:
    """Allow for a separator that ends only the header or only the rows, and for R's unheaded row names."""
    extra = len(columns) - len(header.cells)
    if extra < 0:
        return None if header.cells[-1] else [*columns, pa.chunked_array([pa.repeat("", len(columns[0]))])]
    if extra == 0 or not columns[-1].to_pandas().str.strip().any():
        return columns[: len(header.cells)]
    first = columns[0].to_pandas()
    return columns[1:] if first.is_unique and not first.str.fullmatch(r"\s*-?\d*[.,]\d+\S*\s*").any() else None


def _by_position(block: _Lines, title: str, header: Header) -> list[pa.ChunkedArray] | None:
    """Aligned columns may hold blank cells, or text with spaces in it."""
    text = "".join([title, *block.texts]).expandtabs()
    table = pd.read_fwf(io.StringIO(text), header=None, infer_nrows=len(block.texts) + 1, dtype=str, na_filter=False)
    table = table.loc[:, table.iloc[0] != ""] if table.shape[1] > len(header.cells) else table
    if list(table.iloc[0]) != header.cells:
        return None
    return [pa.chunked_array([list(table[label][1:])], pa.string()) for label in table]
