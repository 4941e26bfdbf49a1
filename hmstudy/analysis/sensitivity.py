"""Variance-based sensitivity of an emulated output to inputs that are uniform over their ranges, or over a region."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc, sobol_indices

from hmstudy.analysis.dependent_inputs import Region
from hmstudy.analysis.subject import Subject, pick, pick_each
from hmstudy.analysis.surfaces import SCRAMBLES, Surfaces, field_surfaces, number_surfaces, with_limits
from hmstudy.errors import InputError
from hmstudy.problem import Array, Input, Space, require_count
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

DEFAULT_EVALUATIONS = 400_000


def sobol(
    source: Any,
    output: str | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Find the share of an output's variance that each input accounts for, as Sobol indices of its emulator.

    Inputs are independent and uniform on their own scales. The indices of a whole field are shares of its variance
    summed over all cells.

    With `within_nroy`, or with constraints, inputs depend on each other. `first` is then the share of the variance that
    learning the input would remove, and `total` the share that would stay if all the others were learnt. An input that
    is part of a sum has no `total`.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. `"flow[3]"` names one cell of a field.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: Let the inputs vary over NROY space only. By default they vary over the whole input space.
        points: The number of base points for the integration, at least 128. The cost is `points * (2 * inputs + 2)`
            predictions. The default is as many as 400,000 predictions allow, up to 16,384.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame indexed by `input`, with the first-order index `first` and the total index `total`. Each has a 95%
        interval, as in `first_low` and `first_high`, which holds the emulator's uncertainty and the error of
        integration.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.sobol(match, "y", points=1024)["total"].round(1).to_dict()
        {'a': 0.9, 'b': 0.1}
    """
    return sobol_tables(source, output, inputs=inputs, within_nroy=within_nroy, points=points, seed=seed)[0]


