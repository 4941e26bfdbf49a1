"""The distribution of an output over NROY space, weighted by exp(-I) as in section 3.2 of the paper.

The weights are the paper's heuristic. For a Bayesian posterior see `calibration`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from hmstudy.analysis.subject import Subject, history_of, pick
from hmstudy.analysis.truth import true_outputs
from hmstudy.examples.builtin import builtin
from hmstudy.matching.history import REVISION
from hmstudy.problem import Array, Field, Problem, Target
from hmstudy.progress import stage
from hmstudy.simulators.running import all_runs_of

GRID = 160


@dataclass(frozen=True, eq=False)
class Composition:
    """The density and the variance of one output over NROY space, as `hm.composition` returns them.

    Attributes:
        output: The output's name.
        target: Its `hm.Target`. For a field, this holds the mean of the observations.
        emulated: Whether the values are an emulator's predictions, because the simulator's own are unknown.
        densities: A DataFrame of the output's `density` at each `value`, for each `branch` and `wave`, with replicates
            pooled.
        variances: A DataFrame of the output's `variance` and `weighted_variance` for each `branch` and `wave`. They are
            means over replicates, with standard errors in `variance_se` and `weighted_variance_se`.
    """

    output: str
    target: Target
    emulated: bool
    densities: pd.DataFrame
    variances: pd.DataFrame


@stage("weighing NROY space")
def composition(
    source: Any,
    output: str | None = None,
    *,
    problem: str | None = None,
    condition: str | None = None,
    branches: Sequence[str] | None = None,
    replicates: int = 10,
) -> Composition:
    """Find the distribution of an output over NROY space, after the first wave and after the last.

    Points are weighted by `exp(-implausibility)`, as in section 3.2 of the paper. For a Bayesian posterior, use
    `hm.posterior`. The values are noise-free for a study of a built-in problem or a database, and otherwise emulated.

    Args:
        source: A match, or a study's results.
        output: The target's name, which may be left out if there is only one. A field stands for its mean over the
            cells.
        problem: For results, the problem's name. The default is the first.
        condition: For results, the condition of a sweep. The default is the first.
        branches: For results, the branches to use. The default is all.
        replicates: For results, how many of the first replicates to pool, 10 by default. Emulated values come from one
            replicate alone.

    Returns:
        A `Composition`, with the tables `densities` and `variances`.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.composition(match).densities.columns.tolist()
        ['branch', 'wave', 'value', 'density']
    """
    if hasattr(source, "arms"):
        arm = source.arm(problem, None, condition)
        matched, name = source.problems[arm.problem], source.builtins.get(arm.problem)
        keys = {"problem": arm.problem, "condition": arm.condition}
        output = pick(list(matched.targets), output)
        truth = None if output in matched.fields else _truth(matched, name)
        waves = source.waves.query("problem == @arm.problem and condition == @arm.condition")
        waves = waves if branches is None else waves[waves["branch"].isin(branches)]
        first_wave = max(waves.loc[waves["kind"] == REVISION, "wave"], default=1)
        ends = [first_wave, int(waves["wave"].max())] if len(waves) else [1]
        if truth:
            samples = source.table(
                "samples", branch=waves["branch"].unique(), wave=ends, replicate=range(1, replicates + 1), **keys
            )
        else:
            first = waves.groupby("branch", sort=False)["replicate"].min()
            histories = {
                branch: source.history(**keys, branch=branch, replicate=number) for branch, number in first.items()
            }
    else:
        history = history_of(source)
        matched, histories, ends = (
            history.problem,
            {history.settings.strategy.name: history},
            [history.first_wave, history.next_wave - 1],
        )
        output, truth = pick(list(matched.targets), output), None
    if truth:
        # A table with no rows has no columns either.
        samples = samples.reindex(columns=["branch", "replicate", "wave", "implausibility", *matched.inputs])
        table = samples[["branch", "replicate", "wave", "implausibility"]].assign(value=truth(samples, output))
    else:
        table = _emulated(histories, ends, output)
    table = table.dropna(subset="value").assign(weight=lambda rows: np.exp(-rows["implausibility"].astype(float)))
    # A wave that branches share is given once, under the first of them.
    variances = _variances(table).drop_duplicates(["wave", "variance", "weighted_variance"])
    densities = _densities(table.merge(variances[["branch", "wave"]]))
    return Composition(output, _as_number(matched.targets[output]), not truth, densities, variances)


def _as_number(target: Target | Field) -> Target:
    """Return a target as it is, or for a field, the mean of its observations."""
    return Target(float(target.values.mean())) if isinstance(target, Field) else target


def _truth(problem: Problem, name: str | None) -> Callable[[pd.DataFrame, str], Array] | None:
    if (runs := all_runs_of(problem)) is not None:
        inputs = problem.space.names
        rows = runs.groupby(inputs, as_index=False).mean(numeric_only=True)
        return lambda points, output: points[inputs].merge(rows, how="left")[output].to_numpy()
    if name is None or (known := builtin(name)).truth is None:
        return None
    return lambda points, output: true_outputs(known, points)[output].to_numpy() if len(points) else np.empty(0)


def _emulated(histories: dict[str, Any], ends: list[int], output: str) -> pd.DataFrame:
    tables = [
        wave.sample[["implausibility"]].assign(
            branch=branch, replicate=1, wave=wave.number, value=subject.number(output).predict(wave.sample)[0]
        )
        for branch, history in histories.items()
        for wave in history.waves
        if wave.number in ends and output in (subject := Subject.of(history, wave.number)).outputs and len(wave.sample)
    ]
    return (
        pd.concat(tables)
        if tables
        else pd.DataFrame(columns=["branch", "replicate", "wave", "implausibility", "value"])
    )


def _densities(table: pd.DataFrame) -> pd.DataFrame:
    """Return Gaussian kernel density estimates with Silverman's bandwidth, binned so that large samples are cheap."""
    curves = []
    for (branch, wave), rows in table.groupby(["branch", "wave"], sort=False):
        values, weights = rows["value"].to_numpy(), rows["weight"].to_numpy()
        low, lower, upper, high = np.quantile(
            values, [0.001, 0.25, 0.75, 0.999], weights=weights, method="inverted_cdf"
        )
        width = 0.9 * (upper - lower) / 1.34 * (weights.sum() ** 2 / (weights**2).sum()) ** -0.2
        if width > 0:
            masses, edges = np.histogram(values, GRID, (low - 3 * width, high + 3 * width), weights=weights)
            step = edges[1] - edges[0]
            density = gaussian_filter1d(masses / weights.sum() / step, width / step, mode="constant")
            curves.append(
                pd.DataFrame({"branch": branch, "wave": wave, "value": edges[1:] - step / 2, "density": density})
            )
    return (
        pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=["branch", "wave", "value", "density"])
    )


def _variances(table: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (*key, rows["value"].var(), np.cov(rows["value"], aweights=rows["weight"]).item())
        for key, rows in table.groupby(["branch", "wave", "replicate"], sort=False)
        if len(rows) > 1
    ]
    names = ["variance", "weighted_variance"]
    groups = pd.DataFrame(rows, columns=["branch", "wave", "replicate", *names]).groupby(["branch", "wave"], sort=False)
    return groups[names].mean().join(groups[names].sem().add_suffix("_se")).reset_index()
