"""Small models for the tests of campaigns."""

import numpy as np
import pandas as pd

import hmstudy as hm

UNIT = hm.Input(0, 1)


def box(names):
    return dict.fromkeys(names, UNIT)


def hills(runs):
    a, b, c = (np.asarray(runs[name]) for name in "abc")
    d = np.asarray(runs.get("d", 0.25))
    return {"y": np.sin(3 * a) + b**2 + 0.5 * c * a + d, "z": a - b + 0.3 * c, "later": 3 * c + a * b}


def uniform(problem, count, seed=0):
    return problem.space.from_cube(problem.space.uniform(count, np.random.default_rng(seed)))


def scored(match, problem, simulate=hills, count=100_000):
    """Return the size of NROY space, the truth that it keeps, and the perfect size, all on the same points."""
    points = uniform(problem, count)
    outputs, kept = pd.DataFrame(simulate(points)), match.nroy.contains(points)
    scores = np.array([target.implausibility(outputs[name].to_numpy(), 0) for name, target in problem.targets.items()])
    return kept.mean(), np.average(kept, weights=np.exp(-(scores**2).sum(axis=0) / 2)), (scores.max(axis=0) < 3).mean()
