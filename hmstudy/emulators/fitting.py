"""Fit an emulator of any kind to a table of runs."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.absurd import tamed
from hmstudy.emulators.adaptive import fit_adaptive
from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.paper import fit_paper, refit
from hmstudy.emulators.request import Request
from hmstudy.errors import InputError
from hmstudy.problem import MAX_RUNS, Array, Input, Space, Target, numeric_columns, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

KINDS = ("adaptive", "regression", "gp")
FEWEST_POINTS = 4
MAX_POINTS = 12_000
# Variances and their squares must not overflow.
LARGEST_VALUE = 1e75


class UnusableOutputError(InputError):
    """Other outputs may still be emulated."""


def usable_runs(space: Space, runs: pd.DataFrame, output: str) -> tuple[Array, Array]:
    """The points and values of the runs that gave this output."""
    (outputs,) = numeric_columns(runs, [output])
    finished = np.isfinite(outputs)
    return space.to_cube(runs if finished.all() else runs[finished]), outputs[finished]


@one_thread
def fit(request: Request) -> Emulator:
    points = len(np.unique(request.cube, axis=0))
    if points < FEWEST_POINTS:
        raise UnusableOutputError(
            f"{request.output} has values at {points} point(s); an emulator needs {FEWEST_POINTS}."
        )
    if points > MAX_POINTS and request.kind != "regression":
        raise InputError(f"{request.output} has runs at {points:,} points, past a GP's limit of {MAX_POINTS:,}")
    if (largest := np.abs(request.outputs).max()) > LARGEST_VALUE:
        raise UnusableOutputError(f"{request.output} reaches {largest:.3g}, past the limit of {LARGEST_VALUE:g}.")
    if request.like is not None:
        emulator = refit(request.like, request)
    else:
        emulator = fit_adaptive(request) if request.kind == "adaptive" else fit_paper(request)
    return emulator.with_notes(request.notes)


def fit_emulator(
    inputs: Mapping[str, Input],
    runs: pd.DataFrame,
    output: str,
    kind: str = "adaptive",
    *,
    seed: int | Seed | None = 0,
    degree: int = 2,
    lengths: str = "search",
    target: Target | None = None,
) -> Emulator:
    """Emulate one output from all runs that have a finite value of it.

    `degree` and `lengths` ("search" or "likelihood") apply to the paper's kinds, "regression" and "gp".
    A `target` tells "adaptive" which outputs it should be most accurate near.
    """
    if kind not in KINDS:
        raise InputError(f"unknown kind {kind!r}; use one of {', '.join(KINDS)}")
    if lengths not in ("search", "likelihood"):
        raise InputError(f"unknown lengths {lengths!r}; use search or likelihood")
    require_count("degree", degree)
    if len(runs) > MAX_RUNS:
        raise InputError(f"{len(runs):,} runs is past the limit of {MAX_RUNS:,}")
    space = Space(inputs)
    cube, outputs = usable_runs(space, runs, output)
    options: dict[str, Any] = {"seed": Seed.of(seed), "degree": degree, "lengths": lengths, "target": target}
    emulator = fit(tamed(Request(space=space, output=output, kind=kind, cube=cube, outputs=outputs, **options)))
    for note in emulator.notes:
        warnings.warn(note, stacklevel=2)
    return emulator
