"""What the rest of hmstudy asks of a simulator, whether it is built in or a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hmstudy.errors import InputError
from hmstudy.nroy.domains import Box, Domain
from hmstudy.problem import Array, Problem
from hmstudy.problem.layouts import Layout


@dataclass(frozen=True)
class Batch:
    """Runs to be made. Each array has an entry for each run."""

    numbers: Array
    seeds: Array
    inputs: dict[str, Array]
    outputs: list[str]
    """The names of the outputs that the problem needs."""
    layouts: Mapping[str, Layout | None] = field(default_factory=dict)
    """The layout of each output that is a field, and None for each forecast, which may be a number or an array."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Batch(self.numbers[rows], self.seeds[rows], inputs, self.outputs, self.layouts)

    def split(self, size: int) -> list["Batch"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def point(self) -> dict[str, Any]:
        """Return the inputs of the first run, as Python numbers and texts."""
        return {name: values[:1].tolist()[0] for name, values in self.inputs.items()}


@dataclass(frozen=True)
class Outcomes:
    """What came of some runs."""

    batch: Batch
    columns: Mapping[str, Any]
    """Everything that the simulator gave, by name, with an entry for each run."""
    error: str = ""
    """Why the runs failed, if they did."""
    misshapen: bool = False
    """Whether they failed because a field did not fit its cells, as all runs then will."""


class Simulator(ABC):
    """A way to make runs. A subclass supplies `run`, and may replace the defaults of the rest."""

    cpus: float = 1
    """How many CPUs are reserved for each call."""
    batch_size: int | None = 1
    """How many runs a call gets. With None, that is found by timing."""
    needs_workers = True
    """Whether its calls are work to share out. One that only looks runs up, or waits for them, is called in place."""
    names_only_outputs = True
    """Whether every name that it gives was meant as an output. A program's log names other things too."""

    @abstractmethod
    def run(self, batch: Batch) -> Iterable[Outcomes]:
        """Make the runs, and yield their outcomes as each finishes. A failure is an outcome, not an exception."""

    def check(self, problem: Problem) -> None:  # noqa: B027  Checking is optional.
        """Raise InputError, before any run is made, if the simulator does not suit the problem."""

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Simulator":
        """Return the simulator with other values for some constants of its own, as a sweep asks."""
        raise InputError(f"only a function or a command has parameters, so {min(parameters)!r} cannot be set")

    def ready_to_send(self) -> "Simulator":
        """Return the simulator in a form that serves on a node which cannot see the user's files."""
        return self

    def takes_one_run(self, inputs: Sequence[str]) -> bool:
        """Return whether a call with several runs only makes them one after another, and so saves nothing."""
        return False

    def fingerprint(self) -> dict[str, str]:
        """Return a digest of each thing that decides the outputs, under a name that a message can show."""
        return {"the simulator": type(self).__qualname__}

    def read_at_each_run(self) -> dict[str, str]:
        """Return the parts of the fingerprint that each run reads afresh, so that an edit takes effect at once."""
        return {}

    def read_again(self, batch: Batch, earlier: Mapping[str, Any]) -> Outcomes | None:
        """Return the outcome of one run from what its failed attempt left, if that can now be read."""
        return None

    def all_runs(self, problem: Problem) -> pd.DataFrame | None:
        """Return every run that can be asked for, if they are all made already and are only looked up."""
        return None

    def every_row(self, problem: Problem) -> pd.DataFrame | None:
        """Return `all_runs` together with any rows of the same table that the problem does not allow."""
        return self.all_runs(problem)

    def domain(self, problem: Problem) -> Domain:
        """Return the points at which runs can be asked for."""
        return Box(problem.space)
