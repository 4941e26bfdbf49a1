"""Parsing of lines of text into blocks of text cells, in which each row keeps the number that it has in the file."""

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
from hmstudy.files.header import SEARCHED_LINES, Header, csv_rows, find_header, split
from hmstudy.files.numbers import MISSING
from hmstudy.problem import Array, name_key

BLOCK_CELLS = 1_000_000
BLANK = " \t\r\n\xa0\x1a,;|"
# Code fences, and the rules that tools draw under a header.
DECORATION = re.compile(r"```|[-=+|:\s]*[-=]{3}[-=+|:\s]*$")
INTRODUCTION = r"(?i)(parameter|column|field|variable|input|output|name|label)s?|\S+:"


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
    """Yield a table's cells in blocks. The first is the header alone, so that a missing column is found early."""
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
    body, first = chain(head[done:], lines), True
    while texts := _next_lines(body, BLOCK_CELLS // len(header.cells)):
        is_data = [_is_data(text, title, header) for text in texts]
        block = _Lines(done + 1 + np.flatnonzero(is_data), list(compress(texts, is_data)))
        done += len(texts)
        if block.texts:
            yield _cells(block, title, header, names, first)
            first = False


def _next_lines(lines: Iterator[str], count: int) -> list[str]:
    """Return the next `count` lines, or more if a quoted cell runs on past the last of them."""
    texts = list(islice(lines, count))
    quotes = sum(text.count('"') for text in texts if '"' in text)
    while quotes % 2 and len(texts) < 2 * count and (text := next(lines, "")):
        texts.append(text)
        quotes += text.count('"')
    return texts


def _is_filled(text: str) -> bool:
    return bool(text.replace('""', "").strip(BLANK)) and not DECORATION.match(text)


def _heads_row_names(text: str, title: str) -> bool:
    """Return whether a line is the heading of the row names, which pandas prints alone, left of all the others."""
    return text.strip().isidentifier() and len(text.rstrip()) < len(title) - len(title.lstrip(" "))


def _is_data(text: str, title: str, header: Header) -> bool:
    if text[0] == "#":  # a comment, unless it is a row that starts with "#1" or "#N/A"
        return text[1:2].isalnum() and text != title and len(split(text, header.separator)) == len(header.cells)
    # Files joined end to end repeat their header. The test for a digit is only there for speed.
    return text.lstrip("\ufeff") != title and (text[-2:-1].isdigit() or _is_filled(text))


def _cells(block: _Lines, title: str, header: Header, names: Sequence[str], first: bool) -> Block:
    wanted = len(header.cells)
    width = len(next(csv_rows(block.texts, header.separator)))
    columns, ragged = _parse(block, header.separator, width if abs(width - wanted) == 1 else wanted)
    if not ragged and (headings := _headings_for(columns, block, title, header, names, first)):
        blank = pa.chunked_array([pa.repeat("", len(columns[0]))])
        return Block(headings, [*columns, blank][: len(headings)], block.rows, header.separator)
    if header.separator == " " and (aligned := _by_position(block, title, header)):
        return Block(header.cells, aligned, block.rows, header.separator)
    odd = _parse(block, header.separator, wanted)[1][0]
    hint = "Write a missing value as NA"
    if odd.actual_columns > wanted:
        hint = f"Give every column a heading. A cell that holds {header.separator!r} needs double quotes round it"
    raise InputError(
        f"row {block.rows[odd.number - 1]} has {odd.actual_columns} cells but the header has {wanted}: "
        f"{odd.text[:80]!r}. {hint}"
    )


def _parse(block: _Lines, separator: str, width: int) -> tuple[list[pa.ChunkedArray], list[csv.InvalidRow]]:
    """Return the columns of the rows that have `width` cells, and a list of the rows that do not."""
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


def _headings_for(
    columns: list[pa.ChunkedArray], block: _Lines, title: str, header: Header, names: Sequence[str], first: bool
) -> list[str] | None:
    """Return a heading for each column, or None if the header's length differs from the rows' for no clear reason.

    Clear reasons are a separator that ends only one of them, a word that introduces the header, and R's row names.
    """
    cells, extra = header.cells, len(columns) - len(header.cells)
    if extra == 0 or (extra < 0 and not cells[-1]) or (extra > 0 and not columns[-1].to_pandas().str.strip().any()):
        return cells
    if extra > 0:
        return ["", *cells] if _are_row_names(columns[0].to_pandas().str.strip(), block, header, first) else None
    wanted = {"run", *map(name_key, names)}
    introduces = re.fullmatch(INTRODUCTION, cells[0]) or name_key(cells[-1]) in wanted
    return cells[1:] if title.lstrip().startswith("#") and introduces and name_key(cells[0]) not in wanted else None


def _are_row_names(cells: pd.Series, block: _Lines, header: Header, first: bool) -> bool:
    """Return whether first cells with no heading are all quoted, all text, or whole numbers that rise from 1."""
    if not cells.is_unique:
        return False
    # Quotes mark nothing where every cell has them.
    if all(text.lstrip().startswith('"') and text.count('"') <= 2 * len(header.cells) for text in block.texts):
        return True
    if cells.str.fullmatch(r"\d{1,15}").all():
        return bool(cells.astype(int).is_monotonic_increasing and (int(cells.iloc[0]) == 1 or not first))
    return not (cells.str.fullmatch(r"(?i)[-+−]?([\d.,]+([ed]?[-+]?\d+)?|inf)") | cells.str.lower().isin(MISSING)).any()


def _by_position(block: _Lines, title: str, header: Header) -> list[pa.ChunkedArray] | None:
    """Return the columns read by their alignment, or None if that does not give the header's cells.

    Aligned columns may hold blank cells, or text with spaces in it.
    """
    text = "".join([title, *block.texts]).expandtabs()
    table = pd.read_fwf(io.StringIO(text), header=None, infer_nrows=len(block.texts) + 1, dtype=str, na_filter=False)
    table = table.loc[:, table.iloc[0] != ""] if table.shape[1] > len(header.cells) else table
    if list(table.iloc[0]) != header.cells:
        return None
    return [pa.chunked_array([list(table[label][1:])], pa.string()) for label in table]
