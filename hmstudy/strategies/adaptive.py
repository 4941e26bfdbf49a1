"""The default strategy: one emulator of all runs so far for each output, and runs that cover what is left evenly.

Runs at the largest variance teach less. They go to the corners and the roughest places, which are little of the volume,
and they make a poor check of the last emulator.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from hmstudy.designs.space_filling import cluster_centres, farthest_first
from hmstudy.emulators.adaptive.fit import fit_adaptive
from hmstudy.emulators.fitting import MAX_POINTS, Fit, FitRequest, require_few_points
from hmstudy.emulators.linked.fit import fit_hierarchy
from hmstudy.emulators.protocol import Emulator
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.judge import Judge, RetrialJudge
from hmstudy.nroy.screen import Screen
from hmstudy.problem import Array, Target
from hmstudy.seeds import Seed
from hmstudy.strategies.built_in import BuiltInStrategy, Choose
from hmstudy.strategies.protocol import Evidence, Judgement, MatchSoFar, Settings
from hmstudy.workers import Workers, one_thread

REPEATS = 2
SEARCH_CANDIDATES = 5000
FEWEST_FAILURES = 3
LEAST_RELEVANCE = 0.3


class Adaptive(BuiltInStrategy):
    """The newest emulators have seen all runs, so they judge every point anew."""

    name = "adaptive"
    cumulative = uses_approximations = shares_forms = True
    advice = "Try more runs a wave."

    def kind(self, wave: int) -> str:
        return "adaptive"

    def design(self, match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
        last = match.waves[-1] if match.waves else None
        if last and (last.status == "searching" or last.wants_search):
            return _search(match, count, seed, workers)
        # A table of runs has only the repeats that it has.
        repeats = min(REPEATS, count // 5) if last and last.wants_repeats and math.isinf(match.domain.size) else 0
        points = super().design(match, count - repeats, seed, workers)
        return pd.concat([points, points.head(repeats)]) if repeats else points

    def own_choice(self, match: MatchSoFar, count: int) -> Choose:
        space, runs, last = match.problem.space, match.runs, match.waves[-1]
        relevances = [emulator.relevance() for emulator in match.emulators.values()]
        relevances += [model.relevance() for model in last.field_models]
        emulated = [*match.emulators, *(name for model in last.field_models for name in model.patterns)]
        failed = runs[emulated].isna().all(axis=1).to_numpy(float) * bool(emulated)
        failures = FitRequest(space=space, output="failed", cube=space.to_cube(runs), outputs=failed, seed=match.seed)
        return partial(_cover_evenly, relevances, failures, count, match.seed.child("clusters", match.next_wave))

    def evidence(self, match: MatchSoFar, runs: pd.DataFrame) -> Evidence:
        """Train on all runs of the `match`. The new `runs` first check the last emulators, which are blind to them."""
        training = pd.concat([match.runs, runs], ignore_index=True) if match.waves else runs
        return Evidence(training, runs if match.waves else runs.head(0), np.zeros(len(runs), bool))

    def fit(self, wave: int) -> Fit:
        return fit_hierarchy

    def region(self, waves: Sequence[Judgement]) -> list[Cut]:
        *earlier, last = waves
        before = {output: emulator for wave in earlier for output, emulator in wave.emulators.items()}
        newest, targets = before | last.emulators, last.problem.targets_at(last.number)
        judges = {name: self.judge(targets[name], newest[name], before.get(name)) for name in targets if name in newest}
        return [Cut(judges, last.rule)]

    def judge(self, target: Target, emulator: Emulator, before: Emulator | None) -> Judge:
        """Return the judge of a `target` by its newest `emulator`, which may also consult the one `before` it."""
        if before is None or before is emulator or len(before.modes) + len(emulator.modes) > 2:
            return Judge(target, emulator)
        return RetrialJudge(target, emulator, before)

    def check_limits(self, match: MatchSoFar, sizes: Sequence[int]) -> None:
        require_few_points(int(min(_good_points(match, match.runs) + sum(sizes), match.domain.size)))

    def check_memory(self, match: MatchSoFar, evidence: Evidence, outputs: int) -> None:
        require_few_points(min(_good_points(match, evidence.training), MAX_POINTS), outputs)

    def design_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return () if wave == 1 else ("adaptive",)

    def fit_key(self, settings: Settings, wave: int) -> tuple[object, ...]:
        return ("adaptive",)


def _good_points(match: MatchSoFar, runs: pd.DataFrame) -> int:
    """Return the number of distinct points at which some of the runs did not fail."""
    return len(runs[runs["status"] != "failed"].drop_duplicates(match.problem.space.names))


def _search(match: MatchSoFar, count: int, seed: Seed, workers: Workers) -> pd.DataFrame:
    """Go far from every run. If NROY space is empty, half of the runs go where it comes nearest to fitting."""
    screen, space, runs = match.nroy.screen, match.problem.space, match.runs
    nearest = []
    if not match.waves[-1].volume.value:
        nearest = [match.domain.least_implausible(screen, -(-count // 2), seed, runs)]
        screen, runs = Screen(space, []), pd.concat([runs, *nearest])
    candidates = match.domain.candidates(screen, max(SEARCH_CANDIDATES, count), seed, workers, runs).drop_duplicates()
    far = farthest_first(space.to_cube(candidates), count - sum(map(len, nearest)), space.to_cube(runs))
    return pd.concat([*nearest, candidates.iloc[far]])


@one_thread
def _cover_evenly(
    relevances: list[Array], failures: FitRequest, count: int, seed: Seed, candidates: pd.DataFrame
) -> pd.DataFrame:
    """Cluster the candidates along the inputs that matter, and choose the one nearest each cluster's centre."""
    cube = failures.space.to_cube(candidates)
    weights = _chance_of_success(failures, cube) ** 2
    if relevances:
        cube = cube * (LEAST_RELEVANCE + np.max(relevances, axis=0))
    return candidates.iloc[cluster_centres(cube, weights, count, seed.rng())]


def _chance_of_success(failures: FitRequest, cube: Array) -> Array:
    """Estimate the chance that a run works. Failure rules nothing out, but more failures would teach nothing."""
    if failures.outputs.sum() < FEWEST_FAILURES:
        return np.ones(len(cube))
    return np.clip(1 - fit_adaptive(failures).mean(cube), 0.01, 1)
