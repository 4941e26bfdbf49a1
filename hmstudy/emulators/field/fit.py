"""The fitting of one model to some fields together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.fit_average import fit_average
from hmstudy.emulators.field.errors import Errors
from hmstudy.emulators.field.features import informative_directions
from hmstudy.emulators.field.model import FieldModel, Patterns
from hmstudy.emulators.fitting import FitRequest
from hmstudy.problem import Array, Output, Space, Target
from hmstudy.seeds import Seed
from hmstudy.workers import Workers, blocks, one_thread

# Cells with no observation are emulated until what is left is this share of their standard deviation.
FINE_ENOUGH = 0.003
# The correlation of the features' errors is drawn towards none, as if by so many runs.
SHRINKING_RUNS = 5
NEAR_ZERO = 0.01
CELLS_AT_ONCE = 20_000


@dataclass(frozen=True, kw_only=True, eq=False)
class FieldRuns:
    """The runs that some fields are emulated from."""

    space: Space
    cube: Array
    values: Mapping[str, Array]
    """Each field's arrays, in their own shape, with a first axis for the runs."""
    errors: Mapping[str, Errors]
    """Those of the fields that are observed."""
    region: Array | None
    """Uniform points of the part of the cube that is emulated, or None if that is all of it."""
    known: Output
    seed: Seed

    def flat(self, name: str) -> Array:
        return self.values[name].reshape(len(self.cube), -1)

    def sampled(self, name: str) -> Array:
        return self.errors[name].field.sampled(self.flat(name))


def fit_fields(runs: FieldRuns, workers: Workers) -> FieldModel:
    """Emulate the features that tell most about the observations, and then any more that unobserved cells need."""
    middle, radius = _box(runs)
    local = (runs.cube - middle) / radius
    weights, judged, offsets, unused = _judged_features(runs, local)
    observed = sum(errors.field.values @ weights[name] for name, errors in runs.errors.items()) - offsets
    scores = np.column_stack([judged, _further_features(runs, local, judged)])
    # Rounding must not make identical runs look like noisy replicates.
    _, first, point = np.unique(runs.cube, axis=0, return_index=True, return_inverse=True)
    if np.allclose(scores[first[point]], scores, rtol=0, atol=1e-10 * np.abs(scores).max()):
        scores = scores[first[point]]
    start = FitRequest(space=runs.space, output="", cube=local, outputs=offsets, seed=runs.seed, known=runs.known)
    requests = [
        replace(
            start,
            output=f"feature {number + 1}",
            outputs=column,
            seed=runs.seed.child(number),
            target=Target(float(observed[number]), 1.0) if number < len(offsets) else None,
            region=None if runs.region is None else (runs.region - middle) / radius,
        )
        for number, column in enumerate(scores.T)
    ]
    features = tuple(workers.map(one_thread(fit_average), requests))
    left_out = np.transpose([_left_out(feature, local) for feature in features], (1, 2, 0))
    return FieldModel(
        space=runs.space,
        features=features,
        patterns={name: _patterns(runs, name, scores, weights.get(name, np.empty((0, 0)))) for name in runs.values},
        offsets=offsets,
        correlation=_correlation(left_out[0] / left_out[1]),
        middle=middle,
        radius=radius,
        scores=scores,
        unused=np.array(unused),
        left_out=left_out,
    )


def _box(runs: FieldRuns) -> tuple[Array, Array]:
    """Return the middle and the half-widths of the box around the region and its runs. Integers keep their range."""
    if runs.region is None:
        return np.zeros(runs.space.dimension), np.ones(runs.space.dimension)
    points = np.vstack([runs.region, runs.cube])
    low, high = points.min(axis=0), points.max(axis=0)
    whole = np.array([each.integer for each in runs.space.free.values()]) | (low == high)
    return np.where(whole, 0, (low + high) / 2), np.where(whole, 1, (high - low) / 2)


def _judged_features(runs: FieldRuns, cube: Array) -> tuple[dict[str, Array], Array, Array, float]:
    """Return each observed field's weights, the runs' centred features, their means, and the variance left out."""
    if not runs.errors:
        return {}, np.empty((len(cube), 0)), np.empty(0), 0.0
    parts = [errors.whiten(runs.sampled(name).T).T for name, errors in runs.errors.items()]
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    whitened = parts.pop() if len(parts) == 1 else np.hstack(parts)
    whitened -= (centre := whitened.mean(axis=0))
    directions = informative_directions(cube, whitened)
    pairs = zip(runs.errors.items(), np.split(directions, ends), strict=True)
    weights, features = {name: errors.weights_of(part) for (name, errors), part in pairs}, whitened @ directions
    used = np.sum((np.linalg.qr(features)[0].T @ whitened) ** 2)
    return weights, features, centre @ directions, float(np.linalg.norm(whitened) ** 2 - used) / len(cube)


def _further_features(runs: FieldRuns, cube: Array, judged: Array) -> Array:
    """Return the runs' features for what the judged ones leave of the cells that have no observation."""
    basis, parts = np.linalg.qr(np.column_stack([np.ones(len(cube)), judged]))[0], []
    for name in runs.values:
        wanted = np.isfinite(runs.flat(name).sum(axis=0))
        if name in runs.errors and runs.errors[name].field.simulated_at is None:
            wanted[runs.errors[name].field.seen] = False
        cells = runs.flat(name)[:, wanted]
        if (spread := np.sqrt(cells.var(axis=0).sum())) > 0:
            cells -= basis @ (basis.T @ cells)
            parts.append(cells / (FINE_ENOUGH * spread))
    left = np.hstack([np.empty((len(cube), 0)), *parts])
    if np.sum(left**2) < len(cube):
        return np.zeros((len(cube), 0 if judged.size else 1))
    return left @ informative_directions(cube, left)


def _patterns(runs: FieldRuns, name: str, scores: Array, weights: Array) -> Patterns:
    """Regress each cell on the features. What that misses at runs that are left out is the cell's leftover."""
    design, cells = np.column_stack([np.ones(len(scores)), scores]), runs.flat(name)
    solver = np.linalg.pinv(design)
    coefficients, leftover = solver @ cells, np.empty(cells.shape[1])
    free = np.maximum(1 - np.einsum("ij,ji->i", design, solver), 0.1)[:, None]
    for block in blocks(len(leftover), CELLS_AT_ONCE):
        leftover[block] = np.mean(((cells[:, block] - design @ coefficients[:, block]) / free) ** 2, axis=0)
    least = np.array(0.0 if 0 <= np.nanmin(cells) <= NEAR_ZERO * np.nanmax(cells) else -np.inf)
    return Patterns(coefficients[0].reshape(runs.values[name].shape[1:]), coefficients[1:], leftover, least, weights)


def _left_out(feature: Average, cube: Array) -> Array:
    """Return a feature's error at each run when that is left out, and the sd that a new point would be given."""
    values, (scale, mean, variance, _) = feature.left_out()
    sds = np.sqrt(variance * feature.lead.widening.doubt) * scale.chord(values, mean) + 1e-100
    nearest = KDTree(feature.lead.training.points[: cube.shape[1]].T).query(cube)[1]
    return np.array([scale.back(values) - scale.back(mean), sds])[:, nearest]


def _correlation(errors: Array) -> Array:
    errors = errors / (np.sqrt(np.mean(errors**2, axis=0)) + 1e-300)
    products = errors.T @ errors / (len(errors) + SHRINKING_RUNS + errors.shape[1])
    np.fill_diagonal(products, 1)
    return products
