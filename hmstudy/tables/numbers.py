"""Cells to floats. A cell is read one way, or refused by column and row."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hmstudy.errors import InputError
from hmstudy.problem import Array

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "+nan", "null", "none", "missing"]
SWITCH_WORDS = {"true": "1", "on": "1", "yes": "1", "t": "1", "false": "0", "off": "0", "no": "0", "f": "0"}
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
WITH_POINT = r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?(e[-+]?\d+)?"
WITH_COMMA = r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[-+]?\d+)?"


def to_floats(
    columns: dict[str, pa.ChunkedArray], rows: Array, separator: str, switches: Collection[str]
) -> dict[str, Array]:
    floats = {}
    for name, column in columns.items():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not pa.types.is_temporal(column.type):
                floats[name] = pc.cast(column, pa.float64(), safe=False).to_numpy()
    spelled = {name: _respell(columns[name], name in switches) for name in columns if name not in floats}
    if any(cells.str.contains(",", regex=False).any() for cells in spelled.values()):
        # What a comma or a point means is a fact about the whole file, plain-looking columns included.
        spelled |= {name: _respell(columns[name], False) for name in floats if pa.types.is_string(columns[name].type)}
        spelled = _settle_marks(spelled, rows, separator)
    for name, cells in spelled.items():
        missing = cells.isin(MISSING)
        bad = ~(missing | cells.str.fullmatch(NUMBER))
        if bad.any():
            at = int(np.argmax(bad))
            raise InputError(
                f"column {name!r}, row {rows[at]}: {str(columns[name][at])[:60]!r} is not a number. "
                "Mend it, write NA for a missing value, or delete the row if it holds units or notes"
            )
        floats[name] = pc.cast(pa.array(cells.mask(missing)), pa.float64()).to_numpy(zero_copy_only=False)
    return {name: floats[name] for name in columns}


def _respell(column: pa.ChunkedArray, switch: bool) -> pd.Series:
    cells = pc.utf8_lower(pc.cast(column, pa.string()).fill_null("")).to_pandas().str.strip(' \t\xa0"')
    for pattern, replacement in (
        ("[−–]", "-"),
        ("(\\d)[\xa0\u202f\u2009'](\\d{3})", r"\1\2"),  # spaces between thousands
        (r"([\d.,])d([-+]?\d+)$", r"\1e\2"),  # Fortran: 1.0D-3
        (r"([.,]\d+)([-+]\d{3})$", r"\1e\2"),  # Fortran leaves the letter out of 1.0E-100
    ):
        cells = cells.str.replace(pattern, replacement, regex=True)
    return cells.replace(SWITCH_WORDS) if switch else cells


def _settle_marks(columns: dict[str, pd.Series], rows: Array, separator: str) -> dict[str, pd.Series]:
    """Rewrite with decimal points. 1,234 and 1.234 can be read two ways, so other cells must show which is meant."""
    cells = pd.concat(columns)
    point, comma = cells.str.fullmatch(WITH_POINT), cells.str.fullmatch(WITH_COMMA)
    proofs = {".": cells[point & ~comma], ",": cells[comma & ~point]}
    decimal = [mark for mark, proof in proofs.items() if len(proof)] or [","] * (separator == ";")
    for mark in ",.":
        open_to_doubt = point & comma & cells.str.contains(mark, regex=False)
        is_decimal = decimal == [mark]
        is_grouping = len(decimal) == 1 and proofs[decimal[0]].str.contains(mark, regex=False).any()
        if open_to_doubt.any() and not (is_decimal or is_grouping):
            name, at = open_to_doubt.idxmax()
            raise InputError(
                f"column {name!r}, row {rows[at]}: in {cells[name, at]!r}, {mark!r} could mark decimals or thousands. "
                "Save the file with one decimal mark and no thousands separators"
            )
    by_comma = comma & (~point | (decimal == [","]))
    cells = cells.mask(by_comma, cells.str.replace(".", "").str.replace(",", "."))
    cells = cells.mask(point & ~by_comma, cells.str.replace(",", ""))
    return {name: cells[name] for name in columns}
