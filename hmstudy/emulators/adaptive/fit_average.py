"""The fitting of an average of Gaussian processes, which chooses its own forms and calibrates its own variance."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.blind_spots import unseen_by
from hmstudy.emulators.adaptive.candidates import candidates
from hmstudy.emulators.adaptive.edges import Edges
from hmstudy.emulators.adaptive.far_runs import FarRuns
from hmstudy.emulators.adaptive.model import SLIGHT_SHARE, Model
from hmstudy.emulators.adaptive.noise_shape import are_counts
from hmstudy.emulators.adaptive.weighing import narrowing, weighed
from hmstudy.emulators.fitting import FitRequest, require_few_points
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import shortfall, tail_shortfall
from hmstudy.problem import Output, Scale

# A model of the noise needs replicates at so many points, and more than a few odd ones in all.
FEWEST_REPLICATED_POINTS, FEWEST_REPLICATES = 6, 20
ROUNDING_VARIANCE = 1 / 12
HONEST_SHORTFALL = 1.6


def last_shortfall_of(request: FitRequest, far_runs: FarRuns | None) -> float | None:
    """Return the factor by which the last emulator's variance fell short on unseen runs, or None if unchecked."""
    if request.previous is None or request.validation is None:
        return None
    cube, outputs = request.validation
    if far_runs and not (far := np.isin(outputs, far_runs.outputs)).all():
        cube, outputs = cube[~far], outputs[~far]
    mean, own, noise = request.previous.latent(cube)
    return shortfall((request.previous.scale.forward(outputs) - mean) / np.sqrt(own + noise + 1e-300))


def _noise_model(request: FitRequest, runs: Training) -> GaussianProcess | None:
    """Fit an emulator to the log sample variances, each corrected for its bias and weighted by its precision.

    Return None if too few points have replicates.
    """
    repeated = runs[runs.counts > 1]
    few = len(repeated) < FEWEST_REPLICATED_POINTS or not (runs.replicated or runs.replicates >= FEWEST_REPLICATES)
    if few or request.known.noise_sd is not None:
        return None
    halves = (repeated.counts - 1) / 2
    scatter = repeated.scatter / (request.scale or Scale()).slope(repeated.values) ** 2
    relative = scatter / (2 * halves) / (scatter.sum() / runs.replicates)
    logs = np.log(np.maximum(relative, 1e-6)) - digamma(halves) + np.log(halves)
    ones = np.ones(len(logs))
    training = Training(repeated.points, logs, ones, 0 * ones, polygamma(1, halves) + 0.05)
    plain = replace(request, previous=None, related=None, target=None, scale=None, known=Output(scale="linear"))
    (model,) = candidates(plain, training, trusted=False, varied=False)
    return GaussianProcess.of(
        model.posterior, space=request.space, output="noise", kind="adaptive", ridges=model.ridges
    )


def _member(request: FitRequest, model: Model, last_shortfall: float | None, **parts: Any) -> GaussianProcess:
    """Make an emulator from a model, with its variance widened to allow for the choice of its form.

    Leave-one-out errors flatter a form that was chosen on the same runs, the more so the more was chosen. The
    allowances were set from errors on fresh runs of the tuning problems. They vanish as runs accumulate, and fall
    mostly on the emulator's own variance, so that they cost little once noise sets the size.
    """
    complexity, leverage = model.complexity, float(np.mean(model.leverage))
    if last_shortfall is None:  # With no check yet, expect what first emulators show, unless no truth is at stake.
        last_shortfall = 1 + 150 * (complexity + leverage) ** 2 * bool(request.targets)
    doubt = model.flattery * min(max(last_shortfall, 1.0) ** 0.3, 3.0)
    # Errors far below the target's sd can be given the benefit of the doubt at no cost in size.
    spare = 2 if model.suffices(request.target, SLIGHT_SHARE) else 1
    tails = tail_shortfall(model.errors[0] / np.sqrt(model.calibration[1]), request.targets)
    widening = replace(model.calibration[0].times(max(spare, tails) * (1 + 12 * complexity**2)), doubt=doubt)
    parts |= {
        "space": request.space,
        "output": request.output,
        "kind": "adaptive",
        "last_shortfall": max(last_shortfall, 1.0),
    }
    ridges = model.ridges.with_margins(model.posterior.training.points[: request.space.dimension])
    return GaussianProcess.of(
        model.posterior, scale=model.scale, ridges=ridges, widening=widening, kernel_selects=True, **parts
    )


def _noise_declared(request: FitRequest, runs: Training) -> float | None:
    if request.known.noise_sd is not None:
        return request.known.noise_sd**2
    identical = len(runs) < len(request.outputs) and not runs.scatter.any() and np.ptp(runs.values)
    return 0.0 if identical else None


def blind_spot_parts(request: FitRequest, runs: Training) -> dict[str, Any]:
    """Return the arguments of `Average` that keep it from claiming anything where the runs have not been."""
    target, usual = request.target, float(np.median(runs.values))
    spots, unseen = unseen_by(runs.points, request.space, request.region)
    if not unseen and (np.ptp(runs.values) or not target):
        return {}
    notes = (spots.note(request.space),) if unseen else ()
    return {"blind_spots": spots, "possible": (target.low, target.high) if target else (usual, usual), "notes": notes}


def fit_average(request: FitRequest) -> Average:
    """Fit an average of Gaussian processes, whose noise is normal on one scale."""
    every_run = Training.of(request.cube, request.outputs)
    if scale := request.scale:  # The replicates are averaged on that scale, and `Form.fitted_to` goes back to it.
        on_scale = Training.of(request.cube, scale.forward(request.outputs))
        values = scale.back(on_scale.values)
        every_run = replace(on_scale, values=values, scatter=on_scale.scatter * scale.slope(values) ** 2)
    if every_run.replicated and are_counts(request.outputs):  # Equal counts show only that the noise is under a step.
        every_run = replace(every_run, scatter=every_run.scatter + (every_run.counts - 1) * ROUNDING_VARIANCE)
    far_runs, runs = FarRuns.among(every_run.without_twins(request.seed.child("twins").rng()), request.target)
    require_few_points(len(runs))
    runs = replace(runs, declared_noise=(request.known.noise_sd or 0.0) ** 2)
    if noise_model := _noise_model(request, runs):
        logs = noise_model.mean(runs.points.T)
        runs = replace(
            runs, noise=np.exp(np.clip(logs, noise_model.training.values.min(), noise_model.training.values.max()))
        )
    last_shortfall = last_shortfall_of(request, far_runs)
    trusted = last_shortfall is not None and last_shortfall < HONEST_SHORTFALL
    models, weights = weighed(candidates(request, runs, trusted), request.target, checked=last_shortfall is not None)
    members = tuple(_member(request, model, last_shortfall, noise_model=noise_model) for model in models)
    return Average(
        members=members,
        weights=tuple(weights.tolist()),
        narrowing=1.0 if last_shortfall is None else narrowing(models, weights),
        far_runs=far_runs,
        bounds_declared=(request.known.low, request.known.high),
        noise_declared=_noise_declared(request, every_run),
        edges=Edges.of(members, request.target, checked=last_shortfall is not None),
        last_shortfall=members[0].last_shortfall,
        **blind_spot_parts(request, every_run),
    )
