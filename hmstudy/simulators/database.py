"""A table of existing runs that stands in for the simulator."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.nroy.domains import Domain, Rows
from hmstudy.problem import Problem
from hmstudy.simulators.ensemble import Source, read_ensemble, within_problem
from hmstudy.simulators.protocol import Batch, Outcomes, Simulator

MAX_ROWS = 5_000_000


@with_explanations
class Database(Simulator):
    """A table of finished runs as the simulator. Designs are drawn from its rows, and sizes are counted over them.

    Rows outside the inputs' ranges, or that break a constraint, are left out. To use all of a small ensemble at once,
    give it to `HistoryMatch.add` instead.

    Args:
        source: A DataFrame, or the path of a table, with a column for each input and output and up to 5,000,000 rows.
        columns: A dict from the problem's names to the table's, where they differ.

    Example:
        >>> import hmstudy as hm
        >>> import pandas as pd
        >>> table = pd.DataFrame({"a": range(101)}).eval("flux = 2 * a")
        >>> simulator = hm.Database(table, columns={"y": "flux"})
        >>> problem = hm.Problem({"a": hm.Input(0, 100)}, {"y": hm.Target(100, sd=1)}, simulator)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> sorted(match.nroy.sample(10)["a"])
        [49.0, 50.0, 51.0]
    """

    batch_size, needs_workers = MAX_ROWS, False

    def __init__(self, source: Source, columns: Mapping[str, str] | None = None) -> None:
        self.source = source
        self.columns = dict(columns or {})
        # Pickled with the object, so that workers need not see the file.
        self._rows: dict[tuple[str, ...], pd.DataFrame] = {}
        self._read_under: dict[tuple[str, ...], object] = {}
        self._allowed: dict[tuple[object, ...], pd.DataFrame] = {}

    def __repr__(self) -> str:
        return f"Database({f'{len(self.source):,} rows' if isinstance(self.source, pd.DataFrame) else self.source})"

    def all_runs(self, problem: Problem) -> pd.DataFrame:
        """Return the rows that the `problem` allows, with the inputs, the outputs and then the other columns."""
        space = problem.space
        key: tuple[object, ...] = (
            *problem.inputs.items(),
            *space.spans.items(),
            *problem.outputs,
            *problem.constraints,
        )
        key += (*problem.missing, *problem.fields.values())
        if key not in self._allowed:
            rows = self.every_row(problem)
            if not (allowed := within_problem(space, rows)).any():
                raise InputError("no row of the database is within the inputs' ranges and meets the constraints")
            self._allowed[key] = rows if allowed.all() else rows[allowed].reset_index(drop=True)
        return self._allowed[key]

    def every_row(self, problem: Problem) -> pd.DataFrame:
        names = (*problem.inputs, *problem.outputs)
        if names not in self._rows or self._read_under.get(names) != (problem.missing, problem.fields):
            self._read_under[names] = problem.missing, problem.fields
            if unknown := [name for name in self.columns if name not in names]:
                raise InputError(f"the database's columns rename {unknown[0]!r}, which is not in {', '.join(names)}")
            self._rows[names] = read_ensemble(
                problem, self.source, problem.outputs, columns=self.columns, max_rows=MAX_ROWS, wider=True
            )
        return self._rows[names]

    def check(self, problem: Problem) -> None:
        self.all_runs(problem)

    def domain(self, problem: Problem) -> Domain:
        return Rows(problem.space, self.all_runs(problem))

    def run(self, batch: Batch) -> Iterator[Outcomes]:
        """Look up the runs of a `batch`. A point's replicates are used in turn, and any it lacks are left out."""
        names, rows = list(batch.inputs), self._rows[*batch.inputs, *batch.outputs]
        rows = rows[rows[names[0]].isin(batch.inputs[names[0]])]
        asked, held = (
            pd.MultiIndex.from_arrays([*(table[name] for name in names), table.groupby(names).cumcount()])
            for table in (pd.DataFrame(batch.inputs), rows)
        )
        places = held.get_indexer(asked)
        found = rows.iloc[places[places >= 0]]
        yield Outcomes(batch[np.flatnonzero(places >= 0)], {name: column.to_numpy() for name, column in found.items()})
