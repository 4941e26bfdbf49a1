"""Choose the adaptive emulator's form: the output's scale, the kernel's family, the terms and any ridges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hmstudy.emulators.basis import Basis
from hmstudy.emulators.borders import polish
from hmstudy.emulators.kernel import Family, Kernel
from hmstudy.emulators.likelihood import maximise_likelihood
from hmstudy.emulators.posterior import Posterior
from hmstudy.emulators.ridge_search import propose_ridges
from hmstudy.emulators.ridges import Ridges
from hmstudy.emulators.scale import Scale
from hmstudy.emulators.selection import entry_price, is_exact, select_terms
from hmstudy.emulators.training import Training
from hmstudy.emulators.widening import Widening, local_widening, shortfall
from hmstudy.problem import Array, Target

MOST_RIDGES = 4
RIDGE_EVIDENCE = 22.0
RUNS_PER_RIDGE = 25
# Prices in log score, for choices that leave-one-out errors cannot see were made from the same runs.
TERM_PRICE, SCALE_PRICE, BORDER_PRICE = 0.3, 4.0, 2.5
SCORE_FREEDOM = 5.0


@dataclass(frozen=True, eq=False)
class Model:
    posterior: Posterior
    scale: Scale
    ridges: Ridges

    @cached_property
    def errors(self) -> tuple[Array, Array]:
        """Standardised leave-one-out errors, and the standard deviations that divide them."""
        errors, variances = self.posterior.leave_one_out()
        sds = np.sqrt(variances + (1e-13 * self.posterior.training.values) ** 2 + 1e-300)
        return errors / sds, sds

    @cached_property
    def loss(self) -> float:
        """The negative leave-one-out log score in the user's units, under Student's t, plus the prices."""
        errors, sds = self.errors
        spread = np.mean(errors**2) + 1e-12
        for _ in range(8):
            spread = np.mean((SCORE_FREEDOM + 1) * errors**2 / (SCORE_FREEDOM + errors**2 / spread)) + 1e-12
        widths = sds * np.sqrt(spread) * self.scale.slope(self.scale.back(self.posterior.training.values))
        score = np.sum(np.log(widths) + (SCORE_FREEDOM + 1) / 2 * np.log1p(errors**2 / spread / SCORE_FREEDOM))
        return float(score) + self._price

    @cached_property
    def calibration(self) -> tuple[Widening, Array]:
        """The widening that makes the leave-one-out errors honest, and its value at each run."""
        (errors, sds), points = self.errors, self.posterior.training.points
        relevance = 1 / self.posterior.kernel.lengths
        relevance = relevance / (relevance.max() + 1e-300) + 0.02 * (self.posterior.basis.orders(len(points)) > 0)
        widening, factors = local_widening(points, self.posterior.training.values - errors * sds, errors, relevance)
        more = shortfall(errors / np.sqrt(factors))
        return widening.times(more), factors * more

    @cached_property
    def calibrated_loss(self) -> float:
        """As `loss`, but with the error bars that would be used. Dearer, so it only makes the last choice."""
        slopes = self.scale.slope(self.scale.back(self.posterior.training.values))
        return float(np.log(self.errors[1] * slopes * np.sqrt(self.calibration[1] + 1e-300)).sum()) + self._price

    @property
    def _price(self) -> float:
        terms = TERM_PRICE * entry_price(len(self.posterior.kernel.lengths)) * len(self.posterior.basis)
        borders = BORDER_PRICE * (np.count_nonzero(self.ridges.weights) + len(self.ridges))
        return float(terms + borders + SCALE_PRICE * (not self.scale.linear))


def condition(runs: Training, scale: Scale, ridges: Ridges, basis: Basis, kernel: Kernel) -> Model:
    """The nugget grows for as long as rounding leaves the correlation matrix singular."""
    training = replace(runs, points=ridges.extend(runs.points), values=scale.forward(runs.values))
    basis = basis.independent(training.points)
    while True:
        try:
            return Model(Posterior(training, basis, kernel), scale, ridges)
        except np.linalg.LinAlgError:
            kernel = replace(kernel, nugget=min(30 * kernel.nugget, 1.0))


def _loosened(kernel: Kernel, dimension: int) -> Kernel:
    """A start from which every input can come back, as the likelihood is flat in a very long length."""
    lengths = np.append(kernel.lengths, np.full(dimension - len(kernel.lengths), np.inf))
    longest = np.clip(300 * lengths.min(), 30, 3e4)
    return Kernel(np.minimum(lengths, longest), float(np.clip(kernel.nugget, 1e-8, 0.8)), kernel.family)


def tune(model: Model, runs: Training, passes: int = 2) -> Model:
    """Take turns at the kernel, the terms and the borders."""
    for turn in range(passes):
        posterior = maximise_likelihood(model.posterior)
        selected = select_terms(posterior)
        model = replace(model, posterior=selected)
        if len(model.ridges):
            ridges = polish(selected, model.ridges)
            model = condition(runs, model.scale, ridges, selected.basis, selected.kernel)
        elif selected.squares > posterior.squares * (1 - 20 / len(runs)) and (turn or selected is posterior):
            return model
    return replace(model, posterior=maximise_likelihood(model.posterior))


def carry_over(runs: Training, scale: Scale, ridges: Ridges, basis: Basis, kernel: Kernel) -> Model:
    return tune(condition(runs, scale, ridges, basis, _loosened(kernel, len(kernel.lengths))), runs)


def _from_scratch(runs: Training, scale: Scale, ridges: Ridges, family: Family, basis: Basis | None) -> Model:
    """With no `basis`, least squares picks the terms first, which suits outputs that are near a polynomial."""
    dimension = len(runs.points) + len(ridges)
    if basis is None:
        start = condition(runs, scale, ridges, Basis(), Kernel.uncorrelated(dimension))
        basis = select_terms(start.posterior).basis
    kernel = Kernel(np.full(dimension, float(dimension)), 0.02, family)
    return tune(condition(runs, scale, ridges, basis, kernel), runs)


def _other_scales(runs: Training, target: Target | None) -> Iterator[Scale]:
    if runs.replicates > len(runs) / 10:  # replicates are averaged on the scale of the target
        return
    values, sizes = runs.values, np.abs(runs.values[runs.values != 0])
    if np.all(values > 0) or np.all(values < 0):
        yield Scale(0.0, 1e-6 * float(sizes.min()))
    if np.quantile(sizes, 0.98) > 5 * np.median(sizes):
        yield Scale(0.0, float(np.quantile(sizes, 0.3)))
    if target is not None:
        centre = float(target.nearest(np.median(values)))
        if (width := float(np.median(np.abs(values - centre)))) < np.quantile(np.abs(values - centre), 0.98) / 8:
            yield Scale(centre, max(2 * width, 3 * target.variance**0.5, 1e-3 * float(values.std())))


def _with_another_ridge(model: Model, runs: Training) -> Model:
    best = model
    for proposal in sorted(propose_ridges(model.posterior, model.ridges), key=lambda each: each.evidence)[-2:]:
        if proposal.evidence > RIDGE_EVIDENCE:
            ridges, basis = proposal.ridges, proposal.basis
            kernel = _loosened(model.posterior.kernel, len(runs.points) + len(ridges))
            kernel = replace(kernel, nugget=max(kernel.nugget, 1e-4))
            grown = tune(condition(runs, model.scale, ridges, basis, kernel), runs)
            best = min(best, grown, key=lambda each: each.loss)
    return best


def _best_family(model: Model) -> Model:
    posterior = model.posterior
    neighbours: dict[str, list[Family]] = {
        "gaussian": ["matern52"],
        "matern52": ["gaussian", "matern32"],
        "matern32": ["matern52"],
    }
    models = [model]
    for family in neighbours[posterior.kernel.family]:
        if (start := posterior.with_kernel(replace(posterior.kernel, family=family))) is not None:
            models.append(replace(model, posterior=maximise_likelihood(start)))
    return min(models, key=lambda each: each.calibrated_loss)


def explore(runs: Training, target: Target | None, carried: Model | None) -> Model:
    """The form with the least `loss`, found greedily."""
    none = Ridges()
    models = [_from_scratch(runs, Scale(), none, "gaussian", None)]
    if is_exact(models[0].posterior):
        return models[0]
    models.append(_from_scratch(runs, Scale(), none, "matern52", Basis()))
    first = min(models, key=lambda each: each.loss)
    for scale in _other_scales(runs, target):
        models.append(_from_scratch(runs, scale, none, "gaussian", None))
        models.append(_from_scratch(runs, scale, none, "matern52", Basis()))
    starts = dict.fromkeys([first, min(models, key=lambda each: each.loss), *([carried] if carried else [])])
    finished = list(starts)
    for model in sorted(starts, key=lambda each: each.loss):
        while len(model.ridges) < min(MOST_RIDGES, len(runs) // RUNS_PER_RIDGE) and not is_exact(model.posterior):
            if (grown := _with_another_ridge(model, runs)) is model:
                break
            finished.append(model := grown)
    return _best_family(min(finished, key=lambda each: each.calibrated_loss))
