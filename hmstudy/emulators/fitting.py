"""The request that every way of fitting an emulator is given, and the checks that all of them share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.machine import spare_memory
from hmstudy.problem import Array, Output, Scale, Space, Target, numeric_columns
from hmstudy.seeds import Seed

FEWEST_POINTS, FEWEST_LINKED = 4, 3
MAX_POINTS = 12_000
# An emulator holds the runs' Cholesky factor, its inverse, and a packed triangle. Fitting it takes a little more.
HELD_MATRICES, WORKING_MATRICES = 2.5, 0.5
SLIGHT_BYTES = 10**8
# Variances and their squares must not overflow or vanish.
LARGEST_VALUE, SMALLEST_VALUE = 1e75, 1e-130


class UnusableOutputError(InputError):
    """An error that says that one output cannot be emulated, though the others may be."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FitRequest:
    """Everything that goes into fitting one output's emulator."""

    space: Space
    output: str
    cube: Array
    outputs: Array
    seed: Seed
    degree: int = 2
    lengths: str = "search"
    target: Target | None = None
    """The output's target, if it has one. Accuracy matters most near it."""
    targets: int = 1
    """How many targets the truth must pass, this output's among them. It is 0 for a match's forecast."""
    previous: Any = None
    """The emulator that the same strategy fitted at the wave before."""
    related: Any = None
    """What this wave's search found for an output much like this one, if the strategy shares that."""
    validation: tuple[Array, Array] | None = None
    """The points and outputs of the runs that check an emulator which was not fitted to them."""
    known: Output = field(default_factory=Output)
    """What the user has declared of the output."""
    scale: Scale | None = None
    """The one scale to emulate on, if the replicates have settled that."""
    region: Array | None = None
    """Uniform points of the part of the cube that the emulator is for, or None if that is all of it."""
    cheap: "Mapping[str, FitRequest]" = field(default_factory=dict)
    """The same request for each approximation that has runs of the output."""
    probes: Array | None = None
    """Uniform points of where the emulator will be used, at which it is decided whether the approximations help."""
    table: pd.DataFrame | None = None
    """The runs in the user's units, with all their columns, for a fit that needs them in that form."""
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    """The position in `table` of each run in `cube` and `outputs`."""

    @classmethod
    def of(cls, runs: "UsableRuns", output: str, **options: Any) -> "FitRequest":
        """Return the request to learn from every run that has a finite value of `output`."""
        cube, outputs, rows = runs.of(output)
        return cls(space=runs.space, output=output, cube=cube, outputs=outputs, rows=rows, **options)


Fit = Callable[[FitRequest], Emulator]


class UsableRuns:
    """A table of runs, taken one output at a time. Outputs that the same runs have share the work on their inputs."""

    def __init__(self, space: Space, runs: pd.DataFrame) -> None:
        self.space, self.runs, self._last = space, runs, (np.empty(0, bool), np.empty((0, space.dimension)))

    def of(self, output: str) -> tuple[Array, Array, Array]:
        """Return the points in the cube, the values and the positions of the runs where one output is finite."""
        (outputs,) = numeric_columns(self.runs, [output])
        if not np.array_equal(finished := np.isfinite(outputs), self._last[0]):
            self._last = finished, self.space.to_cube(self.runs if finished.all() else self.runs[finished])
        return self._last[1], outputs[finished], np.flatnonzero(finished)


def usable_runs(space: Space, runs: pd.DataFrame, output: str) -> tuple[Array, Array, Array]:
    """Return `UsableRuns.of` for a single output."""
    return UsableRuns(space, runs).of(output)


def require_usable(request: FitRequest) -> None:
    """Raise UnusableOutputError if too few runs have the output, or if its values would overflow."""
    if (points := len(np.unique(request.cube, axis=0))) < (fewest := FEWEST_LINKED if request.cheap else FEWEST_POINTS):
        raise UnusableOutputError(f"{request.output} has values at {points} point(s); an emulator needs {fewest}.")
    if (largest := np.abs(request.outputs).max()) > LARGEST_VALUE:
        raise UnusableOutputError(
            f"{request.output} reaches {largest:.10g}, past the limit of {LARGEST_VALUE:g}. "
            "If that value means that there is no output, list it in the problem's `missing`."
        )
    if 0 < largest < SMALLEST_VALUE:
        raise UnusableOutputError(f"{request.output} is at most {largest:.3g}, below the limit of {SMALLEST_VALUE:g}.")
    if request.known.scale == "log" and not (request.outputs > 0).all():
        raise UnusableOutputError(
            f"{request.output} is declared to have a log scale, but falls to {request.outputs.min():.4g}."
        )


def is_usable(request: FitRequest) -> bool:
    try:
        require_usable(request)
    except UnusableOutputError:
        return False
    return True


def require_few_points(points: int, emulators: int = 1) -> None:
    """Raise InputError if so many Gaussian processes cannot each hold this many distinct points in this process."""
    if points > MAX_POINTS:
        raise InputError(f"runs at {points:,} points are past a Gaussian process's limit of {MAX_POINTS:,}")
    needed = (HELD_MATRICES * emulators + WORKING_MATRICES) * 8 * points**2
    if needed > SLIGHT_BYTES and needed > (spare := spare_memory()):
        raise InputError(
            f"{emulators:,} emulator(s) of runs at {points:,} points need about {needed / 1e9:.1f} GB of memory, and "
            f"this process has {spare / 1e9:.1f} GB to spare. Give it more memory, or use fewer points"
        )
