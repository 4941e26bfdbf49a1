"""An estimate of the truth that a match keeps, for a simulator whose truth is unknown.

Pseudo-truths stand in for it in two ways. Draws from the best emulators that all the runs allow stand in for the
simulator, and show how much of the likely region a wave has ruled out. Runs that are left out in turn stand in for the
true input, and show how often those best emulators themselves would lose it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, pdtr, softmax

from hmstudy.analysis.subject import history_of
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.diagnostics import OUT_OF_SAMPLE
from hmstudy.emulators.fitting import FitRequest, UsableRuns
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.matching.history import History
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.nroy.region import NROY
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.volume import TAIL
from hmstudy.problem import Array, Target
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

DRAWS, POINTS = 200, 1500
# The truth is looked for up to this much beyond the cut-off.
BEYOND = 0.5
NEAR_SHARE, FEWEST_NEAR, PRIOR_MISSES = 0.5, 10, 0.3


@dataclass(frozen=True)
class Estimate:
    """A share from 0 to 1 with its 95% interval, as `hm.truth_kept` returns it.

    Attributes:
        value: The estimate.
        low: The lower end of the interval.
        high: The upper end of the interval.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


@stage("estimating the truth kept")
@one_thread
def truth_kept(match: Any, *, wave: int | None = None, seed: int | None = 0) -> Estimate:
    """Estimate the chance that NROY space still holds the true input, from the runs alone.

    No estimate can allow for a region that no run hints at.

    Args:
        match: An `hm.HistoryMatch`, or one match of a study from `Results.history`.
        wave: The number of the wave whose space is meant. The default is the last. For an earlier one, the later runs
            are used too.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        An `Estimate`, with its `value` and its 95% interval from `low` to `high`.

    Raises:
        InputError: If no target has been judged yet.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.truth_kept(match).value > 0.9
        True
    """
    history, stream = history_of(match, wave), Seed.of(seed)
    whole = history_of(match).stages[len(history.stages) - 1]
    targets, fields = history.nroy.targets, history.nroy.fields
    if not history.nroy.judged:
        raise InputError("no target has been judged yet, so nothing is ruled out")
    best, rule = {name: _best_emulator(whole, name, stream) for name in targets}, history.nroy.rule
    if not history.waves[-1].volume.value:
        return Estimate(0.0, 0.0, 0.0)
    usual_loss = 2 * ndtr(-rule.cutoff) * (len(targets) + bool(fields))
    if best == history.nroy.emulators:
        kept = np.full(DRAWS + 1, pdtr(rule.nth - 1, usual_loss))
    else:
        kept = _kept_under_draws(history, best, stream)
    losses = _losses_of_runs(targets, best, fields, rule, stream.child("runs").rng())
    if fields and whole.field_judge and history.next_wave < whole.next_wave and len(later := whole.waves[-1].sample):
        cube = history.problem.space.to_cube(later)
        kept = kept * (softmax(whole.field_judge.log_likelihood(cube)) @ fields.passes(cube, rule.cutoff))
    # The last emulators' misses on the newest runs may or may not have been mended by learning from them.
    checks = history.waves[-1].validation
    if len(checks) and len(unseen := checks[(checks["check"] == OUT_OF_SAMPLE) & checks["output"].isin(targets)]):
        sds = unseen["output"].map({name: target.variance**0.5 for name, target in targets.items()})
        missed = (unseen["error"].abs() > rule.cutoff) & ((unseen["observed"] - unseen["mean"]).abs() > sds)
        losses[1:] += (
            missed.mean() * len(targets) * stream.child("mended").rng().random(DRAWS) * (not needs_fitting(whole))
        )
    unusual = pdtr(rule.nth - 1, losses) / pdtr(rule.nth - 1, usual_loss)
    value = min(kept[0] * min(unusual[0], 1), 1)
    low, high = np.quantile(np.minimum(kept * unusual, 1)[1:], [TAIL, 1 - TAIL])
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))


def needs_fitting(history: History) -> bool:
    """Return whether `truth_kept` must fit emulators of its own, as the match's have not learnt from all its runs."""
    return not history.settings.strategy.cumulative or history.settings.strategy.fits_from_table


def _best_emulator(history: History, output: str, seed: Seed) -> Emulator:
    if not needs_fitting(history):
        return history.emulators[output]
    problem = history.problem
    known = {"target": problem.numbers[output], "known": problem.known_of(output), "seed": seed.child(output)}
    return fit_adaptive(FitRequest.of(UsableRuns(problem.space, history.runs), output, **known))


def _kept_under_draws(history: History, best: Mapping[str, Emulator], seed: Seed) -> Array:
    """Return the truth kept on average over draws of the simulator, and then under each of the draws."""
    targets, rule = history.nroy.targets, history.nroy.rule
    wider = Cut.plain(targets, best, Rule(rule.cutoff + BEYOND, rule.nth))
    likely = NROY.of_cuts(history.domain, [Cut(wider.judges, wider.rule, history.nroy.fields)], seed)
    cube = likely.survey(POINTS, seed.child("points")).cube
    squares, misses = np.zeros((2, len(cube), DRAWS))
    if history.nroy.fields:
        squares -= 2 * history.nroy.fields.log_likelihood(cube)[:, None]
    for name, whole in best.items():
        emulator = whole.nearest_mode(targets[name])
        outputs = emulator.realisations(DRAWS, seed.child("draws", name))(cube)
        noise = emulator.latent(cube)[2][:, None] * emulator.scale.slope(outputs) ** 2
        scores = targets[name].implausibility(outputs, noise)
        squares += np.minimum(scores, 1e100) ** 2
        misses += scores >= rule.cutoff
    weights = np.exp((squares.min(axis=0) - squares) / 2) if rule.nth == 1 else (misses < rule.nth) + 1e-100
    # Reweighting the points at random adds the error of having only a sample of them.
    resampled = weights * seed.child("resample").rng().exponential(size=weights.shape)
    weights = np.column_stack([(weights / weights.sum(axis=0)).sum(axis=1), resampled])
    return history.nroy.keeps(cube) @ weights / weights.sum(axis=0)


def _losses_of_runs(
    targets: Mapping[str, Target],
    emulators: Mapping[str, Emulator],
    fields: FieldJudge | None,
    rule: Rule,
    rng: np.random.Generator,
) -> Array:
    """Return how many targets would rule out a left-out run that was itself observed, and then draws of that number.

    Only the runs whose outputs are nearest each target are used, as the truth is like those.
    """
    rate, fewest = (fields.newest.losses, len(fields.newest.model.scores)) if fields else (0.0, np.inf)
    for name, emulator in emulators.items():
        checked = emulator.nearest_mode(targets[name]).left_out()
        assert checked
        values, (scale, mean, variance, _) = checked
        count = max(int(NEAR_SHARE * len(values)), FEWEST_NEAR)
        near = np.argsort(targets[name].distance(scale.back(values)))[:count]
        slopes, sd = scale.chord(values[near], mean[near]), targets[name].floored_variance ** 0.5
        errors = slopes * (values - mean)[near]
        allowed = rule.cutoff * np.sqrt(slopes**2 * variance[near] + sd**2 + (1e-9 * scale.back(values[near])) ** 2)
        rate += float(np.mean(ndtr((errors - allowed) / sd) + ndtr((-errors - allowed) / sd)))
        fewest = min(fewest, len(near))
    return np.append(rate, rng.gamma(rate * fewest + PRIOR_MISSES, size=DRAWS) / fewest)
