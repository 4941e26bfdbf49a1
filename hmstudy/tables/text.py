"""Lines of text to blocks of text cells, each row with the number that it has in the file."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from hmstudy.errors import InputError
from hmstudy.problem import Array
from hmstudy.tables.header import SEARCHED_LINES, Header, csv_rows, find_header, split

BLOCK_CELLS = 1_000_000
BLANK = ' \t\r\n\xa0\x1a,;|"'
# Code fences, and the rules that tools draw under a header.
DECORATION = re.compile(r"```|[-=+|:\s]*[-=]{3}[-=+|:\s]*$")
TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}

Line = tuple[int, str]


@dataclass(frozen=True)
class Block:
    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: Array
    separator: str = ""


def text_blocks(lines: Iterable[str], names: Sequence[str]) -> Iterator[Block]:
    """At least one block, so that a header with no rows under it still shows its names."""
    filled = (line for line in enumerate(lines, 1) if line[1].strip(BLANK) and not DECORATION.match(line[1]))
    head = list(islice(filled, SEARCHED_LINES))
    if not head:
        raise InputError("the file is empty")
    header = find_header([text for _, text in head], names)
    yield Block(header.cells, [pa.chunked_array([], pa.string())] * len(header.cells), np.empty(0, int))

    title = head[header.index][1]
    body = (line for line in chain(head[header.index + 1 :], filled) if _is_data(line[1], title, header))
    while block := list(islice(body, BLOCK_CELLS // len(header.cells))):
        # A quoted cell may run over the end of the block.
        open_quote = sum(text.count('"') for _, text in block) % 2
        while open_quote and (line := next(body, None)):
            block.append(line)
            open_quote ^= line[1].count('"') % 2
        _refuse_totals(block[-1], header)
        yield Block(header.cells, _cells(block, title, header), np.array([row for row, _ in block]), header.separator)


def _is_data(text: str, title: str, header: Header) -> bool:
    if text[0] == "#":  # a comment, unless it is a row that starts with "#1" or "#N/A"
        return text[1:2].isalnum() and len(split(text, header.separator)) == len(header.cells)
    return text != title  # files joined end to end repeat their header


def _refuse_totals(last: Line, header: Header) -> None:
    first_cell = next(filter(None, split(last[1], header.separator)), "")
    if first_cell.strip(": ").casefold() in TOTALS:
        raise InputError(f"row {last[0]} is labelled {first_cell!r}, so it looks like a summary, not a run; delete it")


def _cells(block: list[Line], title: str, header: Header) -> list[pa.ChunkedArray]:
    wanted = len(header.cells)
    width = len(next(csv_rows((text for _, text in block), header.separator)))
    width = width if abs(width - wanted) == 1 else wanted
    columns, ragged = _parse(block, header.separator, width)
    if not ragged and (fitted := _fit_to_header(columns, header)):
        return fitted
    if header.separator == " " and (aligned := _by_position(block, title, header)):
        return aligned
    row, text = (_parse(block, header.separator, wanted)[1] or block)[0]
    count = len(split(text, header.separator))
    hint = "Write a missing value as NA"
    if count > wanted:
        hint = f"A number or a text that holds {header.separator!r} needs double quotes round it"
    raise InputError(f"row {row} has {count} cells but the header has {wanted}: {text.strip()[:80]!r}. {hint}")


def _parse(block: list[Line], separator: str, width: int) -> tuple[list[pa.ChunkedArray], list[Line]]:
    """The columns of the rows that have `width` cells, and the rows that do not."""
    if separator == " ":
        text = "".join(" ".join(line.split()) + "\n" for _, line in block)
    else:
        text = "".join(line for _, line in block).replace(f'{separator} "', f'{separator}"') + "\n"
    ragged = []

    def note(row: csv.InvalidRow) -> str:
        ragged.append((block[row.number - 1][0], row.text))
        return "skip"

    labels, data = [str(position) for position in range(width)], text.encode()
    table = csv.read_csv(
        io.BytesIO(data),
        csv.ReadOptions(column_names=labels, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=note),
        csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
    )
    # An unclosed quote would swallow the rows after it.
    if len(table) + len(ragged) < len(block) and text.count('"') % 2:
        row = next(row for row, line in block if line.count('"') % 2)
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


def _by_position(block: list[Line], title: str, header: Header) -> list[pa.ChunkedArray] | None:
    """Aligned columns may hold blank cells, or text with spaces in it."""
    text = "".join([title, *(line for _, line in block)]).expandtabs()
    table = pd.read_fwf(io.StringIO(text), header=None, infer_nrows=len(block) + 1, dtype=str, na_filter=False)
    table = table.loc[:, table.iloc[0] != ""] if table.shape[1] > len(header.cells) else table
    if list(table.iloc[0]) != header.cells:
        return None
    return [pa.chunked_array([list(table[label][1:])], pa.string()) for label in table]
