"""The fitting of one output's emulator, and its checks on runs that it was not given."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hmstudy.emulators.diagnostics import Check, Diagnostics, checks_of, out_of_sample
from hmstudy.emulators.fitting import Fit, FitRequest, UnusableOutputError, require_usable
from hmstudy.emulators.odd_values import notes_on_values
from hmstudy.emulators.protocol import Emulator
from hmstudy.problem import Array, Prediction, Scale
from hmstudy.workers import one_thread

FOLDS = 5
FAR_OFF, FEWEST_TO_CONTRADICT = 3.0, 5


@dataclass(frozen=True, eq=False)
class Fitted:
    """An emulator with its checks. If the output could not be emulated, there is only a note that says why."""

    notes: list[str]
    emulator: Emulator | None = None
    diagnostics: Diagnostics | None = None
    checks: dict[str, Check] = field(default_factory=dict)


@one_thread
def fit_and_check(fit: Fit, cumulative: bool, request: FitRequest) -> Fitted:
    """Fit and validate one output's emulator.

    A `cumulative` emulator learns from the validation runs too, so they check the emulator before it instead.
    """
    notes = notes_on_values(request)
    try:
        require_usable(request)
    except UnusableOutputError as error:
        return Fitted([f"{error} It is left out of this wave."])
    emulator = fit(request)
    loo = Check.of(*(emulator.left_out() or _cross_validated(fit, request)))
    checked = request.previous if cumulative else emulator
    test = out_of_sample(checked, *request.validation) if checked and request.validation else None
    if request.previous and (fresh := request.validation if cumulative else (request.cube, request.outputs)):
        notes += _contradiction(request, *fresh)
    valid = loo.passes and (cumulative or not test or test.passes)
    diagnostics = Diagnostics.of(request.output, emulator.kind, emulator.scale, emulator.summary(), loo, test, valid)
    return Fitted([*notes, *emulator.notes], emulator, diagnostics, checks_of(loo, test))


def folds_of(request: FitRequest) -> Iterator[tuple[Array, FitRequest]]:
    """Yield a mask of each fold's runs, with the request for all the others. A point's replicates stay together."""
    _, point = np.unique(request.cube, axis=0, return_inverse=True)
    folds = request.seed.child("folds").rng().permutation(point.max() + 1)[point] % FOLDS
    for held in (folds == fold for fold in np.unique(folds)):
        yield held, replace(request, cube=request.cube[~held], outputs=request.outputs[~held], rows=request.rows[~held])


def _cross_validated(fit: Fit, request: FitRequest) -> tuple[Array, Prediction]:
    """Predict each run from a fit to the other folds."""
    moments = np.empty((2, len(request.outputs)))
    for held, rest in folds_of(request):
        moments[:, held] = fit(rest).prediction(request.cube[held]).moments()
    return request.outputs, Prediction(Scale(), *moments)


def _contradiction(request: FitRequest, cube: Array, outputs: Array) -> list[str]:
    """Return a note if most new runs are far from what the earlier ones predict, and by enough to matter."""
    prediction = request.previous.prediction(cube)
    matters = request.target.variance**0.5 if request.target else 0.0
    floor = max(matters, 0.01 * np.ptp(request.outputs), 1e-9 * np.abs(outputs).max())
    far = (outputs < prediction.at(-FAR_OFF) - floor) | (outputs > prediction.at(FAR_OFF) + floor)
    if len(far) < FEWEST_TO_CONTRADICT or far.mean() <= 0.5:
        return []
    return [
        f"{request.output}: the new runs contradict the earlier ones, as {far.sum():,} of {len(far):,} are far from "
        "what those predict. If the simulator or its data has changed, two models are being mixed: undo this wave or "
        "start again."
    ]
