"""Calibration beside history matching: a Bayesian posterior for the inputs, and the input that fits best.

The prior is uniform. Errors of observation, discrepancy and emulator are normal and independent between targets. This
is not the paper's exp(-I) weighting, which is in `composition`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import log_ndtr, softmax

from hmstudy.analysis.subject import Prediction, Subject
from hmstudy.problem import Array, Target, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

MAX_STAGES = 60
# Each stage of tempering keeps this share of the effective sample size.
KEPT_BY_STAGE = 0.3


@dataclass(frozen=True, eq=False)
class InputPosterior:
    sample: pd.DataFrame
    """Draws of the inputs, of equal weight."""
    ess: float
    """How many independent draws the sample is worth, for the mean of the input that has fewest."""
    within_nroy: bool

    def summary(self) -> pd.DataFrame:
        """By input: `mean`, `sd`, `median` and the central 95% from `low` to `high`."""
        limits = {name: self.sample.quantile(p) for name, p in (("low", 0.025), ("median", 0.5), ("high", 0.975))}
        return pd.DataFrame({"mean": self.sample.mean(), "sd": self.sample.std(), **limits}).rename_axis("input")

    def __repr__(self) -> str:
        return f"Posterior: {len(self.sample):,} draws, effective sample size {self.ess:,.0f}\n{self.summary()}"


@dataclass(frozen=True, eq=False)
class BestFit:
    point: pd.Series
    predictions: pd.DataFrame
    """By target: the emulator's `mean` and `sd` there, and its `implausibility`."""
    in_nroy: bool

    def __repr__(self) -> str:
        where = "inside" if self.in_nroy else "outside"
        return f"Best fit, {where} NROY space\n{self.point.to_string()}\n{self.predictions}"


def _log_density(target: Target, prediction: Prediction) -> Array:
    """Of the observation; for an interval, the log of the chance that the system lies inside it."""
    variance = target.floored_variance
    low, high = (_deviations(end, variance, prediction) for end in (target.low, target.high))
    if target.low == target.high:
        slope = prediction.scale.slope(np.array(float(target.value)))
        return -0.5 * (low**2 + np.log(slope**2 * prediction.variance + variance))
    # Mirrored into the lower tail, where the distribution function keeps its digits.
    inner, outer = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    with np.errstate(invalid="ignore"):
        return inner + np.log(np.fmax(-np.expm1(outer - inner), 1e-300))


def _deviations(value: float, variance: float, prediction: Prediction) -> Array:
    """How far above the prediction a value lies. On a log scale the emulator's variance is carried along the chord."""
    gap, latent_gap = value - prediction.at(0), prediction.scale.forward(np.array(float(value))) - prediction.mean
    with np.errstate(divide="ignore", over="ignore"):
        return np.sign(gap) * ((prediction.variance + 1e-300) / latent_gap**2 + variance / gap**2) ** -0.5


@dataclass(frozen=True)
class _Model:
    subject: Subject
    within_nroy: bool

    @property
    def emulators(self) -> Any:
        return self.subject.emulators if self.within_nroy else self.subject.broad

    def log_likelihood(self, cube: Array) -> Array:
        cube, total = self.subject.space.snap(cube), np.zeros(len(cube))
        for name, target in self.subject.targets.items():
            total += _log_density(target, self.subject.predict(self.emulators[name], cube))
        return np.nan_to_num(total, nan=-1e300, neginf=-1e300)

    def allows(self, cube: Array) -> Array:
        if not self.within_nroy or not len(cube):
            return np.ones(len(cube), bool)
        return self.subject.region.keeps(self.subject.space.snap(cube))


def _prior_draws(source: Any, count: int, within_nroy: bool, seed: Seed) -> tuple[_Model, Array]:
    subject = Subject.with_targets(source)
    cube = subject.sample(count, seed) if within_nroy else np.empty(0)
    if len(cube):
        return _Model(subject, True), cube
    return _Model(subject, False), subject.space.uniform(count, seed.rng())


