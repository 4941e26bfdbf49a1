"""Building a database: a simulator's runs at uniform random inputs. A larger one starts with the rows of a smaller."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Problem
from hmstudy.seeds import Seed
from hmstudy.simulators.database import MAX_ROWS, Database
from hmstudy.simulators.running import fingerprint, simulate
from hmstudy.store import lock
from hmstudy.store.databases import append_runs, built_as, count_failed, parts_of
from hmstudy.store.folder import Folder
from hmstudy.store.journal import Journal, pack_runs
from hmstudy.store.problems import describe
from hmstudy.study.events import Progress
from hmstudy.study.file import Study
from hmstudy.study.plan import name_of
from hmstudy.workers import Workers

BLOCK = 20_000
"""Runs that are designed, and held in memory, at once."""


@dataclass(frozen=True)
class Build:
    source: Problem
    runs: int
    seed: int
    folder: Folder
    name: str

    def __post_init__(self) -> None:
        if self.runs > MAX_ROWS:
            raise InputError(f"a database of {self.runs:,} runs is past the limit of {MAX_ROWS:,}")

    @classmethod
    def asked_for(cls, study: Study, path: Path | None = None, runs: int | None = None) -> "Build":
        """What is not given comes from the study's [database]."""
        plan = study.database
        source, *others = [plan.source] if plan else study.problems.values()
        if others or source.simulator is None or isinstance(source.simulator, Database):
            raise InputError("to build a database, the study needs one problem, with a function or command to run")
        if plan:
            path, runs = path or plan.path, runs or plan.runs
        if not (path and runs):
            raise InputError("give a file and --runs, or put path and runs under [database] in the study file")
        return cls(source, runs, study.seed, Folder(path.parent), path.name)

    def __str__(self) -> str:
        return self.folder.locate(self.name)

    @cached_property
    def _identity(self) -> str:
        inputs = describe(self.source)["inputs"]
        return name_of(str(self.seed), str(inputs), str(self.source.outputs), fingerprint(self.source))

    @property
    def runs_left(self) -> int | None:
        """None if the file is somebody else's, or was built from another simulator, other inputs or another seed."""
        identity, built = built_as(self.folder, self.name) if self.folder.exists(self.name) else (self._identity, 0)
        return max(0, self.runs - built) if identity == self._identity else None

    def run(self, workers: Callable[[], Workers], progress: Progress) -> tuple[int, int]:
        """Returns how many runs the file has, and how many of them failed. `workers` is called only at need."""
        parts = self.folder.subfolder(parts_of(self.name))
        with lock.writing(parts):
            if (left := self.runs_left) is None:
                raise InputError(
                    f"{self} exists, and was not built from this simulator, these inputs and this seed. "
                    "Choose another file."
                )
            journal, first = Journal(parts), self.runs - left + 1
            blocks = range((first - 1) // BLOCK, (self.runs - 1) // BLOCK + 1) if left else ()
            for block in blocks:
                self._simulate(block, first, journal, workers, progress)
            if blocks:
                append_runs(self.folder, self.name, self._identity, (self._made(b, first, journal) for b in blocks))
            # Runs of a larger build that was cut short, or of another simulator, are left for whoever made them.
            for name in list(journal.designs):
                if name.startswith(self._identity) and journal.runs(name)["run"].max() <= self.runs:
                    journal.discard(name)
            journal.tidy()
        return built_as(self.folder, self.name)[1], count_failed(self.folder, self.name)

    def _made(self, block: int, first: int, journal: Journal) -> pd.DataFrame:
        runs = journal.runs(f"{self._identity}.{block}")
        return runs[runs["run"].between(first, self.runs)].sort_values("run")

    def _simulate(
        self, block: int, first: int, journal: Journal, workers: Callable[[], Workers], progress: Progress
    ) -> None:
        seed, space, name = Seed.of(self.seed).child("database"), self.source.space, f"{self._identity}.{block}"
        design = space.from_cube(space.uniform(BLOCK, seed.child("design", block).rng()))
        design.insert(0, "run", np.arange(1, BLOCK + 1) + block * BLOCK)
        design = design[design["run"].between(first, self.runs)]
        if resumed := name in journal.designs:
            design = design[~design["run"].isin(journal.runs(name)["run"])]
        done = min(self.runs, (block + 1) * BLOCK) - len(design)
        progress("database runs", done, self.runs)
        if len(design):
            for runs in simulate(self.source, design, seed.child("simulate"), workers(), proven=resumed or done > 0):
                journal.add(name, pack_runs(runs))
                progress("database runs", done := done + len(runs), self.runs)
