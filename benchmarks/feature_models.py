"""Models for timing hmstudy's features. Study files name them by this file."""

import numpy as np
import pandas as pd

from hmstudy.problem import Array


def _curve(runs: pd.DataFrame, count: int, stiffness: float = 1.0) -> Array:
    """A damped, driven response at `count` times. Inputs past the fourth matter ever less."""
    x, times = runs.filter(regex=r"^x\d+$").to_numpy(), np.linspace(0.3, 6, count)
    size, decay, pitch, phase = (x[:, [axis]] for axis in range(4))
    drift = (x[:, 4:] / np.arange(3, x.shape[1] - 1)).sum(axis=1, keepdims=True)
    return (1 + size) * np.exp(-stiffness * (0.1 + decay / 2) * times) * np.cos((1 + pitch / 2) * times + phase) + drift


def numbers(runs: pd.DataFrame, count: int = 3) -> pd.DataFrame:
    return pd.DataFrame(_curve(runs, count), runs.index).add_prefix("y")


def coarse(runs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(_curve(runs, 3, stiffness=1.2), runs.index).add_prefix("y")


def series(runs: pd.DataFrame, count: int) -> dict[str, Array]:
    return {"flow": _curve(runs, count)}
