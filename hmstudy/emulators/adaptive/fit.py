"""The default emulator: a Gaussian process that chooses its own form and calibrates its own variance."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from hmstudy.emulators.adaptive.model import Model
from hmstudy.emulators.adaptive.selection import select_terms
from hmstudy.emulators.adaptive.structure import best_of, explore, retune, scales_to_try
from hmstudy.emulators.fitting import FitRequest, require_few_points
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import shortfall
from hmstudy.problem import Scale

# The form is searched for on some runs and tuned on more; the emulator then learns from all.
EXPLORING_RUNS, EXPLORING_RUNS_PER_INPUT, TUNING_RUNS = 360, 16, 1000
FEWEST_REPLICATED_POINTS = 6
HONEST_SHORTFALL = 1.6
# A form is kept without a search once noise is most of its error, and slight beside the output's variance.
SETTLED_NOISE_SHARE, SLIGHT_NOISE = 0.7, 0.002
FEWEST_RUNS_IN_A_PART, PART_OVERLAP, PART_GAIN = 30, 2.0, 0.15


def _some(runs: Training, most: int, rng: np.random.Generator) -> Training:
    return runs if len(runs) <= most else runs[np.sort(rng.choice(len(runs), most, replace=False))]


def _last_shortfall(request: FitRequest) -> float | None:
    """Return the factor by which the last emulator's variance fell short on unseen runs, or None if unchecked."""
    if request.previous is None or request.validation is None:
        return None
    cube, outputs = request.validation
    mean, own, noise = request.previous.latent(cube)
    return shortfall((request.previous.scale.forward(outputs) - mean) / np.sqrt(own + noise + 1e-300))


def _only_noise_is_left(model: Model) -> bool:
    noise = model.posterior.nugget_variance * model.posterior.training.nugget_weights
    errors, sds = model.errors
    slight = np.median(noise) < SLIGHT_NOISE * model.posterior.training.values.var()
    return bool(
        slight and np.median(noise / sds**2) > SETTLED_NOISE_SHARE and np.mean(errors**4) < 4 * np.mean(errors**2) ** 2
    )


def _choose(request: FitRequest, runs: Training, trusted: bool, scale: Scale | None = None) -> Model:
    """Choose a model for the runs, by retuning the last wave's form or by searching for a new one.

    `trusted` says that the last wave's emulator predicted this wave's runs as well as it claimed to.
    """
    rng, last, target = request.seed.rng(), request.previous, request.target
    exploring = int(np.clip(EXPLORING_RUNS_PER_INPUT * len(runs.points), EXPLORING_RUNS, TUNING_RUNS))
    few, many = _some(runs, exploring, rng), _some(runs, TUNING_RUNS, rng)
    carried = [retune(many, last.form)] if last else []
    if carried and (carried[0].suffices(target) or (trusted and _only_noise_is_left(carried[0]))):
        model = carried[0]
    else:
        scales = [scale] if scale else list(scales_to_try(runs, target))
        model = explore(few, scales, target, carried if few is many else [retune(few, old.form) for old in carried])
        if few is not many:
            model = best_of([retune(many, model.form), *carried], target)
    if many is runs:
        return model
    model = Model.of(runs, model.form)
    return replace(model, posterior=select_terms(model.posterior, rounds=2))


def _noise_model(request: FitRequest, runs: Training) -> GaussianProcess | None:
    """Fit an emulator to the log sample variances, each corrected for its bias and weighted by its precision.

    Return None if too few points have replicates.
    """
    repeated = runs[runs.counts > 1]
    if len(repeated) < FEWEST_REPLICATED_POINTS:
        return None
    halves = (repeated.counts - 1) / 2
    relative = repeated.scatter / (2 * halves) / (runs.scatter.sum() / runs.replicates)
    logs = np.log(np.maximum(relative, 1e-6)) - digamma(halves) + np.log(halves)
    ones = np.ones(len(logs))
    training = Training(repeated.points, logs, ones, 0 * ones, polygamma(1, halves) + 0.05)
    model = _choose(replace(request, previous=None, target=None), training, trusted=False, scale=Scale())
    return GaussianProcess.of(
        model.posterior, space=request.space, output="noise", kind="adaptive", ridges=model.ridges
    )


