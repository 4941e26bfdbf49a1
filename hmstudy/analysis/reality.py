"""Forecasts of reality: the calibrated simulator plus its discrepancy (Kennedy and O'Hagan 2001)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.calibration import posterior
from hmstudy.analysis.subject import Subject, pick
from hmstudy.emulators.field.covariances import Root, Term
from hmstudy.emulators.field.errors import Errors
from hmstudy.errors import InputError
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.problem import Array, Field, require_count
from hmstudy.problem.coordinates import Coordinates
from hmstudy.problem.fields import MAX_FIELD_VALUES, Prior
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

FEWEST_PARTICLES = 1000


@dataclass(frozen=True, eq=False)
class Reality:
    """Draws of what a field really is, given the observations, as `hm.reality` returns them.

    Attributes:
        output: The field's name.
        at: The coordinates of the cells.
        observed: The observations, with the field's shape, and NaN where there is none.
        draws: The draws of reality, with shape `(n, *observed.shape)`.
        simulated: The simulator's part of each draw, with the same shape. The rest is the discrepancy.
        inputs: A DataFrame of the inputs behind each draw, with `discrepancy_sd` and `discrepancy_length` if those were
            learned.
    """

    output: str
    at: Coordinates
    observed: Array
    draws: Array
    simulated: Array
    inputs: pd.DataFrame

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise the draws at each cell.

        Args:
            level: The share of the draws that the central interval holds, 0.95 by default.

        Returns:
            A DataFrame with a row for each cell. It has the coordinates, `observed`, `mean`, `sd`, and the interval
            from `low` to `high`.
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}")
        count, cells = len(self.at.columns), self.draws.reshape(len(self.draws), -1)
        names = self.at.names or (["at"] if count == 1 else [f"at{axis + 1}" for axis in range(count)])
        low, high = np.quantile(cells, [(1 - level) / 2, (1 + level) / 2], axis=0)
        places = {name: self.at.as_given(axis, self.at.points[:, axis]) for axis, name in enumerate(names)}
        figures = {"observed": self.observed.ravel(), "mean": cells.mean(axis=0), "sd": cells.std(axis=0)}
        return pd.DataFrame(places | figures).assign(low=low, high=high)

    def __repr__(self) -> str:
        return f"Reality of {self.output}: {len(self.draws):,} draws\n{self.summary()}"


@stage("estimating reality")
@one_thread
def reality(
    match: Any,
    output: str | None = None,
    *,
    at: Any = None,
    n: int = 1000,
    over: pd.DataFrame | None = None,
    seed: int | None = 0,
) -> Reality:
    """Forecast a field as it really is, in its gaps too.

    Each draw is the simulator at an input from the posterior, plus a discrepancy that is conditioned on the
    observations. A field that is only a forecast has no discrepancy, so its draws are the simulator's.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        output: The field's name, which may be left out if there is only one.
        at: Other coordinates at which to forecast, given as for `hm.Field`. They must lie among the simulator's. The
            default is the field's own.
        n: The number of draws, 1,000 by default.
        over: A DataFrame of inputs to draw from. The default is a new sample from `hm.posterior`.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A `Reality`, with `draws` of shape `(n, *shape)` and a `summary()` by cell.

    Example:
        >>> import hmstudy as hm
        >>> import numpy as np
        >>> days = np.arange(1.0, 5.0)
        >>> flow = hm.Field([0.5, 1.0, 1.5, np.nan], at=days, sd=0.02)
        >>> problem = hm.Problem({"a": hm.Input(0, 1)}, {"flow": flow}, lambda runs: {"flow": np.outer(runs.a, days)})
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.reality(match, n=200).summary()["mean"].round(1).tolist()
        [0.5, 1.0, 1.5, 2.0]
    """
    require_count("n", n)
    subject, stream = Subject.with_targets(match), Seed.of(seed)
    emulator, rng = subject.fields[name := pick(list(subject.fields), output, "field")], stream.child("reality").rng()
    inputs = posterior(subject, n=max(n, FEWEST_PARTICLES), seed=seed).sample if over is None else over
    inputs = inputs.iloc[np.resize(rng.permutation(len(inputs)), n)].reset_index(drop=True)
    cube, judge = subject.space.to_cube(inputs), subject.region.fields
    if n * np.prod(emulator.shape, dtype=int) > MAX_FIELD_VALUES // 5:
        raise InputError(f"{n:,} draws of {name!r} are past the limit of {MAX_FIELD_VALUES // 5:,} numbers; lower n")
    if judge is None or name not in judge.targets:
        if at is not None:
            raise InputError(f"{name!r} is not observed, so it has no coordinates for at to lie among")
        draws = emulator.draws(cube, rng).reshape(n, *emulator.shape)
        return Reality(name, Coordinates.of_cells(emulator.shape), draws[0] * np.nan, draws, draws, inputs)

    target, runs = judge.targets[name], _runs_given_observations(judge.newest, emulator, cube, rng)
    places = target.places if at is None else Coordinates.of("at", at)
    if at is not None and places.names and places.names != target.places.names:
        raise InputError(f"at must have the field's coordinates, {', '.join(target.places.names)}, in that order")
    if at is not None and (any(places.labels) or any(target.places.labels)):
        raise InputError(f"{name!r} has labels for coordinates, so there is nothing between its cells for at to ask")
    simulated = runs if at is None and target.simulated_at is None else (target.interpolation(places.points) @ runs.T).T
    shares = np.array(judge.newest.shares[name])[np.arange(n) % len(judge.newest.shares[name])]
    residuals, discrepancy = target.values - target.sampled(runs), np.empty_like(simulated)
    for pair in np.unique(shares, axis=0):
        errors, rows = Errors(target, tuple(pair)), (shares == pair).all(axis=1)
        further = None if at is None else places.points
        discrepancy[rows] = _discrepancy(errors, judge.newest.widenings[name], residuals[rows].T, further, rng).T
    priors = {"discrepancy_sd": target.discrepancy_sd, "discrepancy_length": target.discrepancy_length}
    learned = {
        key: [*map(each.at, shares[:, at])] for at, (key, each) in enumerate(priors.items()) if isinstance(each, Prior)
    }
    observed, shape = target.observed if at is None else np.full(places.shape, np.nan), (n, *places.shape)
    draws = (simulated + discrepancy).reshape(shape)
    return Reality(name, places, observed, draws, simulated.reshape(shape), inputs.assign(**learned))


def _runs_given_observations(test: FieldTest, emulator: FieldEmulator, cube: Array, rng: np.random.Generator) -> Array:
    """Draw what the simulator gives at each point, if that point is the true one. The observations then narrow it."""
    model, judged = test.model, test.model.judged
    features, covariances = model.feature_draws(cube, rng), model.covariances(model.moments(cube)[1])
    noise = test.noises.mean(axis=0)
    gaps = test.observed - features[:, :judged] - rng.multivariate_normal(0 * test.observed, noise, len(cube))
    pulls = np.linalg.solve(covariances[:, :judged, :judged] + noise, gaps[..., None])
    return model.cell_draws(emulator.output, features + (covariances[..., :judged] @ pulls)[..., 0], rng, slice(None))


def _discrepancy(
    errors: Errors, widening: float, residuals: Array, further: Array | None, rng: np.random.Generator
) -> Array:
    """Draw the discrepancy at the field's cells, or else at `further` points, for each column of residuals.

    A draw from the prior is corrected by kriging whatever it and a draw of the observation's error leave unexplained.
    """
    target, (sds, lengths) = errors.field, errors.discrepancy
    points, count = target.places.points, residuals.shape[1]
    wanted = slice(None) if further is None else slice(len(points), None)
    if further is not None:
        points, sds = np.vstack([points, further]), np.append(sds, np.full(len(further), sds.mean()))
    if not sds.any():
        return np.zeros((len(points), count))[wanted]
    root = Root.of(points, [Term(sds, lengths)])
    prior = widening**0.5 * root.times(rng.standard_normal((len(points), count)))
    unexplained = residuals - prior[target.seen] - widening**0.5 * _measurement_errors(target, count, rng)
    pulls = np.zeros_like(prior)
    pulls[target.seen] = errors.weights_of(errors.whiten(unexplained))
    return (prior + root.times(root.times(pulls, transposed=True)))[wanted]


def _measurement_errors(target: Field, count: int, rng: np.random.Generator) -> Array:
    sds = np.broadcast_to(target.sd, target.observed.shape).ravel()[target.seen]
    root = Root.of(target.places.points[target.seen], [Term(sds, target.length)], target.covariance)
    return root.times(rng.standard_normal((len(sds), count)))
