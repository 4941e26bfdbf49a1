"""The writing of CSV in UTF-8, with every float in full and no text that a spreadsheet would run as a formula."""

import csv
import io
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from hmstudy.files.numbers import NUMBER

FORMULA_START = r"\s*[=+\-@]|[\t\r]"


def write_csv(table: pd.DataFrame, file: BinaryIO, *, header: bool = True) -> None:
    if header:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(_defuse(pd.Series(table.columns)))
        file.write(line.getvalue().encode())
    columns = [
        pa.array(column if pd.api.types.is_numeric_dtype(column) else _defuse(column)) for _, column in table.items()
    ]
    rows = io.BytesIO()
    arrow_csv.write_csv(
        pa.table(columns, names=[""] * len(columns)), rows, arrow_csv.WriteOptions(include_header=False)
    )
    file.write(rows.getbuffer())


def _defuse(cells: pd.Series) -> pd.Series:
    text = cells.astype("str")
    is_formula = text.str.match(FORMULA_START) & ~text.str.fullmatch(rf"\s*{NUMBER}\s*", case=False)
    return text.mask(is_formula, "'" + text)
