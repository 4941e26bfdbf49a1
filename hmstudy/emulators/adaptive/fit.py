"""The fitting of the default emulator, which first asks what shape the noise has."""

from dataclasses import replace

import numpy as np

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.chances import Chances
from hmstudy.emulators.adaptive.fit_average import FEWEST_REPLICATED_POINTS, blind_spot_parts, fit_average
from hmstudy.emulators.adaptive.noise_shape import are_counts, evening_scale, parting, replicate_groups, with_bounds
from hmstudy.emulators.adaptive.two_modes import TwoModes
from hmstudy.emulators.fitting import FEWEST_POINTS, FitRequest
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.protocol import Emulator
from hmstudy.problem import Array


def fit_adaptive(request: FitRequest) -> Emulator:
    """Fit the default emulator. Replicates may show bounds, a skew or two modes, and it then has those."""
    groups = replicate_groups(request.cube, request.outputs, 2)[1]
    if len(groups) < FEWEST_REPLICATED_POINTS:
        return fit_average(_after(request, -1))
    request = replace(request, known=with_bounds(request.known, request.outputs, groups))
    if (line := parting(request.cube, request.outputs)) is None:
        return _fit_noisy(_after(request, -1))

    def is_upper(cube: Array, outputs: Array) -> Array:
        return outputs > line[0] + cube @ line[1:]

    upper = is_upper(request.cube, request.outputs)
    if min(len(np.unique(request.cube[upper == side], axis=0)) for side in (False, True)) < FEWEST_POINTS:
        return _fit_noisy(_after(request, -1))
    modes, unseen = [], blind_spot_parts(request, Training.of(request.cube, request.outputs))
    for side in (False, True):
        rows, checks = upper == side, request.validation
        if checks:
            on_side = is_upper(*checks) == side
            checks = (checks[0][on_side], checks[1][on_side]) if on_side.any() else None
        # Where a mode has no runs it is rare, which its chance says. Only where neither has any is there a blind spot.
        part = replace(request, cube=request.cube[rows], outputs=request.outputs[rows], validation=checks)
        modes.append(replace(_fit_noisy(replace(_after(part, side), region=part.cube)), **unseen))
    return TwoModes(lower=modes[0], upper=modes[1], upper_chance=Chances.of(request.cube, upper))


def _after(request: FitRequest, side: int) -> FitRequest:
    """Return the request with the last wave's emulator of the same mode, or of all runs if `side` is -1, or none."""
    modes = request.previous.modes if request.previous else []
    return replace(request, previous=modes[side] if len(modes) == 1 + (side >= 0) else None)


def _fit_noisy(request: FitRequest) -> Average:
    scale = evening_scale(request.known, request.outputs, replicate_groups(request.cube, request.outputs, 3)[1])
    return replace(fit_average(replace(request, scale=scale)), whole=are_counts(request.outputs))
