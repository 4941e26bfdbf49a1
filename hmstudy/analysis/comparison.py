"""Summaries of replicated matches and paired comparisons between them, with Monte Carlo standard errors."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hmstudy.errors import InputError
from hmstudy.nroy.volume import TAIL, Volume

ARM = ["problem", "condition", "branch"]
MATCH = [*ARM, "replicate"]


class Estimate(NamedTuple):
    """An estimate with its standard error and its 95% interval."""

    value: float
    se: float
    low: float
    high: float

    @classmethod
    def of_mean(cls, values: Iterable[float]) -> "Estimate":
        """Estimate a mean, with Student's 95% interval. A single value gives a mean but no interval."""
        known = pd.Series(values, dtype=float).dropna()
        mean, se = known.mean(), known.sem()
        margin = stdtrit(len(known) - 1, 1 - TAIL) * se
        return cls(mean, se, mean - margin, mean + margin)

    @classmethod
    def of_ratio(cls, logs: Iterable[float]) -> "Estimate":
        """Estimate a geometric mean from logarithms, with a standard error by the delta method."""
        log = cls.of_mean(logs)
        return cls(math.exp(log.value), math.exp(log.value) * log.se, math.exp(log.low), math.exp(log.high))

    @classmethod
    def of_share(cls, successes: int, trials: int) -> "Estimate":
        if not trials:
            return cls(*[math.nan] * 4)
        share = Volume.of_fixed_sample(successes, trials)
        return cls(share.value, math.sqrt(share.value * (1 - share.value) / trials), share.low, share.high)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_se": self.se, f"{name}_low": self.low, f"{name}_high": self.high}


def waves_with_endings(results: Any) -> pd.DataFrame:
    """Return the table of waves, with `ended` true where no run was left to make, as when a database is used up."""
    if isinstance(results, pd.DataFrame):
        return results if "ended" in results else results.assign(ended=False)
    if not hasattr(results, "arms"):
        raise InputError(f"expected the results of a study or their table of waves, not {type(results).__name__}")
    stops, keys = results.table("stops"), [*MATCH, "wave"]
    last_waves = pd.MultiIndex.from_frame(stops.assign(wave=stops["wave"] - 1).loc[~stops["failed"], keys])
    return results.waves.assign(ended=pd.MultiIndex.from_frame(results.waves[keys]).isin(last_waves))


def progress(results: Any) -> pd.DataFrame:
    """Return the table of waves, with each match's running total of time in `total_seconds`.

    A match that ended early has its last row repeated at the later waves. Otherwise means at those waves would be over
    only the larger spaces.
    """
    waves = waves_with_endings(results)
    waves = waves.astype({"truth_kept": float, "perfect": float}).sort_values("wave", kind="stable")
    if "total_cost" in waves:  # Runs of approximations count by their cost.
        waves["total_runs"] = waves["total_cost"].fillna(waves["total_runs"])
    waves["total_seconds"] = waves.groupby(MATCH)["seconds"].cumsum()
    last = waves.groupby(ARM)["wave"].transform("max")
    ended = waves[(waves["ended"] | (waves["status"] == "empty")) & ~waves.duplicated(MATCH, keep="last")]
    later = [
        ended[(ended["wave"] < wave) & (last[ended.index] >= wave)].assign(wave=wave) for wave in waves["wave"].unique()
    ]
    return pd.concat([waves, *later]).sort_index(kind="stable").reset_index(drop=True)


def scores_of(results: Any) -> list[str]:
    """Name the further scores of a study, or of its table of waves: `survived`, and the user's own."""
    return list((results if isinstance(results, pd.DataFrame) else results.waves).attrs.get("scores", ()))


def _of_survival(survived: Iterable[float]) -> Estimate:
    known = pd.Series(survived).dropna()
    return Estimate.of_share(int(known.sum()), len(known))


