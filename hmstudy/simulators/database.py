"""A table of existing runs that stands in for the simulator."""

from collections.abc import Mapping
from hashlib import sha256

import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Problem
from hmstudy.simulators.ensemble import Source, read_ensemble

MAX_ROWS = 5_000_000


class Database:
    """Designs are drawn from the rows of a file or DataFrame, and sizes are counted over them.

    `columns` maps the problem's names to the table's, where they differ.
    """

    def __init__(self, source: Source, columns: Mapping[str, str] | None = None) -> None:
        self.source = source
        self.columns = dict(columns or {})
        # Pickled with the object, so that workers need not see the file.
        self._rows: dict[tuple[str, ...], pd.DataFrame] = {}

    def __repr__(self) -> str:
        return f"Database({f'{len(self.source):,} rows' if isinstance(self.source, pd.DataFrame) else self.source})"

    def rows(self, problem: Problem) -> pd.DataFrame:
        """Inputs and outputs."""
        names = (*problem.inputs, *problem.outputs)
        if names not in self._rows:
            if unknown := [name for name in self.columns if name not in names]:
                raise InputError(f"the database's columns rename {unknown[0]!r}, which is not in {', '.join(names)}")
            table = read_ensemble(problem, self.source, problem.outputs, columns=self.columns, max_rows=MAX_ROWS)
            self._rows[names] = table[list(names)]
        return self._rows[names]

    def look_up(self, problem: Problem, design: pd.DataFrame) -> pd.DataFrame:
        """The design with its outputs. Replicates are handed out in turn, and those that a point lacks left out."""
        names, rows = problem.space.names, self.rows(problem)
        rows = rows.loc[rows[names[0]].isin(design[names[0]]), [*names, *problem.outputs]]
        asked, held = (table.assign(replicate=table.groupby(names).cumcount()) for table in (design, rows))
        return asked.merge(held, on=[*names, "replicate"]).drop(columns="replicate")

    def fingerprint(self, problem: Problem) -> str:
        return sha256(self.rows(problem).to_numpy(float).tobytes()).hexdigest()
