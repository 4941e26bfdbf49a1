"""The default strategy: one emulator of all runs so far for each output, and runs that cover what is left evenly.

Runs at the largest variance teach less. They go to the corners and the roughest places, which are little of the volume,
and they make a poor check of the last emulator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from hmstudy.designs.space_filling import cluster_centres
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.fitting import Fit, FitRequest, require_few_points
from hmstudy.emulators.gp.cells import Cells
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.judge import Judge, RetrialJudge
from hmstudy.nroy.parts import cells_of
from hmstudy.nroy.screen import Screen
from hmstudy.problem import Array, Target
from hmstudy.seeds import Seed
from hmstudy.strategies.built_in import BuiltInStrategy, Choose
from hmstudy.strategies.protocol import Evidence, Judgement, MatchSoFar, Settings
from hmstudy.workers import Workers, one_thread

SECOND_LOOKS = (3.0, 1.5)
FEWEST_FAILURES = 3
LEAST_RELEVANCE = 0.3


@dataclass(frozen=True)
class Adaptive(BuiltInStrategy):
    """The newest emulators have seen all runs, so they judge every point anew."""

    name = "adaptive"
    cumulative = True
    advice = "Try more runs a wave."

    def kind(self, wave: int) -> str:
        return "adaptive"

    def candidates(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        """A verdict can be overturned, so a space that is only just empty gets runs where it came nearest."""
        points, last = super().candidates(match, count, seed, workers), match.waves[-1]
        for slack in () if last.volume.value else SECOND_LOOKS:
            looser = replace(last, rule=replace(last.rule, cutoff=slack * last.rule.cutoff))
            screen = Screen(match.problem.space, self.region([*match.waves[:-1], looser]))
            if (nearer := match.domain.candidates(screen, count, seed, workers, match.runs)).empty:
                break
            points = nearer
        return points

    def own_choice(self, match: MatchSoFar, count: int) -> Choose:
        return partial(_cover_evenly, match.for_sending(emulators=True), count)

    def evidence(self, match: MatchSoFar, runs: pd.DataFrame) -> Evidence:
        """Train on all runs so far. The new ones first check the last emulators, which have not seen them."""
        training = pd.concat([*(wave.runs for wave in match.waves), runs], ignore_index=True)
        return Evidence(training, runs if match.waves else runs.head(0), np.zeros(len(runs), bool))

    def fit(self, wave: int) -> Fit:
        return fit_adaptive

    def parts(self, match: MatchSoFar) -> Cells | None:
        if not match.waves or match.waves[-1].parts < 2:
            return None
        return cells_of(match.nroy.screen, match.problem.space.to_cube(match.waves[-1].sample))

    def region(self, waves: Sequence[Judgement]) -> list[Cut]:
        *earlier, last = waves
        before = {output: emulator for wave in earlier for output, emulator in wave.emulators.items()}
        newest, targets = before | last.emulators, last.problem.targets_at(last.number)
        judges = {name: self.judge(targets[name], newest[name], before.get(name)) for name in targets if name in newest}
        return [Cut(judges, last.rule)]

    def judge(self, target: Target, emulator: Emulator, before: Emulator | None) -> Judge:
        if before is None or before is emulator:
            return Judge(target, emulator, own_scale=True)
        return RetrialJudge(target, emulator, before)

    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        good = match.runs[match.runs["status"] != "failed"]
        require_few_points(
            int(min(len(good.drop_duplicates(match.problem.space.names)) + sum(sizes), match.domain.size))
        )

    def design_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return () if wave == 1 else ("adaptive",)

    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return ("adaptive",)


@one_thread
def _cover_evenly(match: MatchSoFar, count: int, candidates: pd.DataFrame) -> pd.DataFrame:
    """Cluster the candidates along the inputs that matter, and choose the one nearest each cluster's centre."""
    cube, weights = match.problem.space.to_cube(candidates), np.ones(len(candidates))
    if match.emulators:
        relevance = np.max([emulator.relevance() for emulator in match.emulators.values()], axis=0)
        cube, weights = cube * (LEAST_RELEVANCE + relevance), _chance_of_success(match, cube) ** 2
    return candidates.iloc[cluster_centres(cube, weights, count, match.seed.child("clusters", match.next_wave).rng())]


def _chance_of_success(match: MatchSoFar, cube: Array) -> Array:
    """Estimate the chance that a run works. Failure rules nothing out, but more failures would teach nothing."""
    runs, space = match.runs, match.problem.space
    failed = runs[list(match.emulators)].isna().all(axis=1).to_numpy(float)
    if failed.sum() < FEWEST_FAILURES:
        return np.ones(len(cube))
    request = FitRequest(space=space, output="failed", cube=space.to_cube(runs), outputs=failed, seed=match.seed)
    return np.clip(1 - fit_adaptive(request).mean(cube), 0.01, 1)
