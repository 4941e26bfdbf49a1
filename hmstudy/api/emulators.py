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
    """Fit an emulator of one output that is a single number, outside any match.

    Args:
        inputs: The `hm.Input` of each input, by name.
        runs: A DataFrame with a row for each run, and columns for the inputs and the output. Runs without a finite
            output are left out.
        output: The name of the output's column.
        kind: `"adaptive"` (the default), or the paper's `"regression"` or `"gp"`.
        seed: The seed of the random numbers, 0 by default. None draws a new one.
        degree: The highest degree of the terms in the paper's emulators, 2 by default.
        lengths: How the paper's Gaussian process gets its correlation lengths. `"search"` (the default) is the paper's
            own search, and `"likelihood"` is restricted maximum likelihood.
        target: An `hm.Target`, near which the adaptive emulator should be most accurate. There is none by default.
        declared: An `hm.Output` with what else is known of the output, for the adaptive emulator.

    Returns:
        An `hm.Emulator`.

    Raises:
        InputError: If the output is a series or a map, or too few runs have it.

    Example:
        >>> import hmstudy as hm
        >>> import pandas as pd
        >>> runs = pd.DataFrame({"a": range(11)}).eval("y = a ** 2")
        >>> emulator = hm.fit_emulator({"a": hm.Input(0, 10)}, runs, "y")
        >>> mean, variance = emulator.predict(pd.DataFrame({"a": [4.5]}))
        >>> round(float(mean[0]))
        20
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
