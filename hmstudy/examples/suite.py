"""Test problems that behave like real simulators. Those in `HELD_OUT` were not used to tune the default strategy."""

import numpy as np
from numpy import cos, exp, pi, sin, sqrt, tanh

from hmstudy.examples.formulas import Formula, cube_inputs
from hmstudy.problem import Array, Input, Target

TIMES = np.linspace(0.25, 5, 20)[:, None]


def kink(a: Array, b: Array, c: Array, d: Array, e: Array, f: Array) -> Array:
    return 3 * abs(a + 0.5 * b - 0.2) + 2 * np.maximum(c - 0.1, 0) + sin(2 * d) + 0.5 * e * f


def regime(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    """Return an output with a sharp but continuous change. The target is on one side of it."""
    return 4 * tanh(25 * (a + 0.6 * b - 0.25)) + 1.5 * c + sin(2 * d) * (1 + 0.3 * e) + 0.5 * b**2


def jump(a: Array, b: Array, c: Array, d: Array, e: Array, f: Array) -> Array:
    """Return an output that follows a different law on each side of a plane. Both laws reach the target."""
    return np.where(a - 0.7 * c > 0.1, 2 + 2 * b + d * e + a, 3 * sin(1.5 * d) - b + f**2)


def magnitudes(*x: Array) -> Array:
    return exp(3 * x[0] + 2 * sin(2 * x[1]) + 1.5 * x[2] * x[3] + x[4] ** 2) + 0.5 * exp(2 * x[5] - x[6] * x[7])


def few_active(*x: Array) -> Array:
    return 3 * sin(2.5 * x[3]) * exp(0.6 * x[11]) + 2 / (1 + 4 * (x[17] - 0.3) ** 2) + x[22] * x[3]


def peak(*x: Array) -> Array:
    """Return the height of a narrow hill beside a broad low one. The target is near the top."""
    narrow = sum(weight * (value - 0.35) ** 2 for weight, value in zip((2, 1.2, 0.8, 1.6, 0.5), x, strict=True))
    return 3 * exp(-narrow) + exp(-0.5 * sum((value + 0.4) ** 2 for value in x))


def noisy(*x: Array) -> Array:
    """Return Friedman's function, in which half of the inputs do nothing."""
    a, b, c, d, e = ((value + 1) / 2 for value in x[:5])
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def ishigami(a: Array, b: Array, c: Array) -> Array:
    return sin(pi * a) * (1 + 0.1 * (pi * c) ** 4) + 7 * sin(pi * b) ** 2


def outbreak(contact: Array, recovery: Array, immune: Array, reported: Array) -> Array:
    """Return the reported cases at the peak of an SIR epidemic in a million people: almost none below the threshold."""
    excess = np.maximum(contact / recovery * (1 - immune), 1)
    return reported * (20 + 1e6 * (1 - immune) * (1 - (1 + np.log(excess)) / excess))


def two_parts(a: Array, b: Array, c: Array) -> Array:
    """Return a surface with two hollows of different shapes, around a = -0.5 and a = 0.5."""
    left = 4 * (a + 0.5) ** 2 + (b - 0.3) ** 2 + 0.8 * c**2
    right = 3 * (a - 0.5) ** 2 + 2 * (b + 0.3 + 0.3 * sin(4 * c)) ** 2 + (c - 0.2) ** 2
    return np.minimum(left, right)


def many_targets(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Return a damped oscillation on a trend, with a row for each of 20 times and a column for each point."""
    return (2 + a) * exp(-(0.5 + 0.3 * b) * TIMES) * cos((2 + 0.6 * c) * TIMES) + 0.2 * d * TIMES


def limiting(a: Array, b: Array, c: Array, d: Array, e: Array, f: Array) -> Array:
    """Return a rate of growth that is set by the scarcest of three resources."""
    supplies = [(1.2 + a) / (1.7 + a), 0.55 + 0.3 * b + 0.1 * c, 0.9 * exp(-0.6 * (d - 0.2) ** 2)]
    return np.min(supplies, axis=0) * (10 + 2 * e) + 0.5 * f


def bubble(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Return an output that changes regime across a curved surface."""
    return 2 * c + d * a + b + 5 / (1 + exp(30 * (sqrt((a - 0.5) ** 2 + (b + 0.4) ** 2) - 0.7)))


def piston(mass: Array, area: Array, volume: Array, spring: Array, pressure: Array, air: Array, gas: Array) -> Array:
    """Return the cycle time of a piston."""
    force = pressure * area + 19.62 * mass - spring * volume / area
    charge = pressure * volume * air / gas
    swept = area / (2 * spring) * (sqrt(force**2 + 4 * spring * charge) - force)
    return 2 * pi * sqrt(mass / (spring + area**2 * charge / swept**2))


def noisy_growth(*x: Array) -> Array:
    """Return a skewed output, whose small values the simulator's noise takes below zero."""
    return exp(1.5 * x[0] + x[1] - 0.8 * x[2] ** 2) * (2 + x[3] * x[4]) + 0.5 * x[5]


def _single(value: float, sd: float) -> dict[str, Target]:
    return {"y": Target(value, sd=sd)}


_OUTBREAK_INPUTS = {
    "contact": Input(0.05, 2, "log"),
    "recovery": Input(0.05, 0.5, "log"),
    "immune": Input(0, 0.5),
    "reported": Input(0.05, 0.5),
}
_PISTON_INPUTS = {
    "mass": Input(30, 60),
    "area": Input(0.005, 0.02),
    "volume": Input(0.002, 0.01),
    "spring": Input(1000, 5000),
    "pressure": Input(90000, 110000),
    "air": Input(290, 296),
    "gas": Input(340, 360),
}
_SERIES = many_targets(*np.array([[0.3], [-0.2], [0.4], [0.1]]))[:, 0]

TUNED = {
    "kink": Formula(kink, cube_inputs(6), _single(2, 0.02), 60),
    "regime": Formula(regime, cube_inputs(5), _single(5, 0.03), 60),
    "jump": Formula(jump, cube_inputs(6), _single(2.2, 0.03), 90),
    "magnitudes": Formula(magnitudes, cube_inputs(8), _single(20, 0.5), 80),
    "few_active": Formula(few_active, cube_inputs(25), _single(3.5, 0.02), 150),
    "peak": Formula(peak, cube_inputs(5), _single(2.5, 0.03), 50),
    "noisy": Formula(noisy, cube_inputs(10), _single(24, 0.1), 60, 1.0),
    "ishigami": Formula(ishigami, cube_inputs(3), _single(9, 0.05), 45),
    "outbreak": Formula(outbreak, _OUTBREAK_INPUTS, _single(5000, 150), 60),
    "two_parts": Formula(two_parts, cube_inputs(3), {"y": Target.between(0, 0.12, sd=0.005)}, 40),
    "many_targets": Formula(
        many_targets, cube_inputs(4), {f"y{i}": Target(float(y), sd=0.1) for i, y in enumerate(_SERIES, 1)}, 40, 0.05
    ),
}
HELD_OUT = {
    "limiting": Formula(limiting, cube_inputs(6), _single(5.5, 0.05), 72),
    "bubble": Formula(bubble, cube_inputs(4), _single(-1, 0.04), 60),
    "piston": Formula(piston, _PISTON_INPUTS, _single(0.6, 0.002), 42),
    "noisy_growth": Formula(noisy_growth, cube_inputs(12), _single(9, 0.1), 96, 0.2),
}
