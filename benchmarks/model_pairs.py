"""Simulators, each with a cheaper model of it. All take points of the unit cube, with a row for each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from hmstudy.simulators import reservoir

Model = Callable[[np.ndarray], np.ndarray]


class Pair(NamedTuple):
    inputs: int
    dear: Model
    cheap: Model
    scoring_points: int = 100_000


def epidemic(x: np.ndarray, step: float) -> np.ndarray:
    """Return the share that is ill on day 60 of a seasonal outbreak, by Euler's method."""
    contacts, recovery, onset, season, seed = (
        0.3 + 0.5 * x[:, 0],
        0.1 + 0.15 * x[:, 1],
        0.15 + 0.3 * x[:, 2],
        x[:, 3],
        x[:, 4],
    )
    well, exposed, ill = np.ones(len(x)), np.zeros(len(x)), 10 ** (2 * seed - 4)
    for day in np.arange(0, 60, step):
        caught = contacts * (1 + 0.3 * season * np.cos(day / 10)) * well * ill
        well, exposed, ill = (
            well - step * caught,
            exposed + step * (caught - onset * exposed),
            ill + step * (onset * exposed - recovery * ill),
        )
    return ill


def pendulum(x: np.ndarray, step: float) -> np.ndarray:
    """Return the angle of a damped and driven pendulum after six seconds, by the semi-implicit Euler method."""
    angle, speed = 0.5 + 1.5 * x[:, 0], np.zeros(len(x))
    for time in np.arange(0, 6, step):
        speed = speed + step * (
            0.5 * x[:, 3] * np.cos(time) - (2 + 4 * x[:, 1]) * np.sin(angle) - (0.1 + 0.4 * x[:, 2]) * speed
        )
        angle = angle + step * speed
    return angle


def predators(x: np.ndarray, step: float) -> np.ndarray:
    """Return the prey after twelve years of the Lotka-Volterra equations, stepped in logarithms."""
    prey, hunters = np.log(0.6 + 0.6 * x[:, 0]), np.log(0.4 + 0.4 * x[:, 1])
    for _ in np.arange(0, 12, step):
        prey = prey + step * (0.7 + 0.6 * x[:, 2] - np.exp(hunters) - 0.1 * x[:, 4] * np.exp(prey))
        hunters = hunters + step * (np.exp(prey) - 0.7 - 0.6 * x[:, 3])
    return np.exp(prey)


def aquifer(x: np.ndarray, cells: int) -> np.ndarray:
    """Return the head at the middle of a recharged aquifer whose log conductivity is a sum of six waves."""
    place = (np.arange(cells) + 0.5) / cells
    resistance = np.exp(
        -(4 * x - 2) @ (np.sin(np.pi * np.outer(np.arange(1, 7), place)) / np.sqrt(np.arange(1, 7))[:, None])
    )
    divide = resistance @ place / resistance.sum(axis=1)
    return np.sum(((divide[:, None] - place) * resistance)[:, : cells // 2], axis=1) / cells


def tower(x: np.ndarray, modes: int) -> np.ndarray:
    """Return the log of the sway of a shaken tower, summed over its first few modes."""
    order = 2 * np.arange(modes)[:, None] + 1
    ratio = (2 + 5 * x[:, 0]) / (order * np.sqrt((1 + x[:, 1]) / (1 + 0.5 * x[:, 2])))
    shapes = np.sin(order * np.pi / 2 * (0.6 + 0.4 * x[:, 4])) / order**3
    return np.log(np.abs(np.sum(shapes / (1 - ratio**2 + 2j * (0.05 + 0.1 * x[:, 3]) * ratio), axis=0)))


def plume(x: np.ndarray, puffs: int) -> np.ndarray:
    """Return the dose at a monitor from a release in a turning wind, as a sum of puffs."""
    age = (np.arange(puffs)[:, None] + 0.5) * 4 / puffs
    heading, width = (x[:, 0] - 0.5) + (x[:, 1] - 0.5) * 0.4 * age, (0.25 + 0.3 * x[:, 2]) * np.sqrt(age)
    travelled = (0.7 + 0.8 * x[:, 3]) * age
    gap = (travelled * np.cos(heading) - 2) ** 2 + (travelled * np.sin(heading) - x[:, 4] + 0.5) ** 2
    return np.mean(np.exp(-gap / (2 * width**2) - 0.3 * x[:, 5] * age) / width**2, axis=0)


def oil(x: np.ndarray, model: Callable[[pd.DataFrame], pd.DataFrame]) -> np.ndarray:
    points = {
        name: limits.from_cube(2 * column - 1)
        for (name, limits), column in zip(reservoir.INPUTS.items(), x.T, strict=True)
    }
    return model(pd.DataFrame(points))["oil_36"].to_numpy()


TUNING = {
    "epidemic": Pair(5, partial(epidemic, step=0.1), partial(epidemic, step=2.0)),
    "pendulum": Pair(4, partial(pendulum, step=0.01), partial(pendulum, step=0.2)),
    "aquifer": Pair(6, partial(aquifer, cells=160), partial(aquifer, cells=8)),
}
HELD_OUT = {
    "predators": Pair(5, partial(predators, step=0.015), partial(predators, step=0.3)),
    "tower": Pair(5, partial(tower, modes=60), partial(tower, modes=3)),
    "plume": Pair(6, partial(plume, puffs=120), partial(plume, puffs=6)),
    "reservoir": Pair(3, partial(oil, model=reservoir.simulate), partial(oil, model=reservoir.simulate_coarsely), 4000),
}
