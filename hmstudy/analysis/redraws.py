"""Appendix D of the paper: how much of a wave's result is owed to its design, and how much to its fit."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.comparison import Estimate
from hmstudy.errors import InputError

WAVE = ["problem", "condition", "original", "wave"]
CAUSES = ("design", "terms", "fit")


def draws_of(results: Any) -> pd.DataFrame:
    draws = getattr(results, "redraws", results)
    if not isinstance(draws, pd.DataFrame) or draws.empty:
        raise InputError("these results have no redraws; ask for them with [redraw] in the study file")
    return draws


def redrawn_waves(results: Any) -> pd.DataFrame:
    """Say, for each wave that a study drew again, whether it levelled off too early and what was to blame.

    The blame goes to the first of these that makes half of the best valid draw's gain in log size. It is `"fit"` if new
    stepwise noise on the same runs does, `"terms"` if the best draw's terms on the same runs do, and otherwise
    `"design"`.

    Args:
        results: The results of a study that has `redraw`, or their table `redraws`.

    Returns:
        A DataFrame with a row for each `problem`, `condition`, `original` branch, `wave` and `replicate`. The sizes of
        NROY space are `previous_nroy` before the wave, `nroy` after it, `best` for the best valid draw, and `refit` for
        that draw's terms on the original runs. `design_variance` and `fit_variance` are the variances of log size over
        new designs and over new fits. `blame` is empty unless `levelled_off` is true.

    Raises:
        InputError: If the results have no redraws.
    """
    draws, keys = draws_of(results), [*WAVE, "replicate"]
    index = pd.MultiIndex.from_frame(draws[keys])
    logs = pd.Series(np.log(draws["nroy"].where(draws["nroy"] > 0)).to_numpy(), index)
    what, valid = draws["what"].to_numpy(), draws["valid"].to_numpy(bool)

    def over(rows: Any) -> Any:
        return logs.where(rows).groupby(keys, sort=False)

    original, best = over(what == "original").min(), over(valid & (what != "original")).min()
    halfway = [over(valid & (what == kind)).min() <= (original + best) / 2 for kind in ("fit", "refit")]
    table = draws.groupby(keys, sort=False)[["previous_nroy", "levelled_off"]].first()
    blame = np.select(halfway, ["fit", "terms"], "design")
    return table.assign(
        nroy=np.exp(original),
        best=np.exp(best),
        refit=np.exp(over(what == "refit").min()),
        design_variance=over(what == "design").var(),
        fit_variance=over(what == "fit").var(),
        blame=np.where(table["levelled_off"], blame, ""),
    ).reset_index()


def design_sensitivity(results: Any) -> pd.DataFrame:
    """Split the variation of each redrawn wave between its design and its fit, over all replicates.

    A new design is fitted anew as well, so the design's share of the variance of log size is 1 less the fit's variance
    over the design's.

    Args:
        results: The results of a study that has `redraw`, or their table `redraws`.

    Returns:
        A DataFrame with a row for each `problem`, `condition`, `original` branch and `wave`. It has the number of
        `replicates`; `design_sd` and `fit_sd`, of log size; `design_share` and `design_share_se`; the share of
        replicates that `levelled_off` too early, with `_se`, `_low` and `_high`; and the counts `blamed_on_design`,
        `blamed_on_terms` and `blamed_on_fit`, as `hm.redrawn_waves` lays the blame.

    Raises:
        InputError: If the results have no redraws.
    """
    rows = []
    for key, group in redrawn_waves(results).groupby(WAVE, sort=False):
        design, fit = group["design_variance"], group["fit_variance"]
        whole = design.mean() or math.nan
        ratio = fit.mean() / whole
        rows.append(
            dict(zip(WAVE, key, strict=True))
            | {"replicates": len(group), "design_sd": design.mean() ** 0.5, "fit_sd": fit.mean() ** 0.5}
            | {"design_share": np.maximum(1 - ratio, 0), "design_share_se": ((fit - ratio * design) / whole).sem()}
            | Estimate.of_share(int(group["levelled_off"].sum()), len(group)).columns("levelled_off")
            | {f"blamed_on_{cause}": int((group["blame"] == cause).sum()) for cause in CAUSES}
        )
    return pd.DataFrame(rows)
