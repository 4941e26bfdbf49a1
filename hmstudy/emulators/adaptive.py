"""The default emulator: a Gaussian process that chooses its own form and calibrates its own variance."""

import numpy as np

from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.request import Request
from hmstudy.emulators.structure import Model, carry_over, condition, explore
from hmstudy.emulators.training import Training

EXPLORING_RUNS = 360
TUNING_RUNS = 1000
FEWEST_REPLICATED_POINTS = 5


def _some(runs: Training, most: int, rng: np.random.Generator) -> Training:
    return runs if len(runs) <= most else runs[np.sort(rng.choice(len(runs), most, replace=False))]


def _form(model: Model | Emulator) -> tuple:
    return model.scale, model.ridges, model.posterior.basis, model.posterior.kernel


def _choose(request: Request, runs: Training) -> Model:
    rng, previous = request.seed.rng(), request.previous
    few, many = _some(runs, EXPLORING_RUNS, rng), _some(runs, TUNING_RUNS, rng)
    carried = carry_over(few, *_form(previous)) if previous else None
    model = explore(few, request.target, carried)
    if many is not few:
        model = carry_over(many, *_form(model))
        if previous:
            model = min(model, carry_over(many, *_form(previous)), key=lambda each: each.calibrated_loss)
    return model if many is runs else condition(runs, *_form(model))


def fit_adaptive(request: Request) -> Emulator:
    runs = Training.of(request.cube, request.outputs)
    model = _choose(request, runs)
    widening = model.calibration[0]
    parts = {"space": request.space, "output": request.output, "kind": "adaptive"}
    return Emulator.of(model.posterior, scale=model.scale, ridges=model.ridges, widening=widening, **parts)
