"""Which runs train an emulator and which check it, by strategy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hmstudy.emulators.fitting import FEWEST_POINTS
from hmstudy.matching.history import History
from hmstudy.problem import Array

FIRST_HELD_SHARE, LATER_HELD_SHARE = 0.2, 0.1


@dataclass(frozen=True, eq=False)
class Evidence:
    training: pd.DataFrame
    validation: pd.DataFrame
    held_back: Array
    """Which of the wave's own runs are kept from training."""


def adaptive_evidence(history: History, runs: pd.DataFrame) -> Evidence:
    """All runs so far. The new ones first check the last emulators, which have not seen them."""
    training = pd.concat([*(wave.runs for wave in history.waves), runs], ignore_index=True)
    return Evidence(training, runs if history.waves else runs.head(0), np.zeros(len(runs), bool))


def paper_evidence(history: History, runs: pd.DataFrame) -> Evidence:
    """This wave's runs. The last wave's survivors check them, topped up with new runs held back."""
    space = history.problem.space
    # Replicates of a point go together, or a held-back run would have a twin in training.
    _, point = np.unique(space.to_cube(runs), axis=0, return_inverse=True)
    points = point.max() + 1
    if history.waves:
        earlier = history.waves[-1].runs
        survivors = earlier[history.nroy.contains(earlier) & (earlier["status"] != "failed")]
        wanted = round(LATER_HELD_SHARE * points) - len(survivors) // history.settings.repeats
    else:
        survivors, wanted = runs.head(0), round(FIRST_HELD_SHARE * points)
    order = history.seed.child("hold back", history.next_wave).rng().permutation(points)
    held_back = order[point] < min(wanted, points - FEWEST_POINTS)
    return Evidence(runs[~held_back], pd.concat([survivors, runs[held_back]], ignore_index=True), held_back)
