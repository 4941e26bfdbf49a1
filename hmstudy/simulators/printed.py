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

# A second number is taken in with the first, so that a series is refused and not cut short.
ASSIGNMENT = r"""(?<![\w.])["']?{}["']?[ \t]*[=:][ \t]*((?:[^\s,;}}]|,(?=\d))+(?:,?[ \t]+[-+.]?\d\S*)?)"""
LINE_OF_TWO = r"^[ \t]*{}[ \t,;]+(\S+)[ \t]*$"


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
        pair = pattern.format(re.escape(name))
        if found := re.findall(pair, text, re.MULTILINE) or re.findall(pair, text * unique, re.MULTILINE | re.I):
            cells[name] = found[-1]
    return cells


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
