"""The strategies of Salter and Williamson (2016): regression at first, and Gaussian processes from some wave on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hmstudy.emulators.fitting import FEWEST_POINTS, Fit, require_few_points
from hmstudy.emulators.paper.fit import fit_gp, fit_regression
from hmstudy.emulators.paper.stepwise import check_pool_size
from hmstudy.nroy.cut import Cut
from hmstudy.strategies.built_in import BuiltInStrategy
from hmstudy.strategies.protocol import Evidence, Judgement, MatchSoFar, Settings

FIRST_HELD_SHARE, LATER_HELD_SHARE = 0.2, 0.1


@dataclass(frozen=True)
class Paper(BuiltInStrategy):
    """Each wave's emulators learn from that wave's runs alone, and what a wave rules out stays out."""

    name: str
    first_gp: float = math.inf
    cumulative = False
    advice = "Try the adaptive strategy."

    def kind(self, wave: int) -> str:
        return "gp" if wave >= self.first_gp else "regression"

    def evidence(self, match: MatchSoFar, runs: pd.DataFrame) -> Evidence:
        """Train on this wave's runs. Check on the last wave's survivors, topped up with new runs held back."""
        # Replicates of a point go together, or a held-back run would have a twin in training.
        _, point = np.unique(match.problem.space.to_cube(runs), axis=0, return_inverse=True)
        points = point.max() + 1
        if match.waves:
            earlier = match.waves[-1].runs
            survivors = earlier[match.nroy.contains(earlier) & (earlier["status"] != "failed")]
            wanted = round(LATER_HELD_SHARE * points) - len(survivors) // match.settings.repeats
        else:
            survivors, wanted = runs.head(0), round(FIRST_HELD_SHARE * points)
        order = match.seed.child("hold back", match.next_wave).rng().permutation(points)
        held_back = order[point] < min(wanted, points - FEWEST_POINTS)
        return Evidence(runs[~held_back], pd.concat([survivors, runs[held_back]], ignore_index=True), held_back)

    def fit(self, wave: int) -> Fit:
        return fit_gp if wave >= self.first_gp else fit_regression

    def region(self, waves: Sequence[Judgement]) -> list[Cut]:
        return [Cut.plain(wave.problem.targets_at(wave.number), wave.emulators, wave.rule) for wave in waves]

    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        for wave, size in enumerate(sizes, match.next_wave):
            check_pool_size(match.settings.degree, match.problem.space.dimension, size)
            if wave >= self.first_gp:
                require_few_points(size)

    def design_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return () if wave == 1 else ("paper",)

    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return (self.kind(wave), settings.degree, *[settings.lengths] * (wave >= self.first_gp))
