"""What a job tells the driver, which alone writes to the results folder."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import pandas as pd

from hmstudy.matching.history import History
from hmstudy.simulators.running import simulate
from hmstudy.store.journal import pack_runs
from hmstudy.workers import Workers


@dataclass(frozen=True)
class Ran:
    """Simulator runs have finished."""

    journal_name: str
    count: int
    packed: bytes


@dataclass(frozen=True)
class Stored:
    """The branch's next wave is ready to be stored."""

    packed: bytes


@dataclass(frozen=True)
class Stopped:
    """The branch has no next wave: it has failed for good, or come to a natural end."""

    cause: str
    failed: bool


Event = Ran | Stored | Stopped
Progress = Callable[[str, int, int | None], None]
"""Told what is being counted, how many are done, and how many there will be."""


def simulate_rest(
    history: History, design: pd.DataFrame, name: str, journal: dict[str, pd.DataFrame], workers: Workers, draw: int = 0
) -> Generator[Ran, None, pd.DataFrame]:
    """Make the runs of a design that the journal lacks, telling of each batch at once. Returns all, in order."""
    batches = [journal[name]] if name in journal else []
    rest = design[~design["run"].isin(batches[0]["run"])] if batches else design
    seed = history.seed.child("simulate", history.next_wave, *([draw] if draw else []))
    for runs in simulate(history.problem, rest, seed, workers, proven=bool(history.waves or batches or draw)):
        yield Ran(name, len(runs), pack_runs(runs))
        batches.append(runs)
    return pd.concat(batches).sort_values("run", ignore_index=True)
