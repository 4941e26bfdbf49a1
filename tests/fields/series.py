"""A small model of a series that is linear in its inputs, so that its posterior has a closed form."""

import numpy as np
import pandas as pd

import hmstudy as hm

DAYS = np.arange(2.0, 42, 2)
INPUTS = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
SHAPES = np.array([np.exp(-DAYS / 15), np.sin(DAYS / 6)]) * 4
TRUTH = pd.DataFrame({"a": [0.55], "b": [0.4]})


def flow(points):
    return 5 + points[["a", "b"]].to_numpy() @ SHAPES


def simulate(points):
    return {"flow": flow(points)}


def covariance(sd=0.3, length=5.0, at=DAYS):
    return sd**2 * np.exp(-np.abs(at[:, None] - at) / length)


def observed(seed=0, matrix=None):
    return np.random.default_rng(seed).multivariate_normal(flow(TRUTH)[0], covariance() if matrix is None else matrix)


def problem(simulator=simulate, field=None, **options):
    field = field or hm.Field(observed(), at={"day": DAYS}, sd=0.3, length=5)
    return hm.Problem(INPUTS, {"flow": field}, simulator, **options)


def design(count=12, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, 2)), columns=["a", "b"])


def exact_posterior(values, matrix, shapes=SHAPES):
    spread = np.linalg.inv(shapes @ np.linalg.solve(matrix, shapes.T))
    return spread @ shapes @ np.linalg.solve(matrix, values - 5), spread
