"""Values so far from all others that they are a blown-up run or a fill value, and would ruin an emulator."""

import numpy as np

from hmstudy.problem import Array, Target

GAP = 10.0
MOST_SHARE = 0.05
FEWEST_RUNS = 8


def _beyond_a_gap(values: Array, gap: float) -> Array:
    """The few values more than `gap` times as far from the median as any of the rest."""
    distances = np.abs(values - np.median(values))
    ordered = np.sort(distances)[::-1][: max(int(MOST_SHARE * len(values)), 1) + 1]
    breaks = np.flatnonzero((ordered[:-1] > gap * ordered[1:]) & (ordered[1:] > 0))
    return distances >= ordered[breaks[-1]] if len(breaks) else np.zeros(len(values), bool)


def absurd(outputs: Array, target: Target | None) -> Array:
    if len(outputs) < FEWEST_RUNS:
        return np.zeros(len(outputs), bool)
    suspect = _beyond_a_gap(outputs, GAP)
    if suspect.any() and (np.all(outputs > 0) or np.all(outputs < 0)):
        # The top of an output that spans orders of magnitude is unremarkable on a log scale.
        suspect &= _beyond_a_gap(np.log(np.abs(outputs)), 2.0)
    if suspect.any() and target is not None and not (target.distance(outputs[~suspect]) == 0).any():
        # A lone run on the way to a target that the rest fall short of is the best clue there is.
        rest, size = outputs[~suspect], np.abs(outputs - np.median(outputs))
        goal = target.nearest(np.median(rest)) - np.median(rest)
        beyond_rest = abs(goal) > np.abs(rest - np.median(rest)).max()
        suspect &= ~(beyond_rest & (np.sign(outputs - np.median(rest)) == np.sign(goal)) & (size < GAP * abs(goal)))
    return suspect
