"""The search for forms with a product kernel, which suit sums, products, and outputs that are rough in some inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from hmstudy.emulators.adaptive.combinations import gradients_at_runs, with_product, with_sum
from hmstudy.emulators.adaptive.model import Model
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.coordinates import LINEAR_SPREADS, SUM_SPREADS
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.likelihood import maximise_likelihood
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.product_kernel import ProductKernel
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Scale

MOST_SUMS = 3
# The search ends early if its first model is behind by this much in log score for each run.
HOPELESS = 0.7
STEPS, IDLE_LOSS = (8, 25), 0.5
# A start is a rate and a share for each input.
SMOOTH_AND_JOINT, ROUGHER, ROUGH_AND_ADDITIVE, FAINT = (1.0, 0.5), (2.0, 0.3), (6.0, 0.05), (1.0, 0.02)

by_evidence = attrgetter("evidence")


def tuned(runs: Training, form: Form, stages: Sequence[int] = STEPS) -> Model:
    """Fit a form with a product kernel. Idle coordinates are dropped on the way, which makes all later work quicker."""
    model = Model.of(runs, form)
    posterior = model.posterior
    for steps in stages:
        posterior = _without_idle(maximise_likelihood(posterior, steps))
    return replace(model, posterior=posterior)


def _without_idle(posterior: Posterior) -> Posterior:
    """Drop as many of the weakest coordinates as can go at no loss of likelihood, found by bisection."""
    kernel = posterior.kernel
    assert isinstance(kernel, ProductKernel)
    spans = kernel.lift(posterior.training.points)[:, 0].var(axis=1)
    order, least = np.argsort(kernel.shares * spans / (3 + spans)), posterior.restricted_likelihood() - IDLE_LOSS
    best, dropped, too_many, trying = posterior, 0, len(order), 1
    while dropped < trying < too_many:
        trial = posterior.with_kernel(kernel.only(np.sort(order[trying:])))
        if trial is not None and trial.restricted_likelihood() > least:
            best, dropped = trial, trying
        else:
            too_many = trying
        trying = (dropped + too_many) // 2
    return best


def _plain(runs: Training, scale: Scale, kernel: ProductKernel, least_nugget: float = 0.0) -> Model:
    return tuned(runs, Form(scale, Ridges(), Basis(), replace(kernel, nugget=max(kernel.nugget, least_nugget))))


def _with_sums(runs: Training, model: Model) -> Iterator[Model]:
    """Yield models with one sum after another among their coordinates, for as long as the evidence grows."""
    # The first sum may take the place of the inputs' own coordinates, or join them.
    starts = [ProductKernel.of_inputs(len(runs.points), *FAINT), model.posterior.kernel]
    for _ in range(MOST_SUMS):
        gradients, grown = gradients_at_runs(model.posterior), []
        for kernel in starts:
            assert isinstance(kernel, ProductKernel)
            share = 0.9 if kernel is starts[0] else kernel.shares.max()
            for spreads in (SUM_SPREADS, LINEAR_SPREADS):
                wider = kernel.plus(with_sum(kernel.coordinates, runs.points, gradients, spreads), 1.5, share)
                grown.append(_plain(runs, model.scale, wider, 1e-3 * share))
                yield grown[-1]
        if (best := max(grown, key=by_evidence)).evidence < model.evidence:
            return
        model, starts = best, [best.posterior.kernel]


def product_models(runs: Training, scales: Sequence[Scale], other: Model, rng: np.random.Generator) -> Iterator[Model]:
    """Yield tuned models, the simplest first. One has the terms and ridges of `other`, which has another kernel."""
    dimension = len(runs.points)
    leaders: list[Model] = []
    if len(other.posterior.basis) > 1:
        kernel = ProductKernel.of_inputs(dimension + len(other.ridges), *ROUGHER)
        yield tuned(runs, other.form._replace(kernel=kernel))
    for scale in sorted(scales, key=lambda scale: scale != other.scale):
        models = []
        for start in (SMOOTH_AND_JOINT, ROUGH_AND_ADDITIVE):
            models.append(_plain(runs, scale, ProductKernel.of_inputs(dimension, *start)))
            yield models[-1]
            if not leaders and len(models) == 1 and models[0].loss > other.loss + HOPELESS * len(runs):
                return
        leaders.append(max(models, key=by_evidence))
    if Scale() in scales:
        faint = ProductKernel.of_inputs(dimension, *FAINT)
        product = faint.plus(with_product(faint.coordinates, runs.points, runs.values, rng), 0.2, 0.95)
        yield _plain(runs, Scale(), product, 1e-3)
    for leader in sorted(leaders, key=by_evidence, reverse=True)[:2]:
        yield from _with_sums(runs, leader)
