"""Simulators of series and maps, for `benchmarks.fields`. Each takes points of the unit cube, a row each."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import erfc

from hmstudy.simulators import reservoir

Array = np.ndarray


@dataclass(frozen=True)
class Case:
    inputs: int
    simulate: Callable[[Array], dict[str, Array]]
    fields: dict[str, dict] = field(repr=False)
    """The arguments of each `hm.Field`, apart from its observations."""


def spread(unit: Array, *ranges: tuple[float, float]) -> list[Array]:
    return [low + (high - low) * column[:, None] for column, (low, high) in zip(unit.T, ranges, strict=True)]


def stepped(rates: Callable[[Array, float], Array], state: Array, step: float, steps: int, every: int) -> Array:
    """Integrate by the midpoint rule. The result is indexed by variable, run and time."""
    kept = []
    for number in range(steps):
        state = state + step * rates(state + step / 2 * rates(state, number * step), (number + 0.5) * step)
        if (number + 1) % every == 0:
            kept.append(state)
    return np.concatenate(kept, axis=-1)


DAYS, HOURS, LINE = np.arange(1.0, 121), np.linspace(0.25, 24, 96), np.linspace(0, 1, 150)
EAST, NORTH = np.linspace(0, 1, 30), np.linspace(0, 1, 25)
X, Y = np.meshgrid(EAST, NORTH, indexing="ij")
MAP = {"east": EAST, "north": NORTH}


def seir(unit: Array) -> dict[str, Array]:
    """Daily cases of an epidemic, whose peak moves by weeks."""
    contact, onset, recovery, seeds, reported = spread(unit, (0.4, 0.8), (0.15, 0.4), (0.1, 0.25), (-4, -3), (0.3, 0.8))

    def rates(state: Array, _: float) -> Array:
        s, e, i = state
        return np.array([-contact * s * i, contact * s * i - onset * e, onset * e - recovery * i])

    exposed = stepped(rates, np.array([1 - 10**seeds, 10**seeds, 0 * seeds]), 0.5, 240, 2)[1]
    return {"cases": 1e4 * reported * onset * exposed}


def plume(unit: Array) -> dict[str, Array]:
    """A map of a tracer that spreads from a source, over a sloping background."""
    x, y, width, stretch, height, slope = (
        part[..., None] for part in spread(unit, (0.3, 0.7), (0.3, 0.7), (0.1, 0.25), (0.7, 1.5), (5, 10), (-1, 1))
    )
    return {"tracer": height * np.exp(-((X - x) ** 2 / stretch + (Y - y) ** 2 * stretch) / 2 / width**2) + slope * X}


def pulse(unit: Array) -> dict[str, Array]:
    """A narrow peak that moves by many times its width, on a curved baseline."""
    speed, delay, width, height, bend = spread(unit, (0.5, 1), (0, 0.25), (0.015, 0.035), (4, 8), (0, 1))
    return {"signal": height * np.exp(-(((LINE - 0.6 * speed - delay) / width) ** 2) / 2) + bend * speed * LINE**2}


def oscillator(unit: Array) -> dict[str, Array]:
    """The position and speed of a driven, damped spring that stiffens."""
    stiff, damping, cubic, force, start, kick = spread(
        unit, (0.6, 1.4), (0.1, 0.4), (0, 0.3), (0, 0.5), (0.5, 1.5), (-1, 1)
    )

    def rates(state: Array, time: float) -> Array:
        x, v = state
        return np.array([v, force * np.cos(0.5 * time) - damping * v - stiff * x - cubic * x**3])

    return dict(zip(("position", "speed"), stepped(rates, np.array([start, kick]), 0.125, 192, 2), strict=True))


def drug(unit: Array) -> dict[str, Array]:
    """The level in the blood of a drug that is swallowed, with a second compartment and saturable clearance."""
    uptake, most, half, there, back, volume = spread(
        unit, (0.5, 2), (1, 4), (2, 8), (0.1, 0.6), (0.05, 0.4), (0.7, 1.4)
    )

    def rates(state: Array, _: float) -> Array:
        gut, blood, tissue = state
        swap = there * blood - back * tissue
        return np.array([-uptake * gut, uptake * gut - most * blood / (half + blood) - swap, swap])

    return {"level": stepped(rates, np.array([20 + 0 * most, 0 * most, 0 * most]), 0.125, 192, 2)[1] / volume}


def breakthrough(unit: Array) -> dict[str, Array]:
    """A solute that reaches a well along a fast path and a slow one, as two fronts."""
    speed, ratio, mixing, share, decay = spread(unit, (0.02, 0.06), (0.3, 0.6), (0.003, 0.02), (0.3, 0.7), (0, 0.01))
    fronts = [erfc((1 - each * DAYS) / np.sqrt(4 * mixing * each * DAYS)) / 2 for each in (speed, speed * ratio)]
    return {"solute": (share * fronts[0] + (1 - share) * fronts[1]) * np.exp(-decay * DAYS)}


def climate(unit: Array) -> dict[str, Array]:
    """A map of temperature with an ice edge, a warm current and a wave, of which one input changes little."""
    warmth, contrast, ice, current, where, wave, phase = (
        part[..., None] for part in spread(unit, (8, 16), (15, 30), (2, 8), (0, 4), (0.3, 0.7), (0.5, 2), (0, 0.1))
    )
    base = warmth + contrast * (1 / 3 - Y**2) + wave * np.sin(2 * np.pi * (X + phase)) * Y
    base = base + current * np.exp(-((X - where) ** 2) / 0.05) * Y
    return {"temperature": base - ice / (1 + np.exp(base / 2))}


def flood(unit: Array) -> dict[str, Array]:
    """The three monthly series of the reservoir."""
    ranges = [(each.low, each.high) for each in reservoir.INPUTS.values()]
    series = reservoir.simulate(pd.DataFrame(np.hstack(spread(unit, *ranges)), columns=list(reservoir.INPUTS)))
    return dict(zip(reservoir.SERIES, np.hsplit(series.to_numpy(), 3), strict=True))


TUNING = {
    "seir": Case(5, seir, {"cases": {"at": DAYS, "sd": 4, "length": 5}}),
    "plume": Case(6, plume, {"tracer": {"at": MAP, "sd": 0.4, "length": 0.1}}),
    "pulse": Case(5, pulse, {"signal": {"at": LINE, "sd": 0.25}}),
    "oscillator": Case(6, oscillator, {name: {"at": HOURS, "sd": 0.08, "length": 1} for name in ("position", "speed")}),
}
HELD_OUT = {
    "drug": Case(6, drug, {"level": {"at": HOURS, "sd": 0.15, "length": 2}}),
    "breakthrough": Case(5, breakthrough, {"solute": {"at": DAYS, "sd": 0.02, "length": 3}}),
    "climate": Case(7, climate, {"temperature": {"at": MAP, "sd": 0.5, "length": 0.15}}),
    "reservoir": Case(
        3,
        flood,
        {"oil": {"sd": 20, "length": 3}, "injection": {"sd": 30, "length": 3}, "water_cut": {"sd": 0.02, "length": 3}},
    ),
}
