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
            return match.nroy.candidates(count, seed, workers, match.runs)
        candidates = match.nroy.candidates(candidates_for(count), seed, workers, match.runs).drop_duplicates()
        return candidates if len(candidates) <= count else next(workers.map(choose, [candidates]))

    def own_choice(self, match: MatchSoFar, count: int) -> Choose | None:
        """Return how the next `count` points of a `match` are picked from candidates, or None for as they come."""
        return None
