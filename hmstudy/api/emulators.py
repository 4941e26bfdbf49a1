"""Fitting one emulator by itself, outside a match."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from hmstudy.emulators.fitting import FitRequest, UsableRuns, require_usable
from hmstudy.emulators.odd_values import notes_on_values
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError, warn
from hmstudy.problem import APPROXIMATION, MAX_RUNS, Input, Output, Space, Target, require_count
from hmstudy.problem.cells import has_array
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.simulators.runs import refuse_mixed_models
from hmstudy.strategies import roles
from hmstudy.strategies.own import FITS
from hmstudy.workers import one_thread


@stage("fitting an emulator")
@one_thread
def fit_emulator(
    inputs: Mapping[str, Input],
    runs: pd.DataFrame,
    output: str,
    kind: str = roles.DEFAULT,
    *,
    seed: int | Seed | None = 0,
    degree: int = 2,
    lengths: str = "search",
    target: Target | None = None,
    declared: Output | None = None,
) -> Emulator:
    """Emulate one output from all runs that have a finite value of it.

    `degree` and `lengths` ("search" or "likelihood") apply to the paper's kinds, "regression" and "gp".
    A `target` tells "adaptive" which outputs it should be most accurate near, and `declared` what else is known.
    """
    if kind not in FITS:
        raise InputError(f"unknown kind {kind!r}; use one of {', '.join(FITS)}")
    if lengths not in ("search", "likelihood"):
        raise InputError(f"unknown lengths {lengths!r}; use search or likelihood")
    require_count("degree", degree)
    if len(runs) > MAX_RUNS:
        raise InputError(f"{len(runs):,} runs is past the limit of {MAX_RUNS:,}")
    if isinstance(runs, pd.DataFrame) and has_array(runs.get(output, ())).any():
        raise InputError(f"{output!r} is a series or a map; add the runs to an hm.HistoryMatch to emulate it")
    if APPROXIMATION not in (*inputs, output):
        refuse_mixed_models(runs, "Keep only the rows of one model")
    request = FitRequest.of(
        UsableRuns(Space(inputs), runs), output, seed=Seed.of(seed), degree=degree, lengths=lengths, target=target
    )
    request = replace(request, known=declared or Output())
    require_usable(request)
    emulator = FITS[kind](request)
    warn([*notes_on_values(request), *emulator.notes])
    return emulator
