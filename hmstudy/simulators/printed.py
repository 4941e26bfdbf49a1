"""The outputs of one run, from what its program printed or wrote."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from hmstudy.errors import InputError
from hmstudy.problem import find_column
from hmstudy.tables import read_table
from hmstudy.tables.decoding import open_text
from hmstudy.tables.numbers import to_floats

# The name comes before the checks of what precedes it, which makes a long log quick to search.
# A second number is taken in with the first, so that a series is refused and not cut short.
ASSIGNMENT = (
    r"{0}(?<![\w.]{0})(?<!\w[-/]{0})"
    r"""["']?[ \t]*[=:][ \t]*((?:[^\s,;}}]|,(?=\d))+(?:,?[ \t]+[-+.]?\d\S*)?)"""
)
LINE_OF_TWO = r"^[ \t]*{0}[ \t,;]+(\S+)[ \t]*$"


def read_outputs(path: Path, names: Sequence[str]) -> dict[str, float]:
    """From JSON, `name = value` pairs (the last of each counts), a table of one row, or a number by itself."""
    if not path.is_file():
        raise InputError(f"the program wrote no {path.name}")
    with open_text(path) as file:
        text = file.read()
    found = (
        _numbers(_from_json(text, names) or _from_pairs(text, names, ASSIGNMENT))
        or _from_table(path, names)
        or _numbers(_from_pairs(text, names, LINE_OF_TWO))
        or _numbers({names[0]: text} if len(names) == 1 and text.strip() and "," not in text else {})
    )
    if not found:
        raise InputError(
            f"{path.name} has no number for {', '.join(names[:10])}; it ends {text.strip()[-80:]!r}. "
            f"Write JSON, lines like '{names[0]} = 1.5', or a table of one row"
        )
    return found


def _from_json(text: str, names: Sequence[str]) -> dict[str, str]:
    with suppress(ValueError):
        if isinstance(values := json.loads(text), dict):
            spare = [key for key in values if key not in names]
            keys = {name: name if name in values else find_column(spare, name) for name in names}
            # R writes a number as a list of one.
            return {name: str(values[key]).strip("[]") for name, key in keys.items() if key is not None}
    return {}


def _from_pairs(text: str, names: Sequence[str], pattern: str) -> dict[str, str]:
    cells = {}
    for name in names:
        unique = sum(other.casefold() == name.casefold() for other in names) == 1
        # `net flux = 2` says nothing of `flux` when both are outputs.
        longer = [other for other in names if other.casefold().endswith(f" {name.casefold()}")]
        pair = pattern.format(re.escape(name) + "".join(f"(?<!(?i:{re.escape(other)}))" for other in longer))
        if found := list(re.finditer(pair, text, re.M)) or list(re.finditer(pair, text * unique, re.M | re.I)):
            _refuse_rivals(name, found)
            cells[name] = found[-1][1]
    return cells


def _refuse_rivals(name: str, found: list[re.Match[str]]) -> None:
    """After `y = 1`, `final y = 2` would be the output and `mean y = 2` would not, and only their writer knows."""
    last = found[-1]
    if (word := _word_before(last)) and any(each[1] != last[1] and not _word_before(each) for each in found):
        raise InputError(
            f"both '{name}' and '{word} {name}' are given a value; print the output last, by its name alone"
        )


def _word_before(pair: re.Match[str]) -> str:
    word = re.search(r"\b([^\W\d]+)[ \t]+\Z", pair.string[max(pair.start() - 80, 0) : pair.start()])
    return word[1] if word else ""


def _from_table(path: Path, names: Sequence[str]) -> dict[str, float]:
    try:
        table = read_table(path, names)
    except InputError:
        return {}
    if len(table) > 1:
        raise InputError(f"{path.name} is a table of {len(table):,} rows; a run gives one value for each output")
    return table.iloc[0].to_dict()


def _numbers(cells: dict[str, str]) -> dict[str, float]:
    """Of those cells that hold one."""
    numbers = {}
    for name, cell in cells.items():
        with suppress(InputError):
            # No program groups thousands, so a comma is read as it would be between semicolons.
            numbers[name] = to_floats({name: pa.chunked_array([[cell.strip()]])}, np.ones(1), ";", ())[name][0]
    return numbers
