"""Detection of values so far from all others that they are a blown-up run or a fill value, and would ruin a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from hmstudy.emulators.fitting import FitRequest
from hmstudy.problem import Array

GAP, LOG_GAP = 10.0, 2.25
MOST_SHARE = 0.05
# A value that repeats exactly (zero aside), or is this far out, is absurd in any minority of the runs.
FILL_GAP, ANY_SHARE_GAP = 100.0, 1e8
FEWEST_RUNS = 8


def _beyond_a_gap(distances: Array, gap: float, share: float = MOST_SHARE) -> Array:
    """Return a mask of the few distances that are more than `gap` times any of the rest."""
    ordered = np.sort(distances)[::-1][: max(int(share * len(distances)), 1) + 1]
    breaks = np.flatnonzero((ordered[:-1] / gap > ordered[1:]) & (ordered[1:] > 0))
    return distances >= ordered[breaks[-1]] if len(breaks) else np.zeros(len(distances), bool)


def _absurd(request: FitRequest) -> Array:
    outputs, target, previous = request.outputs, request.target, request.previous
    middle = np.median(outputs)
    offsets = outputs - middle
    suspect = _beyond_a_gap(np.abs(offsets), GAP)
    filled = _beyond_a_gap(np.abs(offsets), FILL_GAP, 0.45)
    if suspect.any() and (np.all(outputs > 0) or np.all(outputs < 0)):
        # The top of an output that spans orders of magnitude is unremarkable on a log scale.
        logs = np.log(np.abs(outputs)) - np.log(abs(middle))
        suspect &= _beyond_a_gap(np.maximum(logs, 0), LOG_GAP) | _beyond_a_gap(np.maximum(-logs, 0), LOG_GAP)
    if len(np.unique(outputs[filled])) == 1 < filled.sum() and outputs[filled][0] != 0:
        suspect |= filled
    suspect |= _beyond_a_gap(np.abs(offsets), ANY_SHARE_GAP, 0.45)
    if suspect.any() and target is not None:
        # A lone run on the way to a target that the rest fall short of is the best clue there is.
        goal = target.nearest(middle) - middle
        if abs(goal) > np.abs(offsets[~suspect]).max():
            suspect &= (np.sign(offsets) != np.sign(goal)) | (np.abs(offsets) > FILL_GAP * abs(goal))
    if previous is not None and (runs := previous.left_out() if suspect.any() else None):
        # A regime that the last wave emulated stays real, though later runs avoid it and so make it rare.
        known = previous.scale.back(runs[0])
        suspect &= np.abs(outputs - np.median(known)) > 2 * np.ptp(known)
    return suspect


def without_outliers(request: FitRequest) -> tuple[FitRequest, list[str]]:
    """Return the request without values that are far beyond all others, and a note that names them."""
    if len(request.outputs) < FEWEST_RUNS or not (wild := _absurd(request)).any():
        return request, []
    values, validation = request.outputs[wild], request.validation
    if validation is not None:
        tame = ~np.isin(validation[1], values)
        validation = (validation[0][tame], validation[1][tame]) if tame.any() else None
    listed = ", ".join(f"{value:.4g}" for value in values[:5])
    note = f"{request.output}: {len(values)} value(s) far beyond all others ({listed}) were left out of its emulator."
    kept: dict[str, Any] = {"cube": request.cube[~wild], "outputs": request.outputs[~wild], "rows": request.rows[~wild]}
    return replace(request, validation=validation, **kept), [note]
