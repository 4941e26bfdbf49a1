"""Calibration beside history matching: a Bayesian posterior for the inputs, and the input that fits best.

Errors of observation, discrepancy and emulator are normal and independent between targets. This
is not the paper's exp(-I) weighting, which is in `composition`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from hmstudy.analysis.subject import Subject
from hmstudy.errors import InputError
from hmstudy.problem import Array, require_count
from hmstudy.problem.priors import InputPrior, priors_of
from hmstudy.problem.tempering import tempered
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread


@dataclass(frozen=True, eq=False)
class InputPosterior:
    """A sample from the Bayesian posterior of the inputs, as `hm.posterior` returns it.

    Attributes:
        sample: A DataFrame of equally weighted draws, with a row for each draw and a column for each input.
        ess: The effective sample size, which is how many independent draws the sample is worth for the worst input's
            mean. If it is low, raise `n` or `moves`.
        within_nroy: Whether the draws were kept inside NROY space.
    """

    sample: pd.DataFrame
    ess: float
    within_nroy: bool

    def summary(self) -> pd.DataFrame:
        """Summarise the posterior of each input.

        Returns:
            A DataFrame indexed by `input`, with `mean`, `sd`, `median`, and the central 95% interval from `low` to
            `high`. A choice has a row such as `scheme = wet` for each value that was drawn, whose `mean` is its
            probability.
        """
        draws = pd.get_dummies(self.sample, prefix_sep=" = ", dtype=float)
        limits = {name: draws.quantile(p) for name, p in (("low", 0.025), ("median", 0.5), ("high", 0.975))}
        return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), **limits}).rename_axis("input")

    def __repr__(self) -> str:
        return f"Posterior: {len(self.sample):,} draws, effective sample size {self.ess:,.0f}\n{self.summary()}"


@dataclass(frozen=True, eq=False)
class BestFit:
    """The input of highest likelihood under the emulators, as `hm.best_fit` returns it.

    Attributes:
        point: A Series with the value of each input, in your own units.
        predictions: A DataFrame indexed by `target`, with the emulator's `mean` and `sd` at the point, and the
            `implausibility` there. For a field, the first two are of its mean over the cells.
        in_nroy: Whether the point is in NROY space.
    """

    point: pd.Series
    predictions: pd.DataFrame
    in_nroy: bool

    def __repr__(self) -> str:
        where = "inside" if self.in_nroy else "outside"
        return f"Best fit, {where} NROY space\n{self.point.to_string()}\n{self.predictions}"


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
            total += self.emulators[name].log_likelihood(target, cube)
        if fields := self.subject.region.fields:
            total += fields.log_likelihood(cube)
        return np.nan_to_num(total, nan=-1e300, neginf=-1e300)

    def allows(self, cube: Array) -> Array:
        cube = self.subject.space.snap(cube)
        return self.subject.region.keeps(cube) if self.within_nroy and len(cube) else self.subject.space.allows(cube)

    def log_posterior(self, priors: Mapping[str, InputPrior], cube: Array) -> Array:
        space, total = self.subject.space, self.log_likelihood(cube)
        for name in (name for name in priors if name in space.varying):
            total += priors[name].log_density(space.free[name], space.snap(cube)[:, space.names.index(name)])
        return np.nan_to_num(total, nan=-1e300, neginf=-1e300, posinf=1e3)


def _prior_draws(source: Any, count: int, within_nroy: bool, seed: Seed) -> tuple[_Model, Array]:
    subject = Subject.with_targets(source)
    cube = subject.sample(count, seed) if within_nroy else np.empty(0)
    if len(cube):
        return _Model(subject, True), cube
    return _Model(subject, False), subject.space.uniform(count, seed.rng())


@stage("drawing from the posterior")
@one_thread
def posterior(
    source: Any,
    *,
    n: int = 4000,
    moves: int = 20,
    within_nroy: bool = True,
    priors: Mapping[str, Any] | None = None,
    seed: int | None = 0,
) -> InputPosterior:
    """Draw from the Bayesian posterior of the inputs, using the emulators.

    Observation error, discrepancy and emulator error are taken as normal, and as independent between targets. The
    sampler is sequential Monte Carlo with a tempered likelihood.

    Args:
        source: A match, or an `hm.NROY`.
        n: The number of draws, 4,000 by default.
        moves: The number of Metropolis steps at each temperature, 20 by default.
        within_nroy: Keep the draws inside NROY space (the default). If this is false, or that space is empty, they
            range over all inputs.
        priors: A frozen SciPy distribution for any input, or a dict of weights for a choice, in place of the problem's
            `priors`. Other inputs are uniform on their own scales.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        An `InputPosterior`, with the draws in `sample`, their effective number in `ess`, and a `summary()`.

    Raises:
        InputError: If no target is emulated, or the priors give no weight to any input that fits.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"sum": hm.Target(1, sd=0.02), "gap": hm.Target(0, sd=0.1)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"sum": a + b, "gap": a - b})
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> found = hm.posterior(match, n=500)
        >>> found.sample.shape
        (500, 2)
        >>> found.summary()["mean"].round(1).tolist()
        [0.5, 0.5]
    """
    require_count("n", n, 10)
    require_count("moves", moves, 0)
    stream = Seed.of(seed)
    model, cube = _prior_draws(source, n, within_nroy, stream)
    rng, starts = stream.child("posterior").rng(), len(cube)
    space = model.subject.space
    chosen = model.subject.priors if priors is None else priors_of(priors, space.inputs)
    cube, logs, ancestors = tempered(partial(model.log_posterior, chosen), cube, n, moves, rng, model.allows)
    if chosen and logs.max() <= -1e300:
        raise InputError(
            "the priors give no weight to any input that was found to fit; they contradict the observations"
        )
    cube = space.snap(cube)
    return InputPosterior(space.from_cube(cube), _effective_size(cube, ancestors, starts), model.within_nroy)


def _effective_size(cube: Array, ancestors: Array, starts: int) -> float:
    """Return the least effective sample size of any input's mean.

    Families with different first ancestors are nearly independent, so their sums give the variance of a mean.
    """
    centred = pd.DataFrame(cube - cube.mean(axis=0)).loc[:, np.ptp(cube, axis=0) > 0]
    between_families = 1 - np.sum((np.bincount(ancestors, minlength=starts) / len(cube)) ** 2)
    squares = (centred.groupby(ancestors).sum() ** 2).sum()
    sizes = len(cube) * (centred**2).sum() * between_families / squares
    return float(np.clip(np.nan_to_num(sizes.min(), nan=1), 1, len(cube)))


@stage("searching for the best fit")
@one_thread
def best_fit(source: Any, *, starts: int = 5, steps: int = 100, seed: int | None = 0) -> BestFit:
    """Find the input of highest likelihood under the emulators.

    The search keeps to NROY space or, if that is empty, covers all inputs. Priors do not move the result. Many other
    inputs may fit nearly as well.

    Args:
        source: A match, or an `hm.NROY`.
        starts: The number of best sampled points from which to climb, 5 by default.
        steps: About the most evaluations of the likelihood and its slope in each climb, 100 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A `BestFit`, with the `point`, the `predictions` there, and `in_nroy`.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"sum": hm.Target(1, sd=0.02), "gap": hm.Target(0, sd=0.1)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"sum": a + b, "gap": a - b})
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.best_fit(match).point.round(1).to_dict()
        {'a': 0.5, 'b': 0.5}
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
        mean, variance = model.emulators[name].prediction(best).moments()
        rows[name] = (mean[0], math.sqrt(variance[0]), scores[name][0])
    for name in (name for name in subject.judged if name in subject.fields):
        mean, variance = subject.number(name).prediction(best).moments()
        rows[name] = (mean[0], math.sqrt(variance[0]), scores[name][0])
    predictions = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "implausibility"]).rename_axis("target")
    return BestFit(subject.space.from_cube(best).iloc[0].rename(None), predictions, bool(subject.region.keeps(best)[0]))


def _climb(model: _Model, start: Array, steps: int) -> Array:
    """Return the point reached by climbing the likelihood from `start`. Integer inputs have no slope, and stay put."""
    nudges = 1e-6 * np.eye(len(start))

    def cost_and_slope(point: Array) -> tuple[float, Array]:
        costs = -model.log_likelihood(np.vstack([point, point + nudges, point - nudges]))
        ahead, behind = np.split(costs[1:], 2)
        return costs[0], (ahead - behind) / 2e-6

    return minimize(cost_and_slope, start, jac=True, bounds=[(-1, 1)] * len(start), options={"maxfun": steps}).x
