"""The fitting of the link from approximations to the simulator, and the choice of whether to use it.

The simulator has too few runs to choose a form by, so the link averages over the lengths that they leave possible.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.special import ndtr, stdtrit

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.adaptive.fit_average import fit_average, last_shortfall_of
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import Widening, shortfall
from hmstudy.emulators.linked.model import Cheap, Linked
from hmstudy.emulators.protocol import Emulator
from hmstudy.problem import Array, Input, Scale, Space
from hmstudy.problem.tempering import tempered

PARTICLES, MOVES, MEMBERS, MOST_SAMPLED_RUNS = 80, 5, 6, 120
# With fewer of the simulator's runs an input, a form that is chosen from them alone is too sure of itself.
RUNS_TO_STAND_ALONE = 12
# Errors at new points of the tuning pairs were this much larger, in variance, than the link expected.
MARGIN = 1.5

Fitted = TypeVar("Fitted")


def fit_hierarchy(request: FitRequest) -> Emulator:
    """Fit the default emulator, through the approximations where they make it surer."""
    alone = replace(
        request, previous=None if request.previous and request.previous.approximations else request.previous
    )
    if not request.cheap:
        return fit_adaptive(alone)
    linked: Emulator = fit_linked(request)

    def variances(emulator: Emulator) -> Array:
        assert request.probes is not None
        prediction = emulator.prediction(request.probes)
        return (prediction.at(1) - prediction.at(-1)) ** 2

    return surer(linked, lambda: fit_adaptive(alone), variances, request.cube)


def surer(linked: Fitted, alone: Callable[[], Fitted], variances: Callable[[Fitted], Array], cube: Array) -> Fitted:
    """Return the fit through the approximations, unless one to the simulator's runs `alone` has smaller variances."""
    if len(np.unique(cube, axis=0)) < RUNS_TO_STAND_ALONE * cube.shape[1]:
        return linked
    return min(linked, alone(), key=lambda fitted: float(np.mean(np.log(variances(fitted) + 1e-300))))


def fit_linked(request: FitRequest) -> Linked:
    """Emulate each approximation, and then the simulator's difference from the best of them."""
    emulators = {name: fit_average(each) for name, each in request.cheap.items()}
    guides = [
        Cheap({name: emulator} | emulators, scale)
        for name, emulator in emulators.items()
        for scale in dict.fromkeys([Scale(), emulator.scale])
    ]
    cheap = min(guides, key=lambda guide: _misfit(guide, request))
    values = cheap.moments(request.cube)[0]
    runs = Training.of(cheap.beside(request.cube, values), cheap.scale.forward(request.outputs) - values[:, 0])
    last_shortfall = max(last_shortfall_of(request, None) or 1.0, 1.0)
    known = request.known
    link = _link(request, runs, last_shortfall)
    link = replace(
        link,
        noise_declared=known.noise_sd**2 if known.noise_sd == 0 or (known.noise_sd and cheap.scale.linear) else None,
    )
    return Linked(cheap=cheap, link=link, bounds_declared=(known.low, known.high), last_shortfall=last_shortfall)


def _basis(axes: range, points: Array) -> Basis:
    """Return a constant and, if there are runs to spare, a slope on each approximation."""
    return Basis(((), *((axis,) for axis in axes))).independent(points)


def _misfit(cheap: Cheap, request: FitRequest) -> float:
    """Return the log of the simulator's scatter about a line through the first approximation, in the user's units."""
    values = cheap.moments(request.cube)[0, :, :1]
    terms, differences = (
        _basis(range(1), values.T - values.mean())(values.T - values.mean()).T,
        cheap.scale.forward(request.outputs) - values[:, 0],
    )
    left = differences - terms @ np.linalg.lstsq(terms, differences)[0]
    return float(np.log(left.std() + 1e-300) + np.mean(np.log(cheap.scale.slope(request.outputs))))


def _kernel(place: Array) -> Kernel:
    """Return the kernel at a place in the prior's cube, whose axes are a common length, the nugget, and each length."""
    lengths = 10 * len(place) ** 0.5 * np.exp(2.5 * place[0] + 3.5 * place[2:])
    return Kernel(lengths, float(10 ** (3.3 * place[1] - 3.7)), "matern52")


def _link(request: FitRequest, runs: Training, last_shortfall: float) -> Average:
    rng, dimension = request.seed.child("link").rng(), request.space.dimension
    few = runs[np.sort(rng.permutation(len(runs))[:MOST_SAMPLED_RUNS])]
    basis = _basis(range(dimension, dimension + len(request.cheap)), few.points)

    def log_likelihood(places: Array) -> Array:
        return np.array([Posterior(few, basis, _kernel(place)).restricted_likelihood() for place in places])

    places = tempered(log_likelihood, rng.uniform(-1, 1, (PARTICLES, len(runs.points) + 2)), PARTICLES, MOVES, rng)[0]
    posteriors = [Posterior(runs, basis, _kernel(place)) for place in rng.permutation(places)[:MEMBERS]]
    # Errors follow Student's t. A normal must reach as far: to 3 sds where the truth is at stake, and otherwise to 2.
    sds, freedom = 2 + bool(request.targets), posteriors[0].freedom
    tails = (stdtrit(freedom, ndtr(sds)) / sds) ** 2 * max(freedom - 2, 1) / freedom
    space = Space({f"axis {axis + 1}": Input(-1, 1) for axis in range(len(runs.points))})
    members = []
    for posterior in posteriors:
        errors, variances = posterior.leave_one_out()
        missed = shortfall(errors / np.sqrt(variances + 1e-300)) if freedom > 5 else 1.0
        widening = Widening(MARGIN * max(tails, missed) * min(last_shortfall**0.5, 3))
        members.append(
            GaussianProcess.of(posterior, space=space, output=request.output, kind="link", widening=widening)
        )
    return Average(members=tuple(members), weights=(1 / MEMBERS,) * MEMBERS)
