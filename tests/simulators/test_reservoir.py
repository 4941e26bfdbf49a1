import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid

from hmstudy.errors import InputError
from hmstudy.simulators import reservoir
from hmstudy.simulators.reservoir_flow import Fluids, Grid, flood

STATISTICS = list(reservoir.STATISTICS)
VISCOSITY_RATIO = 5.0


def simulate(h, kg=131.6, kp=1.3):
    return reservoir.simulate(pd.DataFrame({"h": np.atleast_1d(h), "kg": kg, "kp": kp}))


def flood_core(cells, duration):
    """A core of unit length, volume and conductance, under unit drawdown."""
    index = np.arange(cells)
    injector, producer = 2.0 * cells * (index == 0), 2.0 * cells * (index == cells - 1)
    grid = Grid(np.full(cells, 1 / cells), injector, producer, index[:-1], index[1:], np.full(cells - 1, float(cells)))
    return flood(grid, Fluids(1.0, 1 / VISCOSITY_RATIO), drawdown=1.0, step=duration / 50, steps=50)


def buckley_leverett(x, injected):
    """Behind the shock, saturation s stands at injected * f'(s). Welge's tangent gives the shock in closed form."""
    a = 1 / VISCOSITY_RATIO
    s = np.linspace(1, np.sqrt(a / (1 + a)), 5000)
    slope = 2 * a * s * (1 - s) / (s**2 + a * (1 - s) ** 2) ** 2
    return np.interp(x, injected * slope, s, right=0)


def test_saturation_converges_to_buckley_leverett():
    errors = []
    for cells in (100, 400, 1600):
        result = flood_core(cells, duration=1.5)
        exact = buckley_leverett((np.arange(cells) + 0.5) / cells, result.injected)
        assert 0.4 < (exact > 0).mean() < 0.9
        errors.append(np.abs(result.saturation - exact).mean())
    assert errors[0] < 0.01
    assert errors[1] < errors[0] / 2.5
    assert errors[2] < errors[1] / 2.5


def test_rates_after_breakthrough_follow_buckley_leverett_and_darcy():
    result = flood_core(400, duration=4.0)
    x = np.linspace(0, 1, 5000)
    s = buckley_leverett(x, result.injected)
    water, oil = s**2, (1 - s) ** 2 / VISCOSITY_RATIO
    total = 1 / trapezoid(1 / (water + oil), x)
    assert s[-1] > 0
    assert result.injection_rate[-1] == pytest.approx(total, rel=0.01)
    assert result.oil_rate[-1] == pytest.approx(total * oil[-1] / (water[-1] + oil[-1]), rel=0.01)


@pytest.mark.parametrize(
    "point", [(10.4, 131.6, 1.3), (0, 200, 50), (10.5, 100, 0), (25, 200, 1e-9), (33.3, 150, 25), (59.9, 200, 50)]
)
def test_each_fluid_is_conserved(point):
    result = reservoir.run(*point)
    displaced = reservoir.cross_section(*point).movable_volume @ result.saturation
    assert displaced > 0
    assert result.injected - result.water_produced == pytest.approx(displaced, rel=1e-8)
    assert result.oil_produced == pytest.approx(displaced, rel=1e-8)
    assert result.oil_rate + result.water_rate == pytest.approx(result.injection_rate, rel=1e-8)
    assert 0 <= result.saturation.min() <= result.saturation.max() <= 1


def test_outputs_are_continuous_where_rows_meet_or_part_at_the_fault():
    surfaces = np.cumsum([0, *reservoir.ROW_THICKNESS])
    throws = np.unique(np.abs(np.subtract.outer(surfaces, surfaces)))[1:-1]
    assert np.abs(simulate(throws + 1e-9) - simulate(throws - 1e-9)).max(axis=None) < 1e-3


@pytest.mark.parametrize(("name", "low", "high"), [("h", 9.0, 12.0), ("h", 0, 60), ("kg", 100, 200), ("kp", 0, 50)])
def test_the_steepest_change_vanishes_under_bisection(name, low, high):
    """A jump would keep its size however narrow the interval around it."""

    def outputs(value):
        return simulate(**reservoir.TRUTH_CASE | {name: value})[STATISTICS].to_numpy()

    below, above = outputs(low), outputs(high)
    assert np.abs(above - below).max() > 10
    for _ in range(30):
        middle = (low + high) / 2
        between = outputs(middle)
        if np.abs(between - below).max() > np.abs(above - between).max():
            high, above = middle, between
        else:
            low, below = middle, between
    assert np.abs(above - below).max() < 1e-3


def test_changing_counts_of_transport_steps_leave_no_jumps():
    """No rows meet or part in this range, so only a jump would stand out in the second differences."""
    outputs = simulate(np.linspace(15.4, 15.9, 51))[STATISTICS]
    assert outputs.diff().diff().abs().max(axis=None) < 0.02


def test_sealed_poor_sand_is_the_limit_of_tight_sand():
    sealed, *tight = simulate([10.4] * 3, kp=[0, 1e-300, 1e-9]).to_numpy()
    assert sealed[0] > 100
    assert np.abs(tight - sealed).max() < 1e-3


def test_a_throw_of_the_whole_thickness_stops_the_flow():
    assert np.abs(simulate(60)).max(axis=None) < 1e-6


def test_the_truth_case_matches_its_targets_and_lies_near_the_published_observations():
    problem, observed = reservoir.problem(), reservoir.observed_series().set_index("month")
    values = [target.value for target in problem.targets.values()]
    assert values == pytest.approx([563.6, 387.5, 917.2], rel=0.01)
    assert values == [observed.loc[month, series] for series, month in reservoir.STATISTICS.values()]
    assert observed["water_cut"].to_numpy() == pytest.approx(1 - observed["oil"] / observed["injection"], abs=1e-8)


def test_statistics_agree_with_opm_flow():
    """Flow 2022.10's figures for the truth case, from benchmarks/opm_flow.py."""
    assert simulate(10.4)[STATISTICS].iloc[0].tolist() == pytest.approx([573.7, 387.3, 928.5], rel=0.02)


@pytest.mark.parametrize("kp", [-1, 51, np.nan])
def test_an_input_outside_its_range_is_named(kp):
    with pytest.raises(InputError, match=r"'kp', row 2: .* from 0 to 50"):
        simulate([10, 10], kp=[1, kp])
