"""The `ic_fault_like` simulator: a cross-section of a layered oil reservoir, cut by a fault and flooded with water.

It stands in for the IC fault model of Salter and Williamson (2016), section 4; docs/reservoir.md gives the source of
each constant. Units are feet, days, barrels, psi, millidarcies and centipoise.
"""

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem import Array, Input, Problem, Target, numeric_columns
from hmstudy.simulators.reservoir_flow import Flood, Fluids, Grid, flood

INPUTS = {"h": Input(0, 60), "kg": Input(100, 200), "kp": Input(0, 50)}
TRUTH_CASE = {"h": 10.4, "kg": 131.6, "kp": 1.3}
STATISTICS = {"oil_24": ("oil", 24), "oil_36": ("oil", 36), "injection_36": ("injection", 36)}
SERIES = {"oil": "Oil rate (bbl/day)", "injection": "Water injection rate (bbl/day)", "water_cut": "Water cut"}
MONTHS = range(1, 37)
OUTPUTS = [f"{series}_{month}" for series in SERIES for month in MONTHS]
DAYS_PER_MONTH = 365.25 / 12
STEPS_PER_MONTH = 2  # With one, the oil rate can be 14% out in a month when water breaks through.

# Six layers from the top down, poor sand first, each two rows of cells.
ROW_THICKNESS = np.repeat([12.5, 11.5, 10.5, 9.5, 8.5, 7.5], 2) / 2
ROW_IS_GOOD = np.repeat([False, True] * 3, 2)
ROW_POROSITY = np.where(ROW_IS_GOOD, 0.30, 0.15)
COLUMNS, COARSE_COLUMNS = 100, 10
LENGTH = 1000.0

# Chosen to bring the truth case near the published observations. Changing one changes every study's answers.
WIDTH = 1450.0
DRAWDOWN = 935.0
VERTICAL_TO_HORIZONTAL = 0.1
WATER_VISCOSITY = 0.5
OIL_VISCOSITY = 15.0
CONNATE_WATER = 0.2
RESIDUAL_OIL = 0.2

CUBIC_FEET_PER_BARREL = 5.614583
DARCY = 1.127116e-3  # barrels a day through 1 square foot of 1 mD, at 1 psi a foot and 1 cP


def problem() -> Problem:
    """Return the problem of matching the paper's three statistics, with the paper's observation error.

    They are observed at our own truth case, so that a true input exists.
    """
    truth = simulate(pd.DataFrame([TRUTH_CASE])).iloc[0]
    return Problem(INPUTS, {name: Target(float(truth[name]), sd=1) for name in STATISTICS}, simulate)


def observed_series() -> pd.DataFrame:
    """Return the three series at the truth case, with a row for each month."""
    h, kg, kp = TRUTH_CASE.values()
    return pd.DataFrame({"month": MONTHS, **dict(zip(SERIES, _series(run(h, kg, kp)), strict=True))})


def simulate(points: pd.DataFrame, columns: int = COLUMNS) -> pd.DataFrame:
    """Run the reservoir at each point, and return its three series at the end of each month.

    The columns are oil_1 to oil_36, injection_1 to injection_36 and water_cut_1 to water_cut_36.
    `columns` is the number of cells along the reservoir, which must be even.
    """
    inputs = numeric_columns(points, list(INPUTS))
    for (name, limits), values in zip(INPUTS.items(), inputs, strict=True):
        outside = ~((limits.low <= values) & (values <= limits.high))
        if outside.any():
            row = int(outside.argmax())
            raise InputError(f"input {name!r}, row {row + 1}: {values[row]} must be from {limits.low} to {limits.high}")
    rows = [np.concatenate(_series(run(h, kg, kp, columns))) for h, kg, kp in zip(*inputs, strict=True)]
    return pd.DataFrame(np.reshape(rows, (-1, len(OUTPUTS))), index=points.index, columns=OUTPUTS)


def simulate_coarsely(points: pd.DataFrame) -> pd.DataFrame:
    """Run the reservoir on a grid with a tenth of the cells, as an approximation."""
    return simulate(points, COARSE_COLUMNS)


def run(h: float, kg: float, kp: float, columns: int = COLUMNS) -> Flood:
    """Flood the reservoir for 36 months, given the fault's throw and the good and poor sands' permeabilities."""
    fluids = Fluids(water_mobility=1 / WATER_VISCOSITY, oil_mobility=1 / OIL_VISCOSITY)
    step, steps = DAYS_PER_MONTH / STEPS_PER_MONTH, len(MONTHS) * STEPS_PER_MONTH
    return flood(cross_section(h, kg, kp, columns), fluids, drawdown=DRAWDOWN, step=step, steps=steps)


def _series(result: Flood) -> tuple[Array, Array, Array]:
    month_ends = slice(STEPS_PER_MONTH - 1, None, STEPS_PER_MONTH)
    oil, water = result.oil_rate[month_ends], result.water_rate[month_ends]
    water_cut = np.divide(water, oil + water, out=np.zeros_like(water), where=water > 0)
    return oil, result.injection_rate[month_ends], water_cut


def cross_section(h: float, kg: float, kp: float, columns: int = COLUMNS) -> Grid:
    """Return the reservoir's grid. Cells are numbered down each column, to keep the pressure matrix's band 12 wide."""
    permeability = DARCY * np.where(ROW_IS_GOOD, kg, kp)
    cells, cell_length = np.arange(columns * len(ROW_THICKNESS)).reshape(columns, -1), LENGTH / columns
    left, right = np.split(cells, 2)
    # Resistances of half a cell, for unit area. Sand of no permeability has an infinite one, and so closed faces.
    with np.errstate(divide="ignore", over="ignore"):
        along = cell_length / 2 / permeability
        down = ROW_THICKNESS / 2 / (VERTICAL_TO_HORIZONTAL * permeability)
    edge = WIDTH * ROW_THICKNESS / along

    overlap = _fault_overlap(h)
    near, far = np.nonzero(overlap > 0)
    faces = [
        np.broadcast_arrays(cells[:, :-1], cells[:, 1:], WIDTH * cell_length / (down[:-1] + down[1:])),
        np.broadcast_arrays(left[:-1], left[1:], edge / 2),
        np.broadcast_arrays(right[:-1], right[1:], edge / 2),
        (left[-1, near], right[0, far], WIDTH * overlap[near, far] / (along[near] + along[far])),
    ]
    first, second, conductance = (np.concatenate(part, axis=None) for part in zip(*faces, strict=True))

    injector, producer = np.zeros((2, cells.size))
    injector[cells[0]] = producer[cells[-1]] = edge
    pores = cell_length * WIDTH * ROW_THICKNESS * ROW_POROSITY / CUBIC_FEET_PER_BARREL
    movable = np.tile(pores * (1 - CONNATE_WATER - RESIDUAL_OIL), columns)
    return Grid(movable, injector, producer, first, second, conductance)


def _fault_overlap(h: float) -> Array:
    """Return the height that each row left of the fault shares with each row right of it, or a negative for none.

    The rows on the right lie `h` lower.
    """
    bottom = np.cumsum(ROW_THICKNESS)
    top = bottom - ROW_THICKNESS
    return np.minimum.outer(bottom, bottom + h) - np.maximum.outer(top, top + h)
