"""The adaptive strategy's design: the points of NROY space that its emulators know least about, jointly."""

import numpy as np
from scipy.linalg import lapack

from hmstudy.emulators.emulator import Emulator
from hmstudy.emulators.fitting import fit
from hmstudy.emulators.request import Request
from hmstudy.matching.history import History
from hmstudy.problem import Array, Target

MOST_OUTPUTS = 8
FEWEST_FAILURES = 3
BATCH_CANDIDATES = 2000


def _doubt(emulator: Emulator, target: Target, cube: Array) -> tuple[Array, Array, Array]:
    """The emulator's own variance, the noise of a run, and the error budget that no run reduces, on its own scale."""
    mean, own, noise = emulator.latent(cube)
    slope = emulator.scale.slope(target.nearest(emulator.scale.back(mean)))
    return own, noise, noise + target.variance / slope**2


def _chance_of_success(history: History, cube: Array) -> Array:
    """Failure rules nothing out, but runs sent where others failed would teach nothing."""
    runs, space = history.runs, history.problem.space
    failed = runs[list(history.waves[-1].emulators)].isna().all(axis=1).to_numpy(float)
    if failed.sum() < FEWEST_FAILURES:
        return np.ones(len(cube))
    where = space.to_cube(runs)
    request = Request(space=space, output="failed", kind="adaptive", cube=where, outputs=failed, seed=history.seed)
    return np.clip(1 - fit(request).mean(cube), 0.02, 1)


def _most_doubtful(history: History, cube: Array, count: int) -> Array:
    emulators, targets = history.waves[-1].emulators, history.problem.targets_at(history.next_wave)
    doubts = {name: _doubt(emulators[name], target, cube) for name, target in targets.items() if name in emulators}
    shares = {name: own.mean() / (own.mean() + budget.mean() + 1e-300) for name, (own, _, budget) in doubts.items()}
    covariance, weights = np.zeros((len(cube), len(cube))), _chance_of_success(history, cube) ** 2
    for name in sorted(shares, key=shares.__getitem__)[-MOST_OUTPUTS:]:
        emulator, (own, noise, budget) = emulators[name], doubts[name]
        unit = own.mean() + budget.mean() + 1e-300
        part = emulator.posterior.covariance(emulator.features(cube))
        stretch = weights * np.sqrt(own / unit / np.maximum(np.diagonal(part), 1e-300))
        part *= stretch
        part *= stretch[:, None]
        part[np.diag_indices_from(part)] += noise.mean() / unit
        covariance += part
    # Pivoted Cholesky takes the largest variance, conditions the rest on it, and repeats.
    return lapack.dpstrf(covariance.T, lower=True, overwrite_a=True)[1][:count] - 1


def informative_rows(history: History, candidates: Array, count: int) -> Array:
    """Large designs are chosen in batches, so that memory does not grow with their square."""
    batches = np.array_split(np.arange(len(candidates)), -(-len(candidates) // BATCH_CANDIDATES))
    quotas = map(len, np.array_split(np.arange(count), len(batches)))
    pairs = zip(batches, quotas, strict=True)
    return np.concatenate([rows[_most_doubtful(history, candidates[rows], quota)] for rows, quota in pairs])
