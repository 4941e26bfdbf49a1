"""The sharing of a wave's budget between the simulator and its approximations."""

from typing import Any

import numpy as np

from hmstudy.emulators.fitting import FEWEST_POINTS
from hmstudy.matching.history import History
from hmstudy.problem import APPROXIMATION, Array

PROBES = 200
FIRST_SHARE, MOST_SHARE = 0.25, 0.7
# Past so many points, an approximation's emulator costs more time than they save.
MOST_IN_A_WAVE_PER_INPUT, MOST_IN_A_WAVE, MOST_IN_ALL = 50, 600, 3000


def probes_of(history: History) -> Array:
    """Return some uniform points of what is left, or of the whole space if nothing is."""
    space = history.problem.space
    if history.waves and len(sample := history.waves[-1].sample):
        return space.to_cube(sample.head(PROBES))
    return space.uniform(PROBES, history.seed.child("probes").rng())


def share_out(history: History, budget: int) -> tuple[int, dict[str, int]]:
    """Return the number of points for the simulator and for each approximation, which together cost at most `budget`.

    Each model gets the share of the budget that it has of the emulators' variance, for then a further unit would buy as
    much from any of them. Every approximation is also run at the simulator's own points, which is what links them.
    """
    problem = history.problem
    costs = {
        name: each.cost
        for name, each in problem.approximations.items()
        if history.settings.strategy.uses_approximations and (each.simulator is not None or problem.simulator is None)
    }
    linked = 1 + sum(costs.values())
    if not costs or budget < linked * FEWEST_POINTS:
        return budget, {}
    shares = _shares(history, list(costs))
    most = min(MOST_IN_A_WAVE_PER_INPUT * problem.space.dimension, MOST_IN_A_WAVE)
    most = min(most, max(MOST_IN_ALL - len(history.cheap_runs) // history.settings.repeats, 0))
    spare = min(budget * sum(shares.values()), budget - linked * FEWEST_POINTS) / max(sum(shares.values()), 1e-300)
    further = {name: min(int(spare * shares[name] / cost), most) for name, cost in costs.items()}
    dear = int((budget - sum(further[name] * cost for name, cost in costs.items())) / linked + 1e-9)
    return dear, {name: dear + count for name, count in further.items()}


def _shares(history: History, names: list[str]) -> dict[str, float]:
    tried = set(history.cheap_runs.get(APPROXIMATION, ())) if history.waves else set()
    shares = {name: FIRST_SHARE / len(names) for name in names if name not in tried}
    if tried:
        last, probes = history.waves[-1], probes_of(history)
        judged: list[Any] = [each for output, each in last.emulators.items() if output in history.problem.targets]
        owed = [each.owed_to_approximations(probes) for each in (*judged, *last.field_models[:1])] or [{}]
        shares |= {name: float(np.mean([each.get(name, 0) for each in owed])) for name in names if name in tried}
    return {name: share * min(MOST_SHARE / max(sum(shares.values()), 1e-300), 1) for name, share in shares.items()}