def last_wave(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the last wave that each problem, condition and branch has reached."""
    return table[table["wave"] == table.groupby(ARM)["wave"].transform("max")]


def summarise(results: Any) -> pd.DataFrame:
    """Return a study's means over replicates, with their Monte Carlo standard errors.

    Args:
        results: What `hm.run_study` or `hm.load` returns, or its table of waves.

    Returns:
        A row for each problem, condition, branch and wave. `nroy` and `truth_kept` are means, each with a standard
        error (`_se`) and with `_low` and `_high` round the middle 90% of replicates. For the size of a lone replicate,
        those are its 95% interval instead. `runs` and `seconds` are the cost so far. `survived` and any scores of your
        own have a mean, a standard error and the mean's 95% interval.
    """
    groups = progress(results).groupby([*ARM, "wave"], sort=False)
    summary = groups.size().to_frame("replicates")
    for name in ("nroy", "truth_kept"):
        values = groups[name]
        summary[name], summary[f"{name}_se"] = values.mean(), values.sem()
        summary[f"{name}_low"], summary[f"{name}_high"] = values.quantile(0.05), values.quantile(0.95)
    for limit in ("nroy_low", "nroy_high"):
        summary[limit] = summary[limit].where(summary["replicates"] > 1, groups[limit].first())
    summary["perfect"], summary["runs"] = groups["perfect"].mean(), groups["total_runs"].mean()
    summary["seconds"], summary["seconds_se"] = groups["total_seconds"].mean(), groups["total_seconds"].sem()
    for name in scores_of(results):
        estimate = _of_survival if name == "survived" else Estimate.of_mean
        summary = summary.join(
            pd.DataFrame([estimate(values).columns(name) for _, values in groups[name]], summary.index)
        )
    return summary.reset_index()


def compare(results: Any, by: str = "branch", baseline: object = None) -> pd.DataFrame:
    """Compare a study's branches, conditions or settings with a baseline, pairing them by replicate.

    Args:
        results: What `hm.run_study` or `hm.load` returns, or its table of waves.
        by: `"branch"` (the default), `"condition"`, or the name of a swept setting.
        baseline: The value that the others are compared with. By default it is the first.

    Returns:
        A row for each other value, within each problem and each condition or branch. `ratio` is the geometric mean of
        its NROY size over the baseline's. `ties` counts the pairs of equal size, and `wins` is the share of the other
        pairs in which its size is smaller. `truth_change` is the mean difference in truth kept. These three estimates
        each have `_se`, and `_low` and `_high` for a 95% interval, as do `survived_change` and the change in each score
        of your own. `seconds_ratio` and `runs_ratio` compare the costs. Pairs with an empty space have no ratio and no
        winner, and are counted in `empty`.
    """
    waves, scores = progress(results), scores_of(results)
    if by not in waves:
        raise InputError(f"cannot compare by {by!r}; use 'branch', 'condition' or a swept setting")
    values = list(waves[by].unique())
    if baseline is not None and baseline not in values:
        raise InputError(f"no {by} {baseline!r}; there are {', '.join(map(str, values))}")
    # Conditions may differ in their number of waves, so each is taken at its end.
    waves, keys = (waves, ["problem", "condition"]) if by == "branch" else (last_wave(waves), ["problem", "branch"])
    rows = []
    for group, table in waves.groupby(keys, sort=False):
        sides = {value: _by_replicate(side, by, scores) for value, side in table.groupby(by, sort=False)}
        base = next(iter(sides)) if baseline is None else baseline
        for value, side in sides.items():
            pairs = side.join(sides[base].add_suffix("_base"), how="inner") if base in sides else side[:0]
            if value != base and len(pairs):
                labels = dict(zip(keys, group, strict=True)) | {by: value, "baseline": base}
                rows.append(labels | _paired(pairs[pairs["reached"] == pairs["reached"].max()], scores))
    return pd.DataFrame(rows, columns=None if rows else [*keys, by, "baseline", "ratio", "wins", "truth_change"])


def _by_replicate(side: pd.DataFrame, by: str, scores: list[str]) -> pd.DataFrame:
    """Average one side of a comparison over the other swept settings, because only replicates are independent.

    The result has a row for each replicate or, when branches are compared, for each replicate and wave.
    """
    with np.errstate(divide="ignore"):
        side = side.assign(size=np.log(side["nroy"]), reached=side["wave"])
    groups = side.groupby(["replicate", "wave"] if by == "branch" else "replicate")
    means = groups[["size", "truth_kept", "total_seconds", "total_runs", *scores]].mean()
    return means.assign(reached=groups["reached"].max(), empty=groups["nroy"].min() == 0)


def _paired(pairs: pd.DataFrame, scores: list[str]) -> dict[str, float]:
    sized = pairs[~(pairs["empty"] | pairs["empty_base"])]
    logs = sized["size"] - sized["size_base"]
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = {
            f"{name}_ratio": pairs[f"total_{name}"].sum() / pairs[f"total_{name}_base"].sum()
            for name in ("seconds", "runs")
        }
    return {
        "wave": int(pairs["reached"].max()),
        "replicates": len(pairs),
        "empty": len(pairs) - len(sized),
        **Estimate.of_ratio(logs).columns("ratio"),
        "ties": int((logs == 0).sum()),
        **Estimate.of_share(int((logs < 0).sum()), int((logs != 0).sum())).columns("wins"),
        **Estimate.of_mean(pairs["truth_kept"] - pairs["truth_kept_base"]).columns("truth_change"),
        **costs,
    } | {
        key: value
        for name in scores
        for key, value in Estimate.of_mean(pairs[name] - pairs[f"{name}_base"]).columns(f"{name}_change").items()
    }
