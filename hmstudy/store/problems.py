"""A problem as plain data, and back. The simulator is left out, except that a database's rows are kept."""

import math
from dataclasses import asdict
from typing import Any

import pandas as pd

from hmstudy.problem import Input, Problem, Target
from hmstudy.simulators.database import Database
from hmstudy.store.folder import Folder
from hmstudy.store.parquet import RowGroups, from_frame, open_parquet
from hmstudy.store.writing import DATABASE


def describe(problem: Problem) -> dict[str, Any]:
    return {
        "inputs": {name: _plain(limits) for name, limits in problem.inputs.items()},
        "targets": {name: _plain(target) for name, target in problem.targets.items()},
        "forecasts": list(problem.forecasts),
        "database": isinstance(problem.simulator, Database),
    }


def _plain(member: Input | Target) -> dict[str, Any]:
    # JSON has no infinity, which is how an interval is left open.
    return {key: str(value) if value in (math.inf, -math.inf) else value for key, value in asdict(member).items()}


def _numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: float(value) if isinstance(value, str) else value for key, value in fields.items()}


def restore(described: dict[str, Any], folder: Folder) -> Problem:
    return Problem(
        inputs={name: Input(**fields) for name, fields in described["inputs"].items()},
        targets={name: Target(**_numbers(fields)) for name, fields in described["targets"].items()},
        simulator=Database(read_database(folder)) if described["database"] and folder.exists(DATABASE) else None,
        forecasts=tuple(described["forecasts"]),
    )


def read_database(folder: Folder) -> pd.DataFrame:
    with folder.reading(DATABASE) as file:
        return open_parquet(file).read().to_pandas()


def keep_database(folder: Folder, problem: Problem) -> None:
    """Sizes are counted over a database's rows, so results are not whole without them."""
    if isinstance(problem.simulator, Database) and not folder.exists(DATABASE):
        rows = from_frame(problem.simulator.rows(problem))
        with folder.writing(DATABASE) as stream, RowGroups(stream, rows.schema) as writer:
            writer.add(rows)
