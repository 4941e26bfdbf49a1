"""A finite-volume solver for water that displaces oil between wells held at fixed pressures.

The fluids are incompressible and equally dense, with no capillary pressure. Pressure is implicit and saturation
explicit (IMPES). Saturation is the share of a cell's movable oil that water has replaced, from 0 to 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from scipy.linalg import solveh_banded

from hmstudy.compiling import cached
from hmstudy.problem import Array


class Grid(NamedTuple):
    """Cells and the faces between them. A conductance is a flow for unit pressure difference and unit mobility."""

    movable_volume: Array
    injector: Array  # conductance to the injector, by cell
    producer: Array
    first: Array  # the lower-numbered cell, by face
    second: Array
    conductance: Array


@dataclass(frozen=True)
class Fluids:
    """Water and oil with quadratic relative permeabilities. Each mobility is the fluid's where it alone moves."""

    water_mobility: float
    oil_mobility: float

    def mobilities(self, saturation: Array) -> tuple[Array, Array]:
        return self.water_mobility * saturation**2, self.oil_mobility * (1 - saturation) ** 2

    def fastest_wave(self) -> float:
        """Return the steepest slope of water's share of the flow against saturation."""
        saturation = np.linspace(0, 1, 1001)
        water, oil = self.mobilities(saturation)
        return np.gradient(water / (water + oil), saturation).max()


class Flood(NamedTuple):
    """The result of a flood: the rates at the end of each step, the final saturation, and the wells' total volumes."""

    injection_rate: Array
    water_rate: Array
    oil_rate: Array
    saturation: Array
    injected: float
    water_produced: float
    oil_produced: float


def flood(grid: Grid, fluids: Fluids, *, drawdown: float, step: float, steps: int) -> Flood:
    """Simulate the flooding of a grid that starts full of oil, solving for the pressure at each step.

    The injector's pressure is held `drawdown` above the producer's.
    """
    saturation = np.zeros(len(grid.movable_volume))
    ratio, wave = fluids.oil_mobility / fluids.water_mobility, fluids.fastest_wave()
    rates, volumes = np.empty((steps, 3)), np.zeros(3)
    earlier = flows = _solve_flows(grid, np.add(*fluids.mobilities(saturation)), drawdown)
    for index in range(steps):
        # Flows extrapolated to the middle of the step still balance in every cell, and are second order in time.
        midway = _Flows(*(1.5 * now - 0.5 * before for now, before in zip(flows, earlier, strict=True)))
        volumes += _transport(saturation, grid.movable_volume, grid.first, grid.second, *midway, ratio, wave, step)
        water, oil = fluids.mobilities(saturation)
        mobility = water + oil
        earlier, flows = flows, _solve_flows(grid, mobility, drawdown)
        rates[index] = flows.injection.sum(), flows.production @ (water / mobility), flows.production @ (oil / mobility)
    injection_rate, water_rate, oil_rate = rates.T
    return Flood(injection_rate, water_rate, oil_rate, saturation, *volumes)


class _Flows(NamedTuple):
    """The flows of water and oil together, across the faces and through the wells."""

    across: Array  # from first to second, by face
    injection: Array  # by cell
    production: Array


def _solve_flows(grid: Grid, mobility: Array, drawdown: float) -> _Flows:
    # A face takes its cells' mean mobility: the upstream cell's would jump whenever a flow changed direction.
    faces = grid.conductance * (mobility[grid.first] + mobility[grid.second]) / 2
    injector, producer = grid.injector * mobility, grid.producer * mobility
    band = _pressure_matrix(grid.first, grid.second, faces, injector + producer)
    pressure = solveh_banded(band, injector * drawdown, lower=True, overwrite_ab=True, check_finite=False)
    across = faces * (pressure[grid.first] - pressure[grid.second])
    return _Flows(across, injector * (drawdown - pressure), producer * pressure)


@cached
@numba.njit
def _pressure_matrix(first: Array, second: Array, faces: Array, wells: Array) -> Array:
    """Return the lower band of the matrix of the pressure equations, in LAPACK's layout."""
    bandwidth = 0
    for face in range(len(faces)):
        bandwidth = max(bandwidth, second[face] - first[face])
    band = np.zeros((len(wells), bandwidth + 1))
    for face in range(len(faces)):
        i, j = first[face], second[face]
        band[i, 0] += faces[face]
        band[j, 0] += faces[face]
        band[i, j - i] -= faces[face]
    for i in range(len(wells)):
        band[i, 0] += wells[i]
        if band[i, 0] == 0:  # A sealed cell may have any pressure.
            band[i, 0] = 1
    return band.T


@cached
@numba.njit(error_model="numpy")
def _transport(
    saturation: Array,
    volume: Array,
    first: Array,
    second: Array,
    across: Array,
    injection: Array,
    production: Array,
    oil_to_water_mobility: float,
    wave: float,
    duration: float,
) -> tuple[float, float, float]:
    """Advance `saturation` in place by upwind steps, and return the water injected and the water and oil produced."""
    cells, faces = len(saturation), len(across)
    # Unsigned indices spare the inner loop Numba's test for negative ones.
    upstream, downstream = np.empty(faces, np.uint32), np.empty(faces, np.uint32)
    flow, outflow = np.empty(faces), production.copy()
    for face in range(faces):
        i, j = (first[face], second[face]) if across[face] > 0 else (second[face], first[face])
        upstream[face], downstream[face], flow[face] = i, j, abs(across[face])
        outflow[i] += flow[face]
    longest = duration
    for i in range(cells):
        if wave * outflow[i] * longest > volume[i]:
            longest = volume[i] / (wave * outflow[i])

    share, gain, share_over_time = np.empty(cells), np.empty(cells), np.zeros(cells)
    remaining = duration
    while remaining > 0:
        # Whole steps, then what is left: an extra step enters with zero length, so results never jump.
        step = min(remaining, longest)
        remaining -= step
        for i in range(cells):
            water = saturation[i] * saturation[i]
            share[i] = water / (water + oil_to_water_mobility * (1 - saturation[i]) * (1 - saturation[i]))
        for i in range(cells):
            gain[i] = injection[i] - outflow[i] * share[i]
            share_over_time[i] += step * share[i]
        for face in range(faces):
            gain[downstream[face]] += flow[face] * share[upstream[face]]
        for i in range(cells):
            saturation[i] += step * gain[i] / volume[i]

    injected = water_produced = oil_produced = 0.0
    for i in range(cells):
        injected += injection[i] * duration
        water_produced += production[i] * share_over_time[i]
        oil_produced += production[i] * (duration - share_over_time[i])
    return injected, water_produced, oil_produced
