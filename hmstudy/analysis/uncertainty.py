"""Uncertainty analysis: uncertain inputs pushed through emulators, with the emulators' own error."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.subject import Subject, pick_each
from hmstudy.errors import InputError
from hmstudy.problem import Array, Input, Space, require_count
from hmstudy.problem.cells import as_column
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

TOLERATED_OUTSIDE, MOST_ROUNDS = 0.01, 50


@stage("drawing forecasts")
@one_thread
def uncertainty(
    source: Any,
    over: Mapping[Any, Any] | pd.DataFrame | None = None,
    *,
    outputs: Sequence[str] | str | None = None,
    inputs: Mapping[str, Input] | None = None,
    n: int = 10_000,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Draw uncertain inputs, and what the simulator might give at each.

    A draw holds the emulator's error and the simulator's noise, but no discrepancy. Draws of an input that lie outside
    its range are kept, with a warning if they are more than 1%.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        over: Where the inputs come from. The default is NROY space or, for a lone emulator, the whole input space. A
            dict maps names to SciPy distributions or fixed values, and a tuple of names to a joint distribution; inputs
            that it leaves out are uniform. A DataFrame is taken as the sample of inputs.
        outputs: The name or names of the outputs to draw. The default is all that are emulated.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        n: The number of draws, 10,000 by default. It is not used if `over` is a DataFrame.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame with a row for each draw, and a column for each input and output. A field's column holds an array in
        each row. An empty NROY space gives no rows.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"now": hm.Target(1, sd=0.02)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"now": a + b, "later": a - b}, forecasts=["later"])
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> draws = hm.uncertainty(match, n=500)  # Over NROY space.
        >>> draws.columns.tolist(), round(float(draws["now"].mean()), 1)
        (['a', 'b', 'now', 'later'], 1.0)
        >>> from scipy import stats
        >>> round(float(hm.uncertainty(match, {"a": stats.norm(0.7, 0.05), "b": 0.5})["later"].mean()), 1)
        0.2
    """
    require_count("n", n)
    subject, stream = Subject.of(source, inputs=inputs), Seed.of(seed)
    space, rng, emulators = subject.space, stream.child("draws").rng(), subject.emulators
    if isinstance(over, pd.DataFrame):
        points = over.reset_index(drop=True)
    elif over is None and subject.nroy is not None:
        points = space.from_cube(subject.sample(n, stream))
    else:
        points = _feasible_inputs(space, {} if over is None else over, n, rng)
    cube = space.to_cube(points)
    # The paper's later emulators know nothing of the space that earlier waves ruled out.
    trusted = np.ones(len(cube), bool) if over is None or emulators == subject.broad else subject.region.keeps(cube)
    draws = {name: np.empty(len(cube)) for name in pick_each(subject.outputs, outputs)}
    for name, values in draws.items():
        if whole := subject.fields.get(name):
            draws[name] = as_column(whole.draws(cube, rng).reshape(-1, *whole.shape))
            continue
        for rows, emulator in ((trusted, emulators[name]), (~trusted, subject.broad[name])):
            if rows.any():
                values[rows] = emulator.draws(cube[rows], rng)
    return pd.concat([points.drop(columns=list(draws), errors="ignore"), pd.DataFrame(draws)], axis=1)


def _feasible_inputs(
    space: Space, distributions: Mapping[Any, Any], count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw inputs, and draw again for those that break a constraint."""
    if not (space.constraints and distributions):
        return _draw_inputs(space, distributions, count, rng)
    found: list[pd.DataFrame] = []
    while sum(map(len, found)) < count:
        if len(found) == MOST_ROUNDS:
            raise InputError("too few draws from these distributions meet the constraints; give a DataFrame of inputs")
        points = _draw_inputs(space, distributions, count, rng)
        found.append(points[space.allows(space.to_cube(points))])
    return pd.concat(found, ignore_index=True).head(count)


def _draw_inputs(space: Space, distributions: Mapping[Any, Any], count: int, rng: np.random.Generator) -> pd.DataFrame:
    if not isinstance(distributions, Mapping):
        raise InputError("give the distributions by input name, such as {'a': scipy.stats.norm(0, 0.1)}")
    points = space.from_cube(space.uniform(count, rng))
    named = {name for key in distributions for name in (key if isinstance(key, tuple) else [key])}
    if not space.is_box and (tied := named & space.feasible.tied):
        raise InputError(f"{min(tied)} is part of a sum, so it cannot be drawn alone; give a DataFrame of inputs")
    for key, distribution in distributions.items():
        names = pick_each(space.varying, key if isinstance(key, tuple) else [key], "varying input")
        if space.free[names[0]].choices:
            if not isinstance(distribution, str):
                raise InputError(f"{names[0]} is a choice; give one of its texts, or leave it out")
            points[names[0]] = distribution
            continue
        values = np.reshape(_draw(key, distribution, count, rng), (count, -1))
        if values.shape[1] != len(names):
            raise InputError(f"the distribution of {key!r} has {values.shape[1]} dimensions, not {len(names)}")
        for name, column in zip(names, values.T, strict=True):
            limits = space.inputs[name]
            points[name] = np.rint(column) if limits.integer else column
            outside = 1 - points[name].between(limits.low, limits.high).mean()
            if outside > TOLERATED_OUTSIDE:
                message = f"{outside:.0%} of the draws of {name!r} lie outside its range, where emulators extrapolate"
                warnings.warn(message, stacklevel=4)
    return points


def _draw(key: object, distribution: Any, count: int, rng: np.random.Generator) -> Array:
    if isinstance(distribution, Real):
        return np.full(count, float(distribution))
    if hasattr(distribution, "rvs"):
        return distribution.rvs(size=count, random_state=rng)
    if hasattr(distribution, "icdf"):
        return distribution.sample(count, rng=rng)
    raise InputError(f"the distribution of {key!r} must be one of scipy.stats or a number, not {distribution!r}")