def sobol_pairs(
    source: Any,
    output: str | None = None,
    *,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Find the share of an output's variance that each pair of inputs accounts for beyond their main effects.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. `"flow[3]"` names one cell of a field.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: This must be false (the default), as a pair's index is defined only for independent inputs.
        points: The number of base points for the integration, at least 128. The cost is `points * (2 * inputs + 2)`
            predictions. The default is as many as 400,000 predictions allow, up to 16,384.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame indexed by `input` and `other`, with the largest first. It has the second-order Sobol index
        `second`, and its 95% interval from `second_low` to `second_high`.

    Raises:
        InputError: If `within_nroy` is true, or the problem has constraints.

    Example:
        >>> import hmstudy as hm
        >>> inputs = dict.fromkeys("abc", hm.Input(-1, 1))
        >>> problem = hm.Problem(inputs, {"y": hm.Target(0, sd=0.1)}, lambda a, b, c: a * c + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=30, seed=1)
        >>> hm.sobol_pairs(match, points=1024).index[0]
        ('a', 'c')
    """
    if within_nroy or Subject.of(source, inputs=inputs).space.constraints:
        raise InputError(
            "a pair's index is defined only for independent inputs, so not within NROY space or constraints"
        )
    return sobol_tables(source, output, inputs=inputs, points=points, seed=seed)[1]


@stage("computing Sobol indices")
@one_thread
def sobol_tables(
    source: Any,
    output: str | None,
    *,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int | None = None,
    seed: int | None = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of both `sobol` and `sobol_pairs`, from one computation. The second may have no rows."""
    subject, stream = Subject.of(source, inputs=inputs), Seed.of(seed)
    space = subject.space
    points = min(DEFAULT_EVALUATIONS // (2 * space.dimension + 2), 2**14) if points is None else points
    require_count("points", points, 16 * SCRAMBLES)
    whole = subject.fields.get(pick(subject.outputs, output)) if output is None or "[" not in output else None
    mean, with_draws, missed = (
        field_surfaces(whole, stream) if whole else number_surfaces(subject, output, stream, not within_nroy)
    )
    if within_nroy or space.constraints:
        region = Region.of(subject, within_nroy, points, stream)
        return _tables(space, region.indices(mean, with_draws), missed)
    power = round(math.log2(points / SCRAMBLES))
    designs = [_sobol_points(space, 2, power, stream.child("scramble", number)) for number in range(SCRAMBLES)]
    scrambles = np.column_stack([_indices(mean, *design) for design in designs])
    # Realisations are costly, and only their differences from the mean are wanted, which need few points.
    drawn = _indices(with_draws, *(part[: max(len(part) // 4, 16)] for part in designs[0]))
    return _tables(space, with_limits(scrambles, drawn - drawn[:, :1]), missed)


def _tables(space: Space, table: Array, missed: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Label rows of first-order, then total, then any second-order indices."""
    table = table.clip(0, 1)
    # Any input may explain all or none of what a field's features leave out.
    table[:, 1:] = table[:, 1:] * (1 - missed) + [0, missed]
    first, total, second = np.split(table, [space.dimension, 2 * space.dimension])
    singles = pd.DataFrame(np.hstack([first, total]), space.names, [*_limit_names("first"), *_limit_names("total")])
    names = np.array(space.names)[np.array(np.triu_indices(space.dimension, 1))][:, : len(second)]
    pairs = pd.DataFrame(second, pd.MultiIndex.from_arrays(names, names=["input", "other"]), _limit_names("second"))
    singles = singles.reindex(list(space.inputs), fill_value=0.0).rename_axis("input")
    return singles, pairs.sort_values("second", ascending=False, kind="stable")


def _limit_names(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def _sobol_points(space: Space, copies: int, power: int, seed: Seed) -> list[Array]:
    unit = qmc.Sobol(copies * space.dimension, rng=seed.rng()).random_base2(power)
    low, high = (-1, 1) if space.is_box else (space.feasible.low, space.feasible.high)
    return [space.snap(low + (high - low) * part) for part in np.hsplit(unit, copies)]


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


@stage("computing main effects")
@one_thread
def main_effects(
    source: Any,
    output: str | None = None,
    *,
    names: Sequence[str] | None = None,
    inputs: Mapping[str, Input] | None = None,
    within_nroy: bool = False,
    points: int = 256,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Find how an output's mean, over all the other inputs, changes along each input.

    With `within_nroy`, or with constraints, the mean is over the points of that region which have about that value, in
    12 bins.

    Args:
        source: A match, an `hm.NROY` or one emulator.
        output: The output's name, which may be left out if there is only one. A field stands for its mean over the
            cells, and `"flow[3]"` for one cell.
        names: The inputs to move. The default is all that vary.
        inputs: The `hm.Input` of each input, by name. It is needed only with a lone emulator of your own.
        within_nroy: Let the inputs vary over NROY space only. By default they vary over the whole input space.
        points: The number of points over which the other inputs are averaged, in each of eight scrambles. The default
            is 256.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame with a row for each `input` and each of up to 17 of its values, in `value`. It has the output's
        `mean`, and a 95% interval from `low` to `high` that holds the emulator's uncertainty and the error of
        integration.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.main_effects(match, names=["a"])["mean"].iloc[[0, -1]].round(1).tolist()
        [0.5, 3.5]
    """
    require_count("points", points)
    subject, stream = Subject.of(source, inputs=inputs), Seed.of(seed)
    space = subject.space
    emulator, (mean, with_draws, _) = (
        subject.number(output, broad=True),
        number_surfaces(subject, output, stream, not within_nroy),
    )
    region = (
        Region.of(subject, within_nroy, 4 * SCRAMBLES * points, stream) if within_nroy or space.constraints else None
    )
    effect = region and region.effects(mean, with_draws)
    power = round(math.log2(points))
    others = [_sobol_points(space, 1, power, stream.child("scramble", number))[0] for number in range(SCRAMBLES)]
    tables = []
    for name in pick_each(space.varying, names, "input"):
        axis, limits = space.names.index(name), space.free[name]
        if effect:
            grid, table = effect(axis)
        else:
            grid = limits.to_cube(np.unique(space.inputs[name].from_cube(np.linspace(-1, 1, 17))).astype(float))
            scrambles = np.column_stack([_curves(axis, grid, mean, each) for each in others])
            drawn = _curves(axis, grid, with_draws, others[0][: max(len(others[0]) // 2, 1)])
            table = with_limits(scrambles, drawn - drawn[:, :1])
        values, table = limits.as_given(limits.from_cube(grid)), table.clip(*emulator.limits.bounds)
        tables.append(
            pd.DataFrame({"input": name, "value": values} | dict(zip(("mean", "low", "high"), table.T, strict=True)))
        )
    return pd.concat(tables, ignore_index=True)


def _curves(axis: int, grid: Array, surfaces: Surfaces, others: Array) -> Array:
    """Return each surface's mean over the points `others`, with `axis` set to each value of `grid` in turn."""
    cube = _with_axis(np.tile(others, (len(grid), 1)), axis, np.repeat(grid, len(others)))
    return surfaces(cube).reshape(len(grid), len(others), -1).mean(axis=1)
