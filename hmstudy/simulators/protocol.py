"""What the rest of hmstudy asks of a simulator, whether it is built in or a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from hmstudy.errors import InputError
from hmstudy.nroy.domains import Box, Domain
from hmstudy.problem import Array, Problem
from hmstudy.problem.layouts import Layout
from hmstudy.simulators.fingerprint import NO_ORIGIN, Origin


@dataclass(frozen=True)
class Batch:
    """Some runs to be made, as `Simulator.run` gets them. `len` counts the runs, and a slice selects some.

    Attributes:
        numbers: An array of the runs' numbers.
        seeds: An array of the runs' seeds, each below 2^31.
        inputs: An array of each input's values, by name.
        outputs: The names of the outputs that the problem needs.
        layouts: The layout of each field, and None for each forecast, which may be a number or an array.
        origin: Two random names, by which a simulator whose runs outlive hmstudy can know them again.
    """

    numbers: Array
    seeds: Array
    inputs: dict[str, Array]
    outputs: list[str]
    layouts: Mapping[str, Layout | None] = field(default_factory=dict)
    origin: Origin = NO_ORIGIN

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return replace(self, numbers=self.numbers[rows], seeds=self.seeds[rows], inputs=inputs)

    def split(self, size: int) -> list["Batch"]:
        """Return the runs in order, in batches of at most `size`."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def point(self) -> dict[str, Any]:
        """Return the inputs of the first run, as Python numbers and texts."""
        return {name: values[:1].tolist()[0] for name, values in self.inputs.items()}


@dataclass(frozen=True)
class Outcomes:
    """The results of some runs, as `Simulator.run` yields them. `hm.Simulator` has an example.

    Args:
        batch: The runs, as the batch that `run` was given or a part of it.
        columns: Everything that the simulator gave, by name, with an entry for each run.
        error: Why the runs failed. It is empty (the default) if they worked.
        misshapen: Whether they failed because a field did not fit its cells, as all runs then will.
    """

    batch: Batch
    columns: Mapping[str, Any]
    error: str = ""
    misshapen: bool = False


class Simulator(ABC):
    """The base class of every way to make runs. Subclass it for a kind of your own, such as a queue.

    A subclass supplies `run`, and may replace the defaults of the rest. Define `fingerprint` to have edits noticed.

    Attributes:
        cpus: The number of CPUs that Ray reserves for each call, 1 by default.
        batch_size: The number of runs that a call gets, 1 by default. With None, it is found by timing.
        needs_workers: Whether calls are work to share out (the default). A simulator that only looks runs up, or waits
            for them, is called in place.
        names_only_outputs: Whether every name that it gives was meant as an output (the default). A program's log names
            other things too.

    Example:
        >>> import hmstudy as hm
        >>> class Product(hm.Simulator):
        ...     def run(self, batch):
        ...         for one in batch.split(1):
        ...             yield hm.Outcomes(one, {"y": one.inputs["a"] * one.inputs["b"]})
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(0.5, sd=0.02)}, Product())
        >>> set(hm.history_match(problem, waves=1, runs_per_wave=12, seed=1).runs["status"])
        {'ok'}
    """

    cpus: float = 1
    batch_size: int | None = 1
    needs_workers = True
    names_only_outputs = True

    @abstractmethod
    def run(self, batch: Batch) -> Iterable[Outcomes]:
        """Make some runs.

        Args:
            batch: The runs to make. `batch.numbers`, `batch.seeds` and each of `batch.inputs` have an entry for each.

        Yields:
            An `hm.Outcomes` for each run or group of runs as it finishes, which is then stored. A failure is an outcome
            with an `error`, and not an exception.
        """

    def check(self, problem: Problem) -> None:  # noqa: B027  Checking is optional.
        """Raise InputError, before any run is made, if the simulator does not suit the `problem`."""

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Simulator":
        """Return the simulator with other values for some of its own `parameters`, as a sweep asks."""
        raise InputError(f"only a function or a command has parameters, so {min(parameters)!r} cannot be set")

    def ready_to_send(self) -> "Simulator":
        """Return the simulator in a form that serves on a node which cannot see the user's files."""
        return self

    def takes_one_run(self, inputs: Sequence[str]) -> bool:
        """Return whether, for `inputs` of these names, a call makes its runs one by one and so saves nothing."""
        return False

    def fingerprint(self) -> dict[str, str]:
        """Return a digest of each thing that decides the outputs, under a name that a message can show."""
        return {"the simulator": type(self).__qualname__}

    def read_at_each_run(self) -> dict[str, str]:
        """Return the parts of the fingerprint that each run reads afresh, so that an edit takes effect at once."""
        return {}

    def read_again(self, batch: Batch, earlier: Mapping[str, Any]) -> Outcomes | None:
        """Return the outcome of a `batch` of one run from its `earlier` failed row, if that can now be read."""
        return None

    def all_runs(self, problem: Problem) -> pd.DataFrame | None:
        """Return every run that `problem` can ask for, if all are made already. Otherwise return None."""
        return None

    def every_row(self, problem: Problem) -> pd.DataFrame | None:
        """Return `all_runs` together with any rows of the same table that the `problem` does not allow."""
        return self.all_runs(problem)

    def domain(self, problem: Problem) -> Domain:
        """Return the points at which the `problem` can ask for runs."""
        return Box(problem.space)
