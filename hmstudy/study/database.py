"""Building a database: a simulator's runs at uniform random inputs. A larger one starts with the rows of a smaller."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.errors import InputError
from hmstudy.problem import Problem
from hmstudy.progress import Progress
from hmstudy.seeds import Seed
from hmstudy.simulators.database import MAX_ROWS
from hmstudy.simulators.running import all_runs_of, as_simulator, make_runs, still_to_run
from hmstudy.simulators.runs import runs_as_arrow, unmarked
from hmstudy.store import format1, lock
from hmstudy.store.databases import append_rows, built_as
from hmstudy.store.folder import Folder
from hmstudy.store.layout import parts_of
from hmstudy.store.parquet import row_groups
from hmstudy.store.problems import describe
from hmstudy.store.record import Record
from hmstudy.store.steps import name_of
from hmstudy.study.definition import Study
from hmstudy.workers import IN_PROCESS, Workers

BLOCK = 20_000
"""The number of runs that are designed, and held in memory, at once."""


@dataclass(frozen=True)
class UniformRuns:
    """The runs of a database, numbered from 1, as they are made into a record in ensembles `name`.0, `name`.1, ..."""

    problem_name: str
    source: Problem
    count: int
    seed: int
    name: str

    def __post_init__(self) -> None:
        if self.count > MAX_ROWS:
            raise InputError(f"a database of {self.count:,} runs is past the limit of {MAX_ROWS:,}")

    def ensembles(self, first: int = 1) -> dict[int, str]:
        """Name the ensemble of each block that has a run numbered `first` or more."""
        blocks = range((first - 1) // BLOCK, (self.count - 1) // BLOCK + 1) if first <= self.count else ()
        return {block: f"{self.name}.{block}" for block in blocks}

    def make(self, record: Record, workers: Callable[[], Workers], progress: Progress, first: int = 1) -> None:
        """Make those from `first` on that the record lacks. `workers` is called only if there are any."""
        seed, space, unchecked = Seed.of(self.seed).child("database"), self.source.space, True
        for block, ensemble in self.ensembles(first).items():
            design = space.from_cube(space.uniform(BLOCK, seed.child("design", block).rng()))
            design.insert(0, "run", np.arange(1, BLOCK + 1) + block * BLOCK)
            design, finished = design[design["run"].between(first, self.count)], record.runs(ensemble)
            left = len(still_to_run(self.source, design, finished))
            done = min(self.count, (block + 1) * BLOCK) - left
            progress("database runs", done, self.count)

            def keep(runs: pa.Table, ensemble: str = ensemble) -> None:
                nonlocal done, unchecked
                record.add_runs(ensemble, self.problem_name, runs)
                if unchecked:
                    unchecked = False
                    record.note_writes(self.problem_name, as_simulator(self.source.simulator).fingerprint())
                progress("database runs", done := min(done + len(runs), self.count), self.count)

            seen = self.source.outputs if design["run"].min() > 1 else ()
            make_runs(
                self.source,
                design,
                seed.child("simulate"),
                finished,
                keep,
                workers() if left else IN_PROCESS,
                seen,
                origin=record.fingerprints[self.problem_name].origin,
            )


@dataclass(frozen=True)
class DatabaseFile:
    """A database that stands alone. While it is built, its runs are in a record beside it."""

    source: Problem
    count: int
    seed: int
    folder: Folder
    name: str
    same_simulator: bool = False

    @classmethod
    def asked_for(
        cls, study: Study, path: Path | None = None, runs: int | None = None, same_simulator: bool = False
    ) -> "DatabaseFile":
        """Take what is not given from the study's `[database]`."""
        plan = study.database
        source, *others = [plan.source] if plan else study.problems.values()
        if others or source.simulator is None or all_runs_of(source) is not None:
            raise InputError("to build a database, the study needs one problem, with a function or command to run")
        if plan:
            path, runs = path or plan.path, runs or plan.runs
        if not (path and runs):
            raise InputError("give a file and --runs, or put path and runs under [database] in the study file")
        return cls(source, runs, study.seed, Folder(path.parent), path.name, same_simulator)

    def __str__(self) -> str:
        return self.folder.locate(self.name)

    @cached_property
    def _runs(self) -> UniformRuns:
        identity = name_of(
            str(self.seed), str(describe(self.source)["inputs"]), str(self.source.outputs), *self.source.constraints
        )
        return UniformRuns("", self.source, self.count, self.seed, identity)

    @cached_property
    def _parts(self) -> dict[str, str]:
        return as_simulator(self.source.simulator).fingerprint()

    @property
    def runs_left(self) -> int | None:
        """The number of runs that are still to be made.

        It is None if the file is somebody else's, or was built from another simulator, other inputs or another seed.
        """
        if not self.folder.exists(self.name):
            return self._runs.count
        identity, fingerprint, built = built_as(self.folder, self.name)
        ours = identity in (self._runs.name, format1.database_identity(self.source, self.seed))
        return (
            max(0, self.count - built)
            if ours and (self.same_simulator or not fingerprint.changes(self._parts))
            else None
        )

    def build(self, workers: Callable[[], Workers], progress: Progress) -> tuple[int, int]:
        """Make the runs that the file lacks. Returns how many it then has, and how many of those failed."""
        parts = self.folder.subfolder(parts_of(self.name))
        with lock.writing(parts), closing(Record(parts)) as record:
            if (left := self.runs_left) is None:
                raise InputError(
                    f"{self} exists, and was not built from this simulator, these inputs and this seed. "
                    "Choose another file or, if the simulator was edited but gives the same outputs, say so with "
                    "--same-simulator."
                )
            self._resume(parts, record)
            self._runs.make(record, workers, progress, first := self.count - left + 1)
            record.note_writes("", as_simulator(self.source.simulator).fingerprint())
            if left:
                append_rows(
                    self.folder, self.name, lambda: self._rows(record, first), self._runs.name, record.fingerprints[""]
                )
            # Runs of a larger build that was cut short, or of other inputs, are left for whoever made them.
            spare = any(
                name not in self._runs.ensembles().values() or record.runs(name)["run"].max() > self.count
                for name in record.batches
            )
        if not spare and format1.journal(parts).keys() <= self._format_1_names().keys():
            parts.remove()
        statuses = pd.concat(rows["status"].to_pandas() for rows in row_groups(self.folder, self.name, ["status"]))
        return len(statuses), int((statuses == "failed").sum())

    def _format_1_names(self) -> dict[str, str]:
        identity = format1.database_identity(self.source, self.seed)
        return {f"{identity}.{block}": ensemble for block, ensemble in self._runs.ensembles().items()}

    def _resume(self, parts: Folder, record: Record) -> None:
        """Check the simulator against that of the runs which are waiting, and take up any that format 1 left."""
        if record.has_worked() and not self.same_simulator:
            advice = (
                f"If its outputs are the same, give --same-simulator; if not, choose another file or delete {parts}."
            )
            record.fingerprints[""].require_same(self._parts, "the simulator", advice)
        earlier = built_as(self.folder, self.name)[1] if self.folder.exists(self.name) else record.fingerprints[""]
        earlier = replace(earlier, origin=record.fingerprints[""].origin)
        record.set_fingerprint("", earlier.before_runs(self._parts, self.same_simulator))
        names = self._format_1_names()
        for name, tables in format1.journal(parts).items():
            for runs in tables if name in names else ():
                record.add_runs(names[name], "", runs)

    def _rows(self, record: Record, first: int) -> Iterator[pa.Table]:
        for ensemble in self._runs.ensembles(first).values():
            runs = unmarked(record.runs(ensemble))
            yield runs_as_arrow(runs[runs["run"].between(first, self.count)])
