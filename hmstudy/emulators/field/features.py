"""The choice of a few weighted sums of a field's cells that tell the most about the inputs.

Arrays of runs have a row for each run, centred, and in units in which the observation's errors are standard normal.
"""

import numpy as np
from scipy.linalg import eigh

from hmstudy.emulators.adaptive.model import Model
from hmstudy.emulators.adaptive.product_search import SMOOTH_AND_JOINT, tuned
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.product_kernel import ProductKernel
from hmstudy.emulators.gp.ridges import Ridges
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array, Scale

# A pattern whose variance is below this, where the errors' is 1, can tell nothing.
FAINT = 0.03
MOST_PATTERNS, RUNS_PER_PATTERN = 40, 4
SPARE_FEATURES, LEAST_GAIN = 4, 0.1
TUNING_RUNS, SMOOTHED_RUNS = 300, 2000


def principal_patterns(runs: Array, most: int) -> tuple[Array, Array]:
    """Return the runs' scores on their leading principal components, and the components, with a row for each.

    There is always at least one.
    """
    wide = runs.shape[1] > len(runs)
    variances, vectors = np.linalg.eigh(runs @ runs.T if wide else runs.T @ runs)
    count = int(np.clip(np.sum(variances > max(FAINT * len(runs), 1e-13 * variances[-1])), 1, max(most, 1)))
    leading = vectors[:, : -count - 1 : -1]
    patterns = np.linalg.qr((leading.T @ runs).T)[0].T if wide else leading.T
    return runs @ patterns.T, patterns


def informative_directions(cube: Array, runs: Array) -> Array:
    """Return unit directions, a column each, along which the runs vary most against what hides that variation.

    That is the observation's error together with the emulator's. Principal components alone would ignore the second,
    which is most of it where a peak or a front moves.
    """
    scores, patterns = principal_patterns(runs, min(MOST_PATTERNS, len(runs) // RUNS_PER_PATTERN))
    count, directions, gains = len(patterns), np.eye(len(patterns)), np.ones(1)
    signal = scores.T @ scores / len(scores)
    noisy = Training.of(cube, scores[:, 0]).replicated
    for _ in range(2 * (count > 1)):
        errors = _left_out_errors(cube, scores, directions[:, 0])
        missed = errors.T @ errors / len(errors)
        # Counting the error twice leaves out what is mostly missed, whose errors are far from normal.
        gained, hidden = signal - 2 * missed, np.eye(count) + missed
        if noisy:  # Turning the patterns would pick sums in which these runs' noise happens to cancel.
            gained, hidden = np.diag(gained.diagonal()), np.diag(hidden.diagonal())
        gains, directions = (part[..., ::-1] for part in eigh(gained, hidden))
    kept = directions[:, : int(np.clip(np.sum(gains > LEAST_GAIN), 1, cube.shape[1] + SPARE_FEATURES))]
    return patterns.T @ (kept / np.linalg.norm(kept, axis=0))


def _left_out_errors(cube: Array, scores: Array, direction: Array) -> Array:
    """Return the errors in all scores at runs left out, under one Gaussian process that is tuned along a direction."""
    points, place = np.unique(cube.round(12), axis=0, return_inverse=True)
    rows = np.random.default_rng(0).permutation(len(points))[:SMOOTHED_RUNS]
    means = np.zeros((len(points), scores.shape[1]))
    np.add.at(means, place, scores / np.bincount(place)[place, None])
    runs = Training.of(points[rows], means[rows] @ direction)
    form = Form(Scale(), Ridges(), Basis(), ProductKernel.of_inputs(cube.shape[1], *SMOOTH_AND_JOINT))
    precision = Model.of(runs, tuned(runs[np.arange(min(len(runs), TUNING_RUNS))], form).form).posterior.precision()
    precision += np.tril(precision, -1).T
    predicted = np.full_like(means, np.nan)
    predicted[rows] = means[rows] - precision @ means[rows] / precision.diagonal()[:, None]
    return (scores - predicted[place])[np.isin(place, rows)]
