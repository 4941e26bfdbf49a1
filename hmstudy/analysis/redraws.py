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
    """Return a table with a row for each wave of each replicate that was drawn again.

    `design_variance` and `fit_variance` are those of log size over new designs and over new stepwise noise. Where the
    wave `levelled_off` too early, `blame` says what makes half of the best draw's gain in log size: "fit" if new
    stepwise noise does; else "terms" if the best draw's terms on the original runs do; else "design".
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
    """Return, by wave, how often replicates `levelled_off` too early, what was to blame, and how variation splits.

    A new design is fitted anew as well, so the design's share of the variance of log size is 1 - fit / design.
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
