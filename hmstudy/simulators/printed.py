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

ASSIGNMENT = r"""(?<![\w.])["']?{}["']?[ \t]*[=:][ \t]*(\S*[^\s,;}}])"""
LINE_OF_TWO = r"^[ \t]*{}[ \t,;]+(\S+)[ \t]*$"


def read_outputs(path: Path, names: Sequence[str]) -> dict[str, float]:
    """From JSON, `name = value` pairs (the last of each counts), a table of one row, or a number by itself."""
    if not path.is_file():
        raise InputError(f"the program wrote no {path.name}")
    with open_text(path) as file:
        text = file.read()
    cells = _from_json(text, names) or _from_pairs(text, names, ASSIGNMENT)
    if not cells and len(names) == 1 and len(text.split()) == 1 and "," not in text:
        cells = {names[0]: text}
    if not cells:
        return _from_table(path, names) or _floats(_from_pairs(text, names, LINE_OF_TWO), path, names)
    return _floats(cells, path, names)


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


def _floats(cells: dict[str, str], path: Path, names: Sequence[str]) -> dict[str, float]:
    if not cells:
        wanted = ", ".join(names[:10])
        raise InputError(
            f"{path.name} has no {wanted}; write JSON, lines like '{names[0]} = 1.5', or a table of one row"
        )
    columns = {name: pa.chunked_array([[cell.strip()]]) for name, cell in cells.items()}
    try:
        return {name: values[0] for name, values in to_floats(columns, np.ones(1, int), "", ()).items()}
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
