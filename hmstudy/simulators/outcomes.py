"""What a simulator hands back, and the table of runs made from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Array

NAMES_SHOWN = 5


@dataclass(frozen=True)
class Request:
    """Runs to make. Each array has an entry a run."""

    ids: Array
    seeds: Array
    inputs: dict[str, Array]
    outputs: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "Request":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Request(self.ids[rows], self.seeds[rows], inputs, self.outputs)

    def split(self, size: int) -> list["Request"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def point(self) -> dict[str, float]:
        """The inputs of the first run, as Python numbers."""
        return {name: values[0].item() for name, values in self.inputs.items()}


@dataclass(frozen=True)
class Outcomes:
    ids: Array
    values: Array
    """Runs by outputs."""
    errors: list[str]
    """Empty for a run that ended well."""

    @classmethod
    def failure(cls, request: Request, error: str) -> "Outcomes":
        return cls(request.ids, np.full((len(request), len(request.outputs)), np.nan), [error] * len(request))

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        errors = [error for part in parts for error in part.errors]
        return cls(np.concatenate([part.ids for part in parts]), np.vstack([part.values for part in parts]), errors)


class Simulator(ABC):
    cpus: float = 1
    """Reserved for each call."""
    batch_size: int | None = 1
    """Runs a call. `None` has it found by timing."""

    @abstractmethod
    def prepare(self, request: Request) -> None:
        """Load and check what all runs need. An error here is nobody's outcome, and stops the wave."""

    @abstractmethod
    def run(self, request: Request) -> Outcomes:
        """Whatever goes wrong in a run is part of its outcome, never an exception."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the simulator does, as far as can be seen."""


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}")


def runs_table(design: pd.DataFrame, outputs: Sequence[str], values: Array, errors: Sequence[str] = ()) -> pd.DataFrame:
    """A run has `failed` when it has no finite output. One that lacks only some is `partial`, and keeps the others."""
    finite = np.isfinite(values)
    failures = list(errors) or [""] * len(design)
    for row in np.flatnonzero(~finite.all(axis=1)):
        lacking = [f"{outputs[column]} is {values[row, column]}" for column in np.flatnonzero(~finite[row]).tolist()]
        more = f" and {len(lacking) - NAMES_SHOWN} more" * (len(lacking) > NAMES_SHOWN)
        failures[row] = failures[row] or f"no finite value: {', '.join(lacking[:NAMES_SHOWN])}{more}"
    columns = {name: column.to_numpy() for name, column in design.items()}
    columns |= dict(zip(outputs, np.where(finite, values, np.nan).T, strict=True))
    status = np.select([finite.all(axis=1), finite.any(axis=1)], ["ok", "partial"], "failed")
    return pd.DataFrame(columns | {"status": status, "failure": failures})
