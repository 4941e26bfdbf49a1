"""Detection of a table's header line and its separator, from the column names that are wanted."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from unicodedata import normalize

from hmstudy.errors import InputError
from hmstudy.problem import find_column, name_key

SEPARATORS = ",;\t| "
SEARCHED_LINES = 500
NAMES_SHOWN = 30


@dataclass(frozen=True)
class Header:
    index: int
    """The position of the header among the lines that were searched."""
    separator: str
    cells: list[str]
    matches: int


def tidy(name: str) -> str:
    """Return a header cell as it looks, without single quotes or the apostrophe that we write before a formula sign."""
    visible = " ".join(normalize("NFC", name).replace("\ufeff", "").split())
    return re.sub(r"^'(?=[=+\-@])|^'(.+)'$", r"\1", visible)


def csv_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    lines = (" ".join(line.split()) for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split(line: str, separator: str) -> list[str]:
    return next(csv_rows([line], separator))


def find_header(lines: Sequence[str], names: Sequence[str]) -> Header:
    """Return the line that has the most of the wanted names, with its separator and cells.

    A title may hold the names too, so a line that is followed by numbers is preferred.
    """
    keys = {name_key(tidy(name)) for name in names}
    spaced = [re.escape(name) for name in sorted(names, key=len, reverse=True) if " " in name.strip()]
    best, best_rank = Header(0, ",", [], 0), (-1, False, 0.0)
    for index, line in enumerate(lines):
        following = lines[index + 1] if index + 1 < len(lines) else "0"
        before_numbers = bool(re.search(r"(^|[\s,;|\"])[-+−]?\.?\d", following))
        for separator in SEPARATORS:
            cells = _header_cells(line, separator, spaced)
            matches = len(keys.intersection(map(name_key, cells)))
            rank = (matches, before_numbers, matches / max(1, len(cells))) if matches else (0, False, len(cells))
            if rank > best_rank and not _only_padding_differs(best, index, cells):
                best, best_rank = Header(index, separator, cells, matches), rank
        if best.matches == len(keys) and best.index < index - 3 and best_rank[1]:
            break
    return best


def _header_cells(line: str, separator: str, spaced_names: list[str]) -> list[str]:
    line = re.sub(r"^\s*#+(?![,;\t|])", "", line)  # NumPy writes its header as a comment
    if separator == " " and spaced_names:
        line = re.sub(rf"(?i)(?<!\S)({'|'.join(spaced_names)})(?!\S)", r'"\1"', line)
    return [tidy(cell) for cell in split(line, separator)]


def _only_padding_differs(best: Header, index: int, cells: list[str]) -> bool:
    """Return whether `cells` is the best header less an unnamed first or last column.

    That difference is no reason to split a tab-separated line at its spaces.
    """
    return index == best.index and cells == [cell for cell in best.cells if cell] and "" not in best.cells[1:-1]


def locate(
    cells: Sequence[str], required: Sequence[str], optional: Sequence[str], exact: bool = False
) -> dict[str, int]:
    """Return the position of each name that is among the cells. With `exact`, its case must match too."""
    spellings = {tidy(name) for name in (*required, *optional)}
    alike: dict[str, list[str]] = {}
    for cell in cells:
        alike.setdefault(name_key(cell), []).append(cell)
    positions = {}
    for name in (*required, *optional):
        wanted = tidy(name)
        # `R` does not stand in for `r` when both are wanted.
        free = [cell for cell in alike.get(name_key(wanted), []) if cell == wanted or not (exact or cell in spellings)]
        if (found := find_column(free, wanted)) is not None:
            positions[name] = cells.index(str(found))
    if missing := [name for name in required if name not in positions]:
        raise InputError(_missing_message(missing, [cell for cell in cells if cell], spellings))
    return positions


def _missing_message(missing: list[str], cells: list[str], taken: set[str]) -> str:
    close = get_close_matches(missing[0], [cell for cell in cells if cell not in taken], n=1)
    hint = f" (is {close[0]!r} meant to be {missing[0]!r}?)" if close else ""
    return f"no column {_listed(missing)}{hint}; the columns found are {_listed(cells)}"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(repr(name[:60]) for name in names[:NAMES_SHOWN]) + more
