"""Detection of summary rows in a table, such as totals and means, which would otherwise be taken for runs."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hmstudy.errors import InputError
from hmstudy.problem import Array

SUMMARY = (
    r"(?i)^\s*((grand |sub)?totals?|sum|count|(ensemble )?means?|averages?|avg|median|min(imum)?|max(imum)?|var(iance)?"
    r"|s\.?[de]\.?m?|std?[ ._]*(dev|err)?|standard[ _](deviation|error)|(25|50|75)%)"
    r"(\s*\(.*\))?[\s.:]*$"
)
EDGE_ROWS = 15


def refuse_summaries(columns: Sequence[Any], rows: Array) -> None:
    """Raise InputError if a row near either end has a label such as `mean` or `sd`, in any of these Arrow columns.

    A word that a column has several times is one of its values, and no such label.
    """
    for column in (each for each in columns if pa.types.is_string(each.type) or pa.types.is_large_string(each.type)):
        for start in (0, max(len(column) - EDGE_ROWS, 0)):
            edge = column[start : start + EDGE_ROWS]
            for at in pc.indices_nonzero(pc.match_substring_regex(edge, SUMMARY)).to_pylist():
                if pc.sum(pc.equal(column, edge[at])).as_py() == 1:
                    raise InputError(
                        f"row {rows[start + at]} is labelled {edge[at].as_py().strip()!r}, so it looks like a summary, "
                        "not a run. Delete it or, if it is a run, give it another label"
                    )