def _emulator(request: FitRequest, model: Model, last_shortfall: float | None, **parts: Any) -> GaussianProcess:
    """Make an emulator from a model, with its variance widened to allow for the choice of its form.

    Leave-one-out errors flatter a form that was chosen on the same runs, the more so the more was chosen. The
    allowances were set from errors on fresh runs of the tuning problems. They vanish as runs accumulate, and fall
    mostly on the emulator's own variance, so that they cost little once noise sets the size.
    """
    complexity = model.complexity
    if last_shortfall is None:  # with no check yet, expect what first emulators typically show
        last_shortfall = 1 + 150 * complexity**2
    last_shortfall = max(last_shortfall, 1.0)
    doubt = (1.15 + 4 * complexity + 30 * complexity**2) * min(last_shortfall**0.3, 3.0)
    # Errors far below the target's sd can be given the benefit of the doubt at no cost in size.
    spare = 2 if model.suffices(request.target, share=0.1) else 1
    widening = replace(model.calibration[0].times(spare * (1 + 12 * complexity**2)), doubt=doubt)
    parts |= {"space": request.space, "output": request.output, "kind": "adaptive", "last_shortfall": last_shortfall}
    ridges = model.ridges.with_margins(model.posterior.training.points[: request.space.dimension])
    return GaussianProcess.of(
        model.posterior, scale=model.scale, ridges=ridges, widening=widening, kernel_selects=True, **parts
    )


def _patches(
    request: FitRequest, runs: Training, whole: Model, last_shortfall: float | None, **parts: Any
) -> dict[int, GaussianProcess]:
    """Fit an emulator to each part of NROY space, and return those with clearly narrower honest bars than `whole`."""
    if request.parts is None or whole.suffices(request.target):
        return {}
    distances, patches = request.parts.distances(runs.points.T), {}
    for label, to_part in enumerate(distances):
        # Runs a little over the border train it too, so that it need not extrapolate there.
        near, inside = (to_part <= overlap * distances.min(axis=0) + 1e-12 for overlap in (PART_OVERLAP, 1))
        if inside.sum() < FEWEST_RUNS_IN_A_PART or near.mean() > 0.9:
            continue
        model = _choose(replace(request, previous=None), runs[near], trusted=False, scale=whole.scale)
        gain = np.mean(whole.log_widths(request.target)[inside] - model.log_widths(request.target)[inside[near]])
        if gain > PART_GAIN + 2 * (model.complexity - whole.complexity):
            patches[label] = _emulator(request, model, last_shortfall, **parts)
    return patches


def fit_adaptive(request: FitRequest) -> GaussianProcess:
    runs = Training.of(request.cube, request.outputs).without_twins(request.seed.child("twins").rng())
    require_few_points(len(runs))
    if noise_model := _noise_model(request, runs):
        logs = noise_model.mean(runs.points.T)
        runs = replace(
            runs, noise=np.exp(np.clip(logs, noise_model.training.values.min(), noise_model.training.values.max()))
        )
    last_shortfall = _last_shortfall(request)
    model = _choose(request, runs, trusted=last_shortfall is not None and last_shortfall < HONEST_SHORTFALL)
    parts: dict[str, Any] = {"noise_model": noise_model}
    if patches := _patches(request, runs, model, last_shortfall, **parts):
        note = (
            f"{request.output}: {len(patches)} separate part(s) of NROY space validate better with their own emulator."
        )
        parts |= {"cells": request.parts, "patches": patches, "notes": (note,)}
    return _emulator(request, model, last_shortfall, **parts)
