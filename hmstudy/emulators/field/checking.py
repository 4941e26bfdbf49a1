"""The checks of a field's emulator, on a few cells of each run that it was not given."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hmstudy.emulators.checking import Fitted
from hmstudy.emulators.diagnostics import Check, Diagnostics, checks_of
from hmstudy.emulators.field.fit import FieldRuns
from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.protocol import Summary
from hmstudy.problem import Array, Prediction, Scale

CELLS_PER_RUN, CELLS_IN_ALL = 5, 200

Moments = Callable[[Array, Array], tuple[Array, Array]]


def check_field(model: FieldModel, runs: FieldRuns, name: str, unseen: tuple[Array, Array, Moments] | None) -> Fitted:
    """Check one field at runs that are left out. `unseen` has new runs' points and arrays, and the last emulator."""
    patterns, rng = model.patterns[name], runs.seed.child("cells", name).rng()
    varied = np.flatnonzero(np.ptp(runs.flat(name), axis=0) > 0)
    cells = rng.choice(varied if len(varied) else np.flatnonzero(np.isfinite(patterns.leftover)), CELLS_IN_ALL)

    def some_of(observed: Array, mean: Array, variance: Array) -> Check:
        """Take the cells a round at a time, so that the first round has one of each run."""
        chosen = np.tile(np.arange(len(mean)), CELLS_PER_RUN), rng.integers(len(cells), size=CELLS_PER_RUN * len(mean))
        finite = np.isfinite(observed[chosen] + mean[chosen])
        return Check.of(observed[chosen][finite], Prediction(Scale(), mean[chosen][finite], variance[chosen][finite]))

    (errors, sds), loadings = model.left_out, patterns.loadings[:, cells]
    mean = patterns.centre.ravel()[cells] + (model.scores - errors) @ loadings
    variance = np.sum(model.covariances(sds) @ loadings * loadings, axis=1) + patterns.leftover[cells]
    loo, test = some_of(runs.flat(name)[:, cells], mean, variance), None
    if unseen:
        cube, arrays, moments = unseen
        test = some_of(arrays.reshape(len(cube), -1)[:, cells], *moments(cube, cells))
    # The cells of one run err together, so only one of each counts towards passing.
    valid = replace(loo, error=loo.error[: len(errors)]).passes
    active = {each for feature in model.features for each in feature.active_inputs}
    summary = Summary(training_runs=len(errors), terms=len(model.features), active_inputs=len(active))
    notes = [note for feature in model.features for note in feature.notes] if runs.region is None else []
    return Fitted(notes, None, Diagnostics.of(name, "field", Scale(), summary, loo, test, valid), checks_of(loo, test))
