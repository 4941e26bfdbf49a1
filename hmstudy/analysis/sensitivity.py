"""Variance-based sensitivity of an emulated output to inputs that are uniform over their ranges."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from scipy.stats import qmc, sobol_indices

from hmstudy.analysis.subject import Subject, pick, pick_each
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.volume import TAIL
from hmstudy.problem import Array, Input, Space, require_count
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

Surfaces = Callable[[Array], Array]
"""A function from points of the cube to an array with a row for each point and a column for each surface."""

SCRAMBLES = 8
REALISATIONS = 100
DEFAULT_EVALUATIONS = 400_000


def sobol(
    source: Any,
    output: str | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    points: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return each input's `first` and `total` Sobol indices for one output, each with `_low` and `_high`.

    Those of a field are shares of its variance summed over all cells. "flow[3]" names one cell.
    The 95% intervals hold the emulator's uncertainty and the error of integration, which `points` reduces.
    """
    return sobol_tables(source, output, inputs=inputs, points=points, seed=seed)[0]


def sobol_pairs(source: Any, output: str | None = None, **options: Any) -> pd.DataFrame:
    """Return each pair of inputs' `second` Sobol index, largest first: its share of variance beyond main effects."""
    return sobol_tables(source, output, **options)[1]


@one_thread
def sobol_tables(
    source: Any,
    output: str | None,
    *,
    inputs: Mapping[str, Input] | None = None,
    points: int | None = None,
    seed: int | None = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of both `sobol` and `sobol_pairs`, from one computation."""
    subject, stream = Subject.of(source, inputs=inputs), Seed.of(seed)
    space = subject.space
    points = min(DEFAULT_EVALUATIONS // (2 * space.dimension + 2), 2**14) if points is None else points
    require_count("points", points, 16 * SCRAMBLES)
    whole = subject.fields.get(pick(subject.outputs, output)) if output is None or "[" not in output else None
    mean, with_draws, missed = _field_surfaces(whole, stream) if whole else _surfaces(subject, output, stream)
    power = round(math.log2(points / SCRAMBLES))
    designs = [_sobol_points(space, 2, power, stream.child("scramble", number)) for number in range(SCRAMBLES)]
    scrambles = np.column_stack([_indices(mean, *design) for design in designs])
    # Realisations are costly, and only their differences from the mean are wanted, which need few points.
    drawn = _indices(with_draws, *(part[: max(len(part) // 4, 16)] for part in designs[0]))
    table = _with_limits(scrambles, drawn - drawn[:, :1]).clip(0, 1)
    # Any input may explain all or none of what a field's features leave out.
    table[:, 1:] = table[:, 1:] * (1 - missed) + [0, missed]
    first, total, second = np.split(table, [space.dimension, 2 * space.dimension])
    singles = pd.DataFrame(np.hstack([first, total]), space.names, [*_limit_names("first"), *_limit_names("total")])
    names = np.array(space.names)[np.array(np.triu_indices(space.dimension, 1))]
    pairs = pd.DataFrame(second, pd.MultiIndex.from_arrays(names, names=["input", "other"]), _limit_names("second"))
    singles = singles.reindex(list(space.inputs), fill_value=0.0).rename_axis("input")
    return singles, pairs.sort_values("second", ascending=False, kind="stable")


def _limit_names(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def _surfaces(subject: Subject, output: str | None, seed: Seed) -> tuple[Surfaces, Surfaces, float]:
    """Return a function for the emulator's mean, one for the mean followed by its realisations, and 0.

    An emulator that has only `predict` cannot give joint draws, so it has no realisations.
    """
    emulator = subject.number(output, broad=True)
    draws = emulator.realisations(REALISATIONS, seed.child("realisations"))
    return lambda cube: emulator.mean(cube)[:, None], lambda x: np.column_stack([emulator.mean(x), draws(x)]), 0.0


def _field_surfaces(emulator: FieldEmulator, seed: Seed) -> tuple[Surfaces, Surfaces, float]:
    """Return `_surfaces` for a whole field, and the share of its variance that they miss.

    Each surface has a last axis of a few parts, whose variances add up to that of all the cells.
    """
    model, given = emulator.broad, emulator.cells_given
    patterns, draws = model.patterns[emulator.output], model.realisations(REALISATIONS, seed.child("realisations"))
    to_parts, missed = np.linalg.qr(patterns.loadings[:, given].T).R.T, patterns.leftover[given].sum()

    def mean(cube: Array) -> Array:
        return np.transpose([[feature.mean(model.local(cube)) for feature in model.features]], (2, 0, 1)) @ to_parts

    total = missed + (model.scores @ to_parts).var(axis=0).sum() + 1e-300
    return mean, lambda cube: np.hstack([mean(cube), draws(cube) @ to_parts]), float(missed / total)


def _sobol_points(space: Space, copies: int, power: int, seed: Seed) -> list[Array]:
    unit = qmc.Sobol(copies * space.dimension, rng=seed.rng()).random_base2(power)
    return [space.snap(2 * part - 1) for part in np.hsplit(unit, copies)]


def _with_axis(cube: Array, axis: int, values: Array) -> Array:
    changed = cube.copy(order="F")
    changed[:, axis] = values
    return changed


def _indices(surfaces: Surfaces, a: Array, b: Array) -> Array:
    """Return rows of first-order, then total, then second-order indices, with a column for each surface.

    Those of a surface that has several parts are the parts' indices, weighted by their variances.
    """
    dimension, at_a = a.shape[1], surfaces(a)

    def flat(cube: Array) -> Array:
        return surfaces(cube).reshape(len(cube), -1).T

    f_a, f_b = at_a.reshape(len(a), -1).T, flat(b)
    f_ab, f_ba = (
        np.stack([flat(_with_axis(base, axis, other[:, axis])) for axis in range(dimension)])
        for base, other in ((a, b), (b, a))
    )
    variance = np.var([f_a, f_b], axis=(0, 2))
    # SciPy has no second order. E[(f(BA_i) - f(B)) (f(AB_j) - f(A))] is the variance of the interaction of i and j.
    products = (f_ba - f_b).transpose(1, 0, 2) @ (f_ab - f_a).transpose(1, 2, 0) / len(a)
    rows, columns = np.triu_indices(dimension, 1)
    second = (products[:, rows, columns] + products[:, columns, rows]).T / 2 / np.maximum(variance, 1e-300)
    singles = (_first_and_total(f_a, f_b, f_ab) + _first_and_total(f_b, f_a, f_ba)) / 2
    # The rounding errors of a constant output are no variation.
    weights = (variance * (np.sqrt(variance) > 1e-13 * np.abs(f_a).max(axis=1))).reshape(at_a.shape[1], -1)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return np.sum(np.vstack([singles, second]).reshape(-1, *weights.shape) * weights, axis=2)


def _first_and_total(f_a: Array, f_b: Array, f_ab: Array) -> Array:
    # SciPy fails on one input with one output, so it is given a further input that does nothing.
    found = sobol_indices(func={"f_A": f_a, "f_B": f_b, "f_AB": np.concatenate([f_ab, f_a[None]])}, n=f_a.shape[1])
    return np.vstack([indices.reshape(len(f_a), -1).T[:-1] for indices in (found.first_order, found.total_order)])


def _with_limits(scrambles: Array, deviations: Array) -> Array:
    """Return columns of each quantity's value, low and high. The two independent sources of error add in squares."""
    value = scrambles.mean(axis=1)
    integration = stdtrit(SCRAMBLES - 1, 1 - TAIL) * scrambles.std(axis=1, ddof=1) / math.sqrt(SCRAMBLES)
    below, above = np.quantile(deviations, [TAIL, 1 - TAIL], axis=1)
    low, high = value - np.hypot(np.minimum(below, 0), integration), value + np.hypot(np.maximum(above, 0), integration)
    return np.column_stack([value, low, high])


@one_thread
def main_effects(
    source: Any,
    output: str | None = None,
    *,
    names: Sequence[str] | None = None,
    inputs: Mapping[str, Input] | None = None,
    points: int = 256,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return the output's `mean` over the other inputs at each `value` of each `input`, with 95% `low` and `high`.

    The intervals hold the emulator's uncertainty and the error of integration, which `points` reduces.
    """
    require_count("points", points)
    subject, stream = Subject.of(source, inputs=inputs), Seed.of(seed)
    space = subject.space
    emulator, (mean, with_draws, _) = subject.number(output, broad=True), _surfaces(subject, output, stream)
    power = round(math.log2(points))
    others = [_sobol_points(space, 1, power, stream.child("scramble", number))[0] for number in range(SCRAMBLES)]
    tables = []
    for name in pick_each(space.names, names, "input"):
        values = np.unique(space.free[name].from_cube(np.linspace(-1, 1, 17)))
        curves = partial(_curves, space.names.index(name), space.free[name].to_cube(values.astype(float)))
        scrambles = np.column_stack([curves(mean, each) for each in others])
        drawn = curves(with_draws, others[0][: max(len(others[0]) // 2, 1)])
        table = _with_limits(scrambles, drawn - drawn[:, :1]).clip(*emulator.limits.bounds)
        tables.append(
            pd.DataFrame({"input": name, "value": values} | dict(zip(("mean", "low", "high"), table.T, strict=True)))
        )
    return pd.concat(tables, ignore_index=True)


def _curves(axis: int, grid: Array, surfaces: Surfaces, others: Array) -> Array:
    """Return each surface's mean over the points `others`, with `axis` set to each value of `grid` in turn."""
    cube = _with_axis(np.tile(others, (len(grid), 1)), axis, np.repeat(grid, len(others)))
    return surfaces(cube).reshape(len(grid), len(others), -1).mean(axis=1)
