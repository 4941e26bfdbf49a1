"""The lookup of a problem's inputs and outputs among the columns of a table."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array


def name_key(name: Hashable) -> str:
    """Return a form of a name for comparisons that ignore case and treat spaces and underscores alike."""
    return re.sub(r"[\s_]+", " ", str(name).strip()).casefold()


def find_column(columns: Iterable[Hashable], name: str) -> Hashable | None:
    """Return the label of the column called `name`, or None. An exact spelling wins, so `r` and `R` can differ."""
    labels = list(columns)
    found = [label for label in labels if str(label).strip() == str(name).strip()]
    found = found or [label for label in labels if name_key(label) == name_key(name)]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns match {name!r}: {', '.join(map(repr, found))}. Keep one.")
    return found[0] if found else None


def numeric_columns(
    table: pd.DataFrame, names: Sequence[str], readers: Mapping[str, Callable[[pd.Series, str], Array]] | None = None
) -> list[Array]:
    """Return the named columns as arrays of floats, with NaN for missing cells. `readers` convert those of text."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a DataFrame with columns {', '.join(names)}, not {type(table).__name__}")
    # Indexing a DataFrame by column costs more than predicting at a few points does.
    if (
        not readers
        and table.size <= 10_000
        and table.columns.tolist() == list(names)
        and (block := table.to_numpy()).dtype == float
    ):
        return list(block.T)
    exact = table.columns if table.columns.is_unique else ()
    columns = []
    for name in names:
        # A column that is another name's exact spelling is never borrowed.
        others = (label for label in table.columns if label == name or str(label).strip() not in set(names) - {name})
        label = name if name in exact else find_column(others, name)
        if label is None:
            raise InputError(f"no column {name!r}; the table has {', '.join(map(str, table.columns[:40]))}")
        column = table[label]
        if readers and name in readers:
            columns.append(readers[name](column, name))
            continue
        try:
            columns.append(column.to_numpy(float) if column.dtype == float else column.to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError):
            row = int(np.argmax(pd.to_numeric(column, errors="coerce").isna() & column.notna()))
            raise InputError(f"column {name!r}, row {row + 1}: {column.iloc[row]!r} is not a number") from None
    return columns
