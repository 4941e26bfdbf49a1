"""The worth of observations that have not been made yet."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject, history_of, pick
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.fitting import FitRequest, UsableRuns, require_usable
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.matching.history import History
from hmstudy.problem import Array, find_column, require_count
from hmstudy.problem.cells import has_array
from hmstudy.problem.problem import candidates_of
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.simulators.copies import further_columns
from hmstudy.workers import one_thread

MOST_TRUTHS, FEWEST_LEFT = 500, 8


@stage("ranking observations")
@one_thread
def rank_observations(
    match: Any,
    candidates: Mapping[str, float] | None = None,
    forecast: str | None = None,
    *,
    n: int = 2000,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Rank the observations that could be made next by how much each would teach.

    Each of up to 500 points of NROY space is taken as the truth in turn, and the results are averaged. The emulators'
    error is counted, so a candidate that is poorly emulated ranks lower.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        candidates: The sd with which each output could be observed, discrepancy included, by name. Any column of the
            runs will do, or one cell of a field, such as `"flow[3]"`. The default is the problem's `candidates`.
        forecast: The name of an output to be narrowed. By default, candidates are ranked by how they shrink NROY space.
        n: The number of points of NROY space to use, 2,000 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame indexed by `candidate`, with the most useful first. It has the `sd` that was given, and `size`, the
        share of NROY space that would be left. With a `forecast` it also has `spread`, the share of that output's sd
        that would be left, which then sets the order.

    Raises:
        InputError: If there are no candidates, or NROY space has too few points.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"now": hm.Target(1, sd=0.02)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"now": a + b, "later": a - b}, forecasts=["later"])
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.rank_observations(match, {"now": 0.02, "later": 0.02}, n=200).index.tolist()
        ['later', 'now']
    """
    require_count("n", n, 2 * FEWEST_LEFT)
    history, subject, stream = history_of(match), Subject.of(match), Seed.of(seed)
    if not (sds := candidates_of(history.problem.candidates if candidates is None else candidates)):
        raise InputError("give the candidates, as a dict from outputs to the sds with which they could be observed")
    if len(cube := subject.sample(n, stream)) < 2 * FEWEST_LEFT:
        raise InputError(f"NROY space has {len(cube)} points, which are too few to tell what would shrink it")
    errors, rows = stream.child("errors").rng().standard_normal(min(len(cube), MOST_TRUTHS)), {}
    future = None if forecast is None else _emulator(history, subject, forecast).prediction(cube).moments()
    for name, sd in sds.items():
        mean, variance = _emulator(history, subject, name).prediction(cube).moments()
        spreads, truths = np.sqrt(variance + sd**2), np.arange(len(errors))
        scores = np.abs(mean - (mean[truths] + spreads[truths] * errors)[:, None]) / spreads
        scores[truths, truths] = np.inf  # A truth is no sample of what it leaves.
        rows[name] = {"sd": sd, "size": float(np.sum(scores < subject.rule.cutoff) / (len(truths) * (len(cube) - 1)))}
        if future:
            enough = np.partition(scores, FEWEST_LEFT, axis=1)[:, FEWEST_LEFT, None]
            rows[name]["spread"] = _spread_left((scores < subject.rule.cutoff) | (scores <= enough), *future)
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("candidate")
    return table.sort_values("spread" if future else "size", kind="stable")


def _spread_left(kept: Array, mean: Array, variance: Array) -> float:
    """Return the root mean variance of a forecast over each row's `kept` points, as a share of its sd over all."""
    mean, counts = mean - mean.mean(), kept.sum(axis=1)
    within = (kept @ mean**2 - (kept @ mean) ** 2 / counts) / (counts - 1)
    return float(
        min(np.sqrt((within.mean() + variance.mean() + 1e-300) / (mean.var(ddof=1) + variance.mean() + 1e-300)), 1)
    )


def _emulator(history: History, subject: Subject, name: str) -> Emulator:
    """Return the match's emulator of an output, or fit one to a further column of its runs."""
    cell = re.fullmatch(r"(.+?)\s*\[([\d\s,]*\d)\s*\]", name)
    runs, further = history.runs, further_columns(history.runs, history.problem)
    whole = cell[1] if cell and find_column([*subject.outputs, *further], name) is None else name
    if (label := pick([*subject.outputs, *further], whole)) in subject.outputs:
        return subject.number(name)
    column, arrays = runs[label], has_array(runs[label])
    if arrays.any():
        index = tuple(map(int, re.findall(r"\d+", cell[2]))) if cell and whole != name else ()
        if any(len(index) != each.ndim or np.any(np.array(index) >= each.shape) for each in column[arrays]):
            raise InputError(f'{label} has shape {column[arrays].iloc[0].shape}; name one cell, as in "{label}[0]"')
        column = column[arrays].map(lambda each: each[index])
    runs = runs[history.problem.space.names].assign(**{name: column})
    request = FitRequest.of(
        UsableRuns(history.problem.space, runs), name, seed=history.seed.child("candidate", name), targets=0
    )
    require_usable(request)
    return fit_adaptive(request)