@one_thread
def posterior(
    source: Any, *, n: int = 4000, moves: int = 20, within_nroy: bool = True, seed: int | None = 0
) -> InputPosterior:
    """`n` draws by sequential Monte Carlo: tempering, resampling, and `moves` Metropolis steps at each temperature.

    The prior is uniform over NROY space; or over all inputs, if that space is empty or `within_nroy` is false.
    """
    require_count("n", n, 10)
    require_count("moves", moves, 0)
    stream = Seed.of(seed)
    model, cube = _prior_draws(source, n, within_nroy, stream)
    rng, logs, ancestors = stream.child("posterior").rng(), model.log_likelihood(cube), np.arange(len(cube))
    starts, remaining = len(cube), 1.0
    for stage in range(1, MAX_STAGES + 1):
        step = remaining if stage == MAX_STAGES else _next_step(logs, remaining)
        remaining -= step
        edges = softmax(step * logs).cumsum()
        chosen = rng.permutation(np.searchsorted(edges, edges[-1] * (rng.random() + np.arange(n)) / n))
        cube, logs, ancestors = cube[chosen], logs[chosen], ancestors[chosen]
        for _ in range(moves):
            _metropolis(model, cube, logs, 1 - remaining, rng)
        if remaining <= 0:
            break
    space = model.subject.space
    return InputPosterior(space.from_cube(cube), _effective_size(cube, ancestors, starts), model.within_nroy)


def _next_step(logs: Array, remaining: float) -> float:
    def spare(log_step: float) -> float:
        return 1 / np.sum(softmax(math.exp(log_step) * logs) ** 2) - KEPT_BY_STAGE * len(logs)

    if spare(math.log(remaining)) >= 0:
        return remaining
    return math.exp(brentq(spare, -740, math.log(remaining), xtol=0.01))


def _metropolis(model: _Model, cube: Array, logs: Array, power: float, rng: np.random.Generator) -> None:
    """One step of each particle, in place, along the difference between two others (ter Braak, 2006).

    Step sizes span three orders of magnitude, as a posterior may be a thin sheet through a wide space.
    """
    count, dimension = cube.shape
    sizes = 10 ** np.minimum(rng.uniform(-3, 1, (count, 1)), 0) * 2.38 / math.sqrt(2 * dimension)
    differences = cube[rng.permutation(count)] - cube[rng.permutation(count)]
    proposed = cube + sizes * (differences + 1e-4 * rng.standard_normal(cube.shape))
    rows = np.flatnonzero((np.abs(proposed) <= 1).all(axis=1))
    if not len(rows):
        return
    new_logs = model.log_likelihood(proposed[rows])
    accepted = -rng.exponential(size=len(rows)) < power * (new_logs - logs[rows])
    accepted[accepted] = model.allows(proposed[rows[accepted]])
    cube[rows[accepted]], logs[rows[accepted]] = proposed[rows[accepted]], new_logs[accepted]


def _effective_size(cube: Array, ancestors: Array, starts: int) -> float:
    """Families with different first ancestors are nearly independent, so their sums give the variance of a mean."""
    centred = pd.DataFrame(cube - cube.mean(axis=0))
    between_families = 1 - np.sum((np.bincount(ancestors, minlength=starts) / len(cube)) ** 2)
    squares = (centred.groupby(ancestors).sum() ** 2).sum()
    sizes = len(cube) * (centred**2).sum() * between_families / squares
    return float(np.clip(np.nan_to_num(sizes.min(), nan=1), 1, len(cube)))


@one_thread
def best_fit(source: Any, *, starts: int = 5, steps: int = 100, seed: int | None = 0) -> BestFit:
    """The input of highest likelihood under the emulators, climbed to from the best `starts` points of NROY space.

    Where that space is empty the search is over all inputs. Many other inputs may fit nearly as well.
    """
    require_count("starts", starts)
    require_count("steps", steps)
    subject = Subject.with_targets(source)
    count = 1000 if subject.stored is None or subject.stored.empty else len(subject.stored)
    model, cube = _prior_draws(subject, count, True, Seed.of(seed))
    found = cube[np.argsort(-model.log_likelihood(cube))[:starts]]
    found = np.vstack([found, *(_climb(model, start, steps) for start in found)])
    found = found[model.allows(found)]
    best = subject.space.snap(found[[np.argmax(model.log_likelihood(found))]])
    rows, scores = {}, subject.region.screen.score_by_target(best)
    for name in subject.targets:
        mean, variance = subject.predict(model.emulators[name], best).moments()
        rows[name] = (mean[0], math.sqrt(variance[0]), scores[name][0])
    predictions = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "implausibility"]).rename_axis("target")
    return BestFit(subject.space.from_cube(best).iloc[0].rename(None), predictions, bool(subject.region.keeps(best)[0]))


def _climb(model: _Model, start: Array, steps: int) -> Array:
    """Integer inputs have no slope, so they stay as they start."""
    nudges = 1e-6 * np.eye(len(start))

    def cost_and_slope(point: Array) -> tuple[float, Array]:
        costs = -model.log_likelihood(np.vstack([point, point + nudges, point - nudges]))
        ahead, behind = np.split(costs[1:], 2)
        return costs[0], (ahead - behind) / 2e-6

    return minimize(cost_and_slope, start, jac=True, bounds=[(-1, 1)] * len(start), options={"maxfun": steps}).x
