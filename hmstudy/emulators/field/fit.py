"""The fitting of one model to some fields together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.fit_average import fit_average
from hmstudy.emulators.field.errors import Errors
from hmstudy.emulators.field.features import informative_directions
from hmstudy.emulators.field.model import FieldModel, Patterns
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.linked.fit import fit_linked, surer
from hmstudy.problem import Array, Output, Space, Target
from hmstudy.progress import counted
from hmstudy.seeds import Seed
from hmstudy.workers import Workers, blocks, one_thread

# Cells with no observation are emulated until what is left is this share of their standard deviation.
FINE_ENOUGH = 0.003
# The correlation of the features' errors is drawn towards none, as if by so many runs.
SHRINKING_RUNS = 5
NEAR_ZERO = 0.01
CELLS_AT_ONCE, PROBES = 20_000, 200


@dataclass(frozen=True, kw_only=True, eq=False)
class FieldRuns:
    """The runs that some fields are emulated from."""

    space: Space
    cube: Array
    values: Mapping[str, Array]
    """Each field's arrays, in their own shape, with a first axis for the runs."""
    errors: Mapping[str, Errors]
    """The errors of each field that is observed, by name."""
    region: Array | None
    """Uniform points of the part of the cube that is emulated, or None if that is all of it."""
    known: Output
    seed: Seed
    cheap: "Mapping[str, FieldRuns]" = field(default_factory=dict)
    """The runs of the one approximation that the fields are emulated through, if there is one."""

    def flat(self, name: str) -> Array:
        return self.values[name].reshape(len(self.cube), -1)

    def sampled(self, name: str) -> Array:
        return self.errors[name].field.sampled(self.flat(name))

    def sampled_with_cheap(self, name: str) -> Array:
        return np.vstack([each.sampled(name) for each in (*self.cheap.values(), self)])


def fit_fields(runs: FieldRuns, workers: Workers) -> FieldModel:
    """Emulate the fields, through the runs of their approximation if those make the cells surer."""
    model = _fit(runs, workers)
    if not runs.cheap:
        return model
    probes = runs.space.uniform(PROBES, runs.seed.rng()) if runs.region is None else runs.region[:PROBES]

    def variances(fitted: FieldModel) -> Array:
        parts = [
            fitted.cell_moments(name, probes, slice(None, None, 1 + len(each.leftover) // PROBES))[1]
            for name, each in fitted.patterns.items()
        ]
        return np.array([np.nanmean(part, axis=1) for part in parts])

    return surer(model, lambda: _fit(replace(runs, cheap={}), workers), variances, runs.cube)


def _fit(runs: FieldRuns, workers: Workers) -> FieldModel:
    """Emulate the features that tell most about the observations, and then any more that unobserved cells need.

    An approximation has the more runs, so the features and their patterns are chosen from those.
    """
    guide = next(iter(runs.cheap.values()), runs)
    middle, radius = _box(runs, np.vstack([runs.cube, guide.cube]))
    local, guide_local = ((each.cube - middle) / radius for each in (runs, guide))
    weights, judged, offsets, unused = _judged_features(guide, guide_local)
    observed = sum(errors.field.values @ weights[name] for name, errors in runs.errors.items()) - offsets
    guide_scores = _without_rounding(
        guide.cube, np.column_stack([judged, _further_features(guide, guide_local, judged)])
    )
    patterns = {name: _patterns(guide, name, guide_scores, weights.get(name, np.empty((0, 0)))) for name in runs.values}
    scores = guide_scores
    if runs.cheap:
        scores, patterns = _carried_over(runs, patterns, offsets)

    def request(number: int, cube: Array, features: Array) -> FitRequest:
        return FitRequest(
            space=runs.space,
            output=f"feature {number + 1}",
            cube=cube,
            outputs=features[:, number],
            seed=runs.seed.child(number),
            known=runs.known,
            target=Target(float(observed[number]), 1.0) if number < len(offsets) else None,
            region=None if runs.region is None else (runs.region - middle) / radius,
        )

    requests = [
        replace(
            request(number, local, scores),
            cheap={name: request(number, guide_local, guide_scores) for name in runs.cheap},
        )
        for number in range(scores.shape[1])
    ]
    fit: Any = fit_linked if runs.cheap else fit_average
    features: tuple[Any, ...] = tuple(counted("features", workers.map(one_thread(fit), requests), len(requests)))
    left_out = np.transpose([_left_out(feature, local) for feature in features], (1, 2, 0))
    return FieldModel(
        space=runs.space,
        features=features,
        patterns=patterns,
        offsets=offsets,
        correlation=_correlation(left_out[0] / left_out[1]),
        middle=middle,
        radius=radius,
        scores=scores,
        unused=np.array(unused),
        left_out=left_out,
    )


def _without_rounding(cube: Array, scores: Array) -> Array:
    """Return the scores so that rounding does not make identical runs look like noisy replicates."""
    _, first, point = np.unique(cube, axis=0, return_index=True, return_inverse=True)
    same = np.allclose(scores[first[point]], scores, rtol=0, atol=1e-10 * np.abs(scores).max())
    return scores[first[point]] if same else scores


def _carried_over(runs: FieldRuns, patterns: dict[str, Patterns], offsets: Array) -> tuple[Array, dict[str, Patterns]]:
    """Return the simulator's features under an approximation's patterns, and those patterns corrected by its runs."""
    count, judged, (guide,) = len(runs.cube), len(offsets), runs.cheap.values()
    scores = (
        np.zeros((count, judged)) + sum(runs.sampled(name) @ patterns[name].weights for name in runs.errors) - offsets
    )

    def left(name: str) -> Array:
        each = patterns[name]
        return runs.flat(name) - each.centre.ravel() - scores @ each.loadings[: scores.shape[1]]

    # The further features are fitted by least squares, with each field in units of its own spread.
    sizes = {name: np.sqrt(np.nansum(guide.flat(name).var(axis=0))) + 1e-300 for name in patterns}
    rest = np.hstack([left(name) / size for name, size in sizes.items()])
    loadings = np.hstack([patterns[name].loadings[judged:] / size for name, size in sizes.items()])
    finite = np.isfinite(rest.sum(axis=0) + loadings.sum(axis=0))
    scores = np.hstack([scores, np.linalg.lstsq(loadings[:, finite].T, rest[:, finite].T)[0].T])
    # A variance from so few runs is widened until a normal's 95% interval is as wide as Student's.
    widening = (1 + 1 / count) * (stdtrit(count - 1, 0.975) / 1.96) ** 2
    return _without_rounding(runs.cube, scores), {
        name: replace(
            each,
            centre=each.centre + left(name).mean(axis=0).reshape(each.centre.shape),
            leftover=each.leftover + widening * left(name).var(axis=0, ddof=1),
        )
        for name, each in patterns.items()
    }


def _box(runs: FieldRuns, cube: Array) -> tuple[Array, Array]:
    """Return the middle and the half-widths of the box around the region and its runs. Integers keep their range."""
    if runs.region is None:
        return np.zeros(runs.space.dimension), np.ones(runs.space.dimension)
    points = np.vstack([runs.region, cube])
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
