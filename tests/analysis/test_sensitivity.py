import math

import numpy as np
import pandas as pd
import pytest
from exact import Exact, unit
from scipy.stats import qmc

import hmstudy as hm

INPUTS = {name: hm.Input(-math.pi, math.pi) for name in "abc"}
# Ishigami's partial variances, with his constants 7 and 0.1.
V_A, V_B, V_AC = (1 + 0.1 * math.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * math.pi**8 * (1 / 18 - 1 / 50)
WHOLE = V_A + V_B + V_AC
FIRST, TOTAL = np.array([V_A, V_B, 0]) / WHOLE, np.array([V_A + V_AC, V_B, V_AC]) / WHOLE


def ishigami(points):
    return np.sin(points.a) + 7 * np.sin(points.b) ** 2 + 0.1 * points.c**4 * np.sin(points.a)


def ishigami_emulator(count):
    runs = pd.DataFrame(math.pi * (2 * qmc.LatinHypercube(3, rng=4).random(count) - 1), columns=list("abc"))
    return hm.fit_emulator(INPUTS, runs.assign(y=ishigami(runs)), "y")


@pytest.fixture(scope="module")
def emulator():
    return ishigami_emulator(300)


def test_indices_from_an_emulator_of_ishigami_are_the_analytic_ones(emulator):
    indices, pairs = hm.sobol(emulator), hm.sobol_pairs(emulator)
    assert list(indices.index) == list("abc")
    np.testing.assert_allclose(indices["first"], FIRST, atol=0.02)
    np.testing.assert_allclose(indices["total"], TOTAL, atol=0.02)
    assert pairs.index[0] == ("a", "c")
    np.testing.assert_allclose(pairs["second"], [V_AC / WHOLE, 0, 0], atol=0.02)


def test_intervals_hold_the_emulators_uncertainty():
    poor = ishigami_emulator(40)
    with_draws = hm.sobol(poor)
    mean_alone = hm.sobol(Exact(lambda points: pd.Series(poor.predict(points)[0])), inputs=INPUTS)
    widths = [(table["total_high"] - table["total_low"]).sum() for table in (with_draws, mean_alone)]
    assert widths[0] > 3 * widths[1]


def test_intervals_cover_the_error_of_integration():
    tables = [hm.sobol(Exact(ishigami), inputs=INPUTS, points=512, seed=seed) for seed in range(20)]
    covered = [(table["total_low"] <= TOTAL) & (table["total_high"] >= TOTAL) for table in tables]
    assert np.mean(covered) >= 0.87
    assert np.mean([table["total_high"] - table["total_low"] for table in tables]) < 0.2


def test_log_integer_and_fixed_inputs_have_their_own_distributions():
    inputs = {"k": hm.Input(1e-3, 1e3, "log"), "n": hm.Input(1, 4, integer=True), "held": hm.Input(2, 2)}
    model = Exact(lambda points: np.log10(points.k) + points.n + points.held)
    variances = np.array([6**2 / 12, (4**2 - 1) / 12, 0])
    np.testing.assert_allclose(hm.sobol(model, inputs=inputs)["first"], variances / variances.sum(), atol=0.005)
    effect = hm.main_effects(model, inputs=inputs, names=["n"])
    assert list(effect["value"]) == [1, 2, 3, 4]
    np.testing.assert_allclose(effect["mean"], effect["value"] + 2, atol=0.01)


def test_main_effect_of_ishigami_is_the_analytic_curve(emulator):
    curve = hm.main_effects(emulator, names=["b"])
    np.testing.assert_allclose(curve["mean"], 7 * np.sin(curve["value"]) ** 2, atol=0.25)
    assert (curve["low"] < curve["high"]).all()


@pytest.mark.parametrize(("function", "share"), [(lambda p: p.a**2, 1), (lambda p: 0 * p.a + 0.1, 0)])
def test_a_lone_input_explains_all_there_is(function, share):
    indices = hm.sobol(Exact(function), inputs=unit("a"))
    np.testing.assert_allclose(indices[["first", "total"]], share, atol=0.002)
    assert hm.sobol_pairs(Exact(function), inputs=unit("a")).empty


def test_the_papers_strategies_are_read_through_their_first_emulator():
    problem = hm.Problem(unit("ab"), {"y": hm.Target(0.1, 0.01)}, lambda p: {"y": np.exp(3 * p.a) * p.b})
    match = hm.history_match(problem, waves=2, runs_per_wave=40, seed=1, strategy="regression")
    first = match.history.waves[0].emulators["y"]
    pd.testing.assert_frame_equal(hm.sobol(match, points=512), hm.sobol(first, points=512))


def test_mistakes_are_named(emulator):
    with pytest.raises(hm.InputError, match="no output 'z'; there are 'y'"):
        hm.sobol(emulator, "z")
    with pytest.raises(hm.InputError, match="needs inputs="):
        hm.sobol(Exact(ishigami))
    with pytest.raises(hm.InputError, match="mean that is not NaN"):
        hm.sobol(Exact(lambda points: points.a * np.nan), inputs=INPUTS)
