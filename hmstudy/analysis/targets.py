"""Analyses of how much of the input space each target rules out, and of which targets pull against each other."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr

from hmstudy.analysis.descent import Descent
from hmstudy.analysis.subject import Subject
from hmstudy.problem import Array, require_count
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread

# Two targets are in tension when they clearly share less than this much of what independent targets would.
TENSION_BELOW = 0.25
# With fewer points than this, an overlap would be noise.
LEAST_COUNT = 10
MAX_SEARCHED_PAIRS, SEARCH_STARTS = 10, 30


@stage("judging target by target")
def ruled_out_by_target(
    source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0
) -> pd.DataFrame:
    """Find the share of the input space that each target rules out.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        points: The number of uniform points of the input space that are judged, 20,000 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame indexed by `target`. `ruled_out` is the share where the target's implausibility reaches the cut-off.
        `alone` is the share where no other target's does too, which is what dropping the target would give back.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> targets = {"sum": hm.Target(1, sd=0.02), "gap": hm.Target(0, sd=0.1)}
        >>> problem = hm.Problem(inputs, targets, lambda a, b: {"sum": a + b, "gap": a - b})
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.ruled_out_by_target(match)["ruled_out"].round(1).to_dict()
        {'sum': 0.9, 'gap': 0.5}
    """
    return TargetVerdicts.of(source, wave, points, seed).by_target()


@stage("judging target by target")
def target_conflicts(
    source: Any, wave: int | None = None, *, points: int = 20_000, seed: int | None = 0
) -> pd.DataFrame:
    """Find how well each pair of targets can be met together.

    Args:
        source: A match, or an `hm.NROY`.
        wave: The number of the wave after which the match is taken. The default is the last.
        points: The number of uniform points of the input space that are judged, 20,000 by default.
        seed: The seed of the random numbers, 0 by default. None draws a new one.

    Returns:
        A DataFrame indexed by `target` and `other`, with the worst pair first. `both` is the share of the input space
        that both keep. `overlap` is `both` over what independent targets would keep, or NaN if `points` are too few to
        tell. `verdict` is `"tension"` where the overlap is clearly below a quarter, `"conflict"` where each target can
        be met but a search found no input that meets the two, and otherwise empty.

    Example:
        >>> import hmstudy as hm
        >>> targets = {"x": hm.Target(0.2, sd=0.02), "y": hm.Target(0.8, sd=0.02)}
        >>> problem = hm.Problem({"a": hm.Input(0, 1)}, targets, lambda runs: {"x": runs["a"], "y": runs["a"]})
        >>> match = hm.history_match(problem, waves=1, runs_per_wave=12, seed=1)
        >>> hm.target_conflicts(match)["verdict"].to_dict()
        {('x', 'y'): 'conflict'}
    """
    return TargetVerdicts.of(source, wave, points, seed).by_pair()


@dataclass(frozen=True, eq=False)
class TargetVerdicts:
    """Each target's implausibility at a uniform sample of the input space."""

    subject: Subject
    cube: Array
    scores: pd.DataFrame

    @classmethod
    @one_thread
    def of(cls, source: Any, wave: int | None, points: int, seed: int | None) -> "TargetVerdicts":
        require_count("points", points, 100)
        subject = Subject.with_targets(source, wave)
        cube = subject.space.uniform(points, Seed.of(seed).rng())
        return cls(subject, cube, subject.region.implausibility_by_target(subject.space.from_cube(cube)))

    @property
    def kept(self) -> pd.DataFrame:
        return self.scores < self.subject.rule.cutoff

    def by_target(self) -> pd.DataFrame:
        out = ~self.kept
        alone = out[out.sum(axis=1) == 1].sum() / len(out)
        return pd.DataFrame({"ruled_out": out.mean(), "alone": alone}).rename_axis("target")

    @one_thread
    def by_pair(self) -> pd.DataFrame:
        kept, count = self.kept.to_numpy(float), len(self.cube)
        first, second = np.triu_indices(kept.shape[1], 1)
        both, expected = (kept.T @ kept)[first, second], kept.sum(axis=0)[first] * kept.mean(axis=0)[second]
        table = pd.DataFrame(
            {
                "both": both / count,
                "overlap": both / np.where(np.maximum(both, expected) >= LEAST_COUNT, expected, np.nan),
            },
            pd.MultiIndex.from_frame(pd.DataFrame(combinations(self.scores, 2), columns=["target", "other"])),
        )
        table["verdict"] = np.where(pdtr(both, TENSION_BELOW * expected) < 0.01, "tension", "")
        # Under the maximum rule, any point of NROY space meets every pair.
        if self.subject.rule.nth > 1 or self.subject.region.volume().value == 0:
            suspects = [row for row in np.argsort(-expected) if both[row] == 0 < expected[row]]
            for pair in table.index[suspects[:MAX_SEARCHED_PAIRS]]:
                if not self._can_meet(list(pair)):
                    table.loc[pair, "verdict"] = "conflict"
        return table.iloc[np.lexsort([table["overlap"], table["verdict"] != "conflict", table["verdict"] == ""])]

    def _can_meet(self, pair: list[str]) -> bool:
        starts = self.cube[np.argsort(self.scores[pair].max(axis=1).to_numpy())[:SEARCH_STARTS]]
        found = Descent(self.subject, starts, pair).run(starts, -np.ones_like(starts), np.ones_like(starts), 20)
        scores = self.subject.region.screen.score_by_target(
            np.vstack([starts, found[self.subject.space.allows(found)]])
        )
        return bool(np.maximum(*(scores[name] for name in pair)).min() < self.subject.rule.cutoff)
