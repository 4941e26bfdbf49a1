"""Conversion of a table's cells to floats. A cell that has no single reading is refused, by column and row."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hmstudy.errors import InputError
from hmstudy.problem import Array
from hmstudy.problem.coordinates import as_numbers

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
            floats[name] = _plain_floats(column)
    spelled = {name: _respell(columns[name], name in switches) for name in columns if name not in floats}
    if any(cells.str.contains(",", regex=False).any() for cells in spelled.values()):
        # What a comma or a point means is a fact about the whole file, plain-looking columns included.
        spelled |= {name: _respell(columns[name], False) for name in floats if pa.types.is_string(columns[name].type)}
        spelled = dict(_with_points(spelled, rows, separator))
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


def as_numbers_or_text(column: pd.Series) -> Array:
    """Return a column that was not asked for by name, as floats if that loses nothing, and otherwise as it is."""
    if pd.api.types.is_float_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    cells = column.to_numpy(object, na_value=None)
    if pd.api.types.infer_dtype(cells) != "string":
        return cells
    text = pa.chunked_array([pa.array(cells, pa.string())])
    # Leading zeros, or more digits than a float holds, make a label.
    if not pc.any(pc.match_substring_regex(text, r"^\s*(0\d+|\d{16,})\s*$")).as_py():
        with suppress(InputError):
            return to_floats({"": text}, np.arange(len(cells)), "", ())[""]
    return np.array([cell or None for cell in cells], object)


def as_numbers_or_dates(column: pd.Series) -> Array:
    """Return a column as floats, with ISO dates as days since 1970. Raises InputError if it holds anything else."""
    cells = as_numbers_or_text(column)
    if pd.api.types.infer_dtype(cells) == "string":
        with suppress(InputError):  # Coordinates such as 001 are numbers, though labels are not.
            return to_floats({"": pa.chunked_array([pa.array(cells, pa.string())])}, np.arange(len(cells)), "", ())[""]
        try:
            cells = pd.to_datetime(cells, format="ISO8601", utc=True).tz_localize(None).to_numpy()
        except ValueError:
            raise InputError(f"column {column.name!r} must hold numbers, or dates written as 2024-12-31") from None
    return as_numbers(f"column {column.name!r}", cells)


def _plain_floats(column: pa.ChunkedArray) -> Array:
    """Convert a column of plainly written numbers, as nearly all are, to floats. Arrow raises an error for others."""
    if pa.types.is_string(column.type):
        column = pc.ascii_trim_whitespace(column)
        column = pc.if_else(pc.is_in(column, pa.array(["", "NA"])), None, column)
    return pc.cast(column, pa.float64(), safe=False).to_numpy()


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


def _with_points(columns: dict[str, pd.Series], rows: Array, separator: str) -> Iterator[tuple[str, pd.Series]]:
    """Yield each column's name and its cells, rewritten with a decimal point and no thousands separators.

    1,234 and 1.234 can each be read two ways, so other cells of the column, or else of the file, must show which is
    meant.
    """
    forms = {
        name: (cells.str.fullmatch(WITH_POINT), cells.str.fullmatch(WITH_COMMA)) for name, cells in columns.items()
    }
    proofs = {name: {".": point & ~comma, ",": comma & ~point} for name, (point, comma) in forms.items()}
    shown = {name: [mark for mark in ".," if proof[mark].any()] for name, proof in proofs.items()}
    in_file = sorted(set().union(*shown.values())) or [","] * (separator == ";")
    groups = {
        mark: any(cells[proofs[name][decimal]].str.contains(mark, regex=False).any() for name, cells in columns.items())
        for mark, decimal in (".,", ",.")
    }
    for name, cells in columns.items():
        (point, comma), decimal = forms[name], shown[name] or in_file
        for mark in ",.":
            doubtful = point & comma & cells.str.contains(mark, regex=False)
            if doubtful.any() and decimal != [mark] and not (len(decimal) == 1 and groups[mark]):
                at = int(np.argmax(doubtful))
                raise InputError(
                    f"column {name!r}, row {rows[at]}: in {cells[at]!r}, {mark!r} could mark decimals or thousands. "
                    "Save the file with one decimal mark and no thousands separators"
                )
        by_comma = comma & (~point | (decimal == [","]))
        cells = cells.mask(by_comma, cells.str.replace(".", "").str.replace(",", "."))
        yield name, cells.mask(point & ~by_comma, cells.str.replace(",", ""))
