"""A class for test problems with known outputs, and the four problems of Salter and Williamson (2016), appendix A."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy import cos, exp, log, pi, sin

from hmstudy.problem import Array, Input, Target, numeric_columns


@dataclass(frozen=True)
class Formula:
    """A test problem whose noise-free outputs are known.

    `function` takes an array for each input, and returns one array, or one for each target.
    """

    function: Callable[..., Array]
    inputs: Mapping[str, Input]
    targets: Mapping[str, Target]
    runs_per_wave: int
    noise_sd: float = 0.0
    published: Mapping[str, float] | None = field(default=None, kw_only=True)

    def __call__(self, points: pd.DataFrame) -> dict[str, Array]:
        outputs = self.function(*numeric_columns(points, list(self.inputs)))
        return dict(zip(self.targets, np.atleast_2d(outputs), strict=True))


def cube_inputs(count: int) -> dict[str, Input]:
    return {f"x{number}": Input(-1, 1) for number in range(1, count + 1)}


def f1(*x: Array) -> Array:
    x1, x2, x3, x4, x5, x6, x7, x8, x9, x10 = x
    return (
        7 * (x1 - 1)
        + 10 * (x1 + 1) * x2 * (x3 + 0.5) ** 2
        + 5 * x4**2
        + 5 * exp(x5 * (x6 + 0.5))
        + x7**2 * x8**2 * x8
        + 0.5 * x9 * x10
        + 0.5 * x7 * x10**2
        + 2 * x5 * x8**2
    )


def f2(*x: Array) -> Array:
    x1, x2, x3, x4, x5, x6, x7, x8, x9, x10 = x
    return (
        sin(x1 * x2)
        + cos(x3) * sin(x4) * cos(x5 + x6)
        + sin(x1 * x7) * cos(x7 * x8) * exp(x9 + x3)
        + sin(cos(x10 + x5 + x8)) * cos(x9**2 * x3)
        + sin(x7)
        + cos(sin(x5 + x9))
        + exp(sin(x2 * sin(x10)))
        + x7**2 * cos(x1) * cos(x3)
        + exp(x2**2)
        + cos(x1 - x6)
    )


def f3(*x: Array) -> Array:
    x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, x18, x19, x20 = x
    return (
        5 * x1 * (x2 * (x3 + 0.5) ** 2 * x4 + 5 * exp(x3 * (x6 + 0.5)) + x7**2 * x8**2 * x8 + 1.5 * x9 * x10)
        + x5**2
        + 6 * (x11 + x12**2 * x12)
        + 0.5 * (x12 - x13 * x14)
        + x5 * exp(x15)
        - 10 * exp(x16) * (x17 + x18 + x19**2 + x20**2 * x20)
    )


def borehole(tu: Array, hu: Array, hl: Array, r: Array, rw: Array, length: Array, kw: Array, tl: Array) -> Array:
    log_radii = log(r / rw)
    return 2 * pi * tu * (hu - hl) / (log_radii * (1 + 2 * length * tu / (log_radii * rw**2 * kw) + tu / tl))


BOREHOLE_INPUTS = {
    "Tu": Input(63070, 115600),
    "Hu": Input(990, 1110),
    "Hl": Input(700, 820),
    "r": Input(100, 50000),
    "rw": Input(0.05, 0.15),
    "L": Input(1120, 1680),
    "Kw": Input(9855, 12045),
    "Tl": Input(63.1, 116),
}


def _published(*per_cent: float) -> dict[str, float]:
    """Return the sizes in the paper's tables 1 and 2 and section 3.1 as fractions, by name. Only reports read these."""
    names = ("perfect", "wave1_regression", "wave1_gp", "wave4_regression", "wave4_gp")
    return {name: value / 100 for name, value in zip(names, per_cent, strict=True)}


def _observed(value: float, variance: float) -> dict[str, Target]:
    return {"y": Target(value, sd=variance**0.5)}


PAPER = {
    "f1": Formula(
        f1, cube_inputs(10), _observed(15, 1e-5), 200, 0.05, published=_published(0.17, 21.38, 11.05, 7.410, 2.525)
    ),
    "f2": Formula(
        f2, cube_inputs(10), _observed(9, 1e-3), 200, 0.15, published=_published(0.24, 5.60, 1.64, 1.326, 0.387)
    ),
    "f3": Formula(
        f3, cube_inputs(20), _observed(50, 1e-2), 400, 0.5, published=_published(0.28, 9.42, 2.87, 3.913, 1.596)
    ),
    "borehole": Formula(
        borehole, BOREHOLE_INPUTS, _observed(100, 1e-3), 200, published=_published(0.11, 5.74, 0.93, 1.308, 0.258)
    ),
}
