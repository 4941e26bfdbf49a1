"""Which of several branches, conditions or settings leaves the least space, as far as the replicates can tell.

The smallest of many noisy means always looks good. So nothing is said to differ until one value stands out from the
rest by more than the most extreme of that many would by chance.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hmstudy.analysis.comparison import MATCH, last_wave
from hmstudy.nroy.volume import TAIL

FALSE_ALARMS = 0.025
"""The chance that a report finds a difference among things that are alike."""


@dataclass(frozen=True)
class Ranking:
    values: list[object]
    """What was compared, from the smallest space to the largest."""
    replicates: int
    leaders: list[object]
    """Those that cannot be told from the smallest. It is all of them if no difference is beyond chance."""
    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    """The leaders' size over the others', as a geometric mean, with a 95% interval."""
    resolution: float = math.nan
    """The factor by which one value would have had to differ from the rest to stand out."""

    @property
    def differs(self) -> bool:
        return len(self.leaders) < len(self.values)


def _log_sizes(waves: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return mean log sizes, with a row for each replicate and a column for each value of `by`.

    Only cases in which every value has a space left are used. Cases of one replicate share random numbers, so they are
    averaged, and not counted as independent.
    """
    if by == "branch":  # Branches of an unfinished study are compared at a wave that all have reached.
        reached = waves.groupby(["problem", "condition", "branch"])["wave"].transform("max")
        waves = waves[waves["wave"] <= reached.groupby([waves["problem"], waves["condition"]]).transform("min")]
    ends = last_wave(waves)
    cases = [key for key in MATCH if key != ("branch" if by == "branch" else "condition")]
    logs = np.log(ends["nroy"].where(ends["nroy"] > 0))
    by_case = logs.groupby([ends[key] for key in (*cases, by)], sort=False).agg(lambda each: each.mean(skipna=False))
    return by_case.unstack(by).dropna().groupby("replicate").mean()


def rank(waves: pd.DataFrame, by: str, questions: int = 1) -> Ranking:
    """Rank the values of `by` by their size at the last wave, with replicates as the blocks of an analysis of variance.

    `questions` is the number of such rankings among which `FALSE_ALARMS` is shared.
    """
    logs = _log_sizes(waves, by)
    (replicates, count), means = logs.shape, logs.mean().sort_values(kind="stable")
    values = list(means.index)
    if replicates < 2 or count < 2:
        return Ranking(values, replicates, values)
    residuals = logs.sub(logs.mean(axis=1), axis=0) - (logs.mean() - means.mean())
    freedom = (replicates - 1) * (count - 1)
    se = math.sqrt(np.sum(residuals.to_numpy() ** 2) / freedom / replicates) + 1e-12
    chance = FALSE_ALARMS / questions / (count if count > 2 else 1)
    least = stdtrit(freedom, 1 - chance / 2) * se * math.sqrt(count / (count - 1))
    step = stdtrit(freedom, 1 - TAIL) * se
    leading = means - means.iloc[0] <= step * math.sqrt(2)
    if (means - means.mean()).abs().max() * count / (count - 1) <= least or leading.all():
        return Ranking(values, replicates, values, resolution=math.exp(min(least, 700)))
    gap, margin = (
        means[leading].mean() - means[~leading].mean(),
        step * math.sqrt(1 / leading.sum() + 1 / (~leading).sum()),
    )
    return Ranking(values, replicates, list(means.index[leading]), *np.exp([gap, gap - margin, gap + margin]).tolist())
