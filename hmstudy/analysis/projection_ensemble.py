"""The choice of a few input sets that stand for all of NROY space, to run the simulator's projections at."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.vq import vq

from hmstudy.analysis.subject import Subject
from hmstudy.designs.space_filling import farthest_first
from hmstudy.errors import InputError
from hmstudy.problem import Array, require_count
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

ENDS = (0.025, 0.975)
FEWEST_CANDIDATES, CANDIDATES_EACH, MAX_MEMBERS = 1000, 10, 10_000


@stage("choosing input sets")
@one_thread
def projection_ensemble(
    source: Any, count: int = 10, forecasts: Sequence[str] | str | None = None, *, seed: int | None = 0
) -> pd.DataFrame:
    """Choose a few input sets that span NROY space and its forecasts, at which to run the simulator's projections.

    The first is the least implausible. Then come the two ends of each forecast's central 95%, and then points that are
    each as unlike those before as can be. They are not a random sample.

    Args:
        source: A match, or an `hm.NROY`.
        count: The number of input sets, 10 by default and at most 10,000.
        forecasts: The name or names of the outputs to span. The default is every emulated output that is not judged
            against a target.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame with a row for each input set. It has the inputs, each forecast's central prediction,
        `implausibility` and `weight`, which is the share of NROY space that is more like this set than like any other.

    Raises:
        InputError: If NROY space is empty.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"now": hm.Target(1, sd=0.02)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"now": a + b, "later": a - b}, forecasts=["later"])
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> members = hm.projection_ensemble(match, 5)
        >>> members.columns.tolist(), len(members)
        (['a', 'b', 'later', 'implausibility', 'weight'], 5)
    """
    require_count("count", count)
    if count > MAX_MEMBERS:
        raise InputError(f"{count:,} input sets is past the limit of {MAX_MEMBERS:,}; use the match's nroy.sample")
    subject = Subject.of(source)
    if not len(
        cube := np.unique(subject.sample(max(FEWEST_CANDIDATES, CANDIDATES_EACH * count), Seed.of(seed)), axis=0)
    ):
        raise InputError("NROY space is empty, so no input set is plausible")
    if forecasts is None:
        forecasts = [name for name in subject.outputs if name not in subject.judged]
    emulators = [subject.number(name) for name in ([forecasts] if isinstance(forecasts, str) else forecasts)]
    predicted, scores = {each.output: each.mean(cube) for each in emulators}, subject.region.score(cube)
    # The inputs together count as much as the forecasts together.
    places = np.hstack([_standardised(cube), _standardised(np.reshape([*predicted.values()], (-1, len(cube))).T)])
    ends = [np.argsort(values)[round(end * (len(cube) - 1))] for values in predicted.values() for end in ENDS]
    chosen = list(dict.fromkeys([int(np.argmin(scores)), *ends]))[: max(min(count, 3), 2 * count // 3)]
    rest = np.setdiff1d(np.arange(len(cube)), chosen)
    chosen += rest[farthest_first(places[rest], count - len(chosen), places[chosen])].tolist()
    weights = np.bincount(vq(places, places[chosen])[0], minlength=len(chosen)) / len(cube)
    further = {name: values[chosen] for name, values in predicted.items()} | {"implausibility": scores[chosen]}
    points = subject.space.from_cube(cube[chosen])
    return points.assign(**further, **{"weight" + " (share)" * ("weight" in [*points, *further]): weights})


def _standardised(columns: Array) -> Array:
    varied = columns[:, np.ptp(columns, axis=0) > 0]
    return (varied - varied.mean(axis=0)) / varied.std(axis=0) / max(varied.shape[1], 1) ** 0.5
