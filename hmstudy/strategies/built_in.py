"""The part of a design that the built-in strategies share, which follows the setting `design`."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from hmstudy.designs.spread import candidates_for, far_apart, first_design
from hmstudy.seeds import Seed
from hmstudy.strategies.protocol import BaseStrategy, MatchSoFar
from hmstudy.workers import Workers

Choose = Callable[[pd.DataFrame], pd.DataFrame]


class BuiltInStrategy(BaseStrategy):
    def design(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        kind = match.settings.design
        if not match.waves:
            return first_design(match.domain, kind, count, seed, workers)
        if kind == "maximin_nroy":
            choose: Choose | None = partial(far_apart, match.problem.space, count)
        else:
            choose = self.own_choice(match, count) if kind == "default" else None
        if choose is None:
            return self.candidates(match, count, seed, workers)
        candidates = self.candidates(match, candidates_for(count), seed, workers).drop_duplicates()
        return candidates if len(candidates) <= count else next(workers.map(choose, [candidates]))

    def candidates(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        """Draw uniform points of NROY space that can be run, apart from those that measured its size."""
        if not match.nroy.volume().value:
            return match.nroy.sample(0)
        return match.domain.candidates(match.nroy.screen, count, seed, workers, match.runs)

    def own_choice(self, match: MatchSoFar, count: int) -> Choose | None:
        """Return how the strategy picks `count` points from uniform candidates, or None to take them as they come."""
        return None
