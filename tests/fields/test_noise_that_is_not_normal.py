import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hmstudy as hm
from benchmarks import outbreaks
from hmstudy.emulators.states import emulator_from_state

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
INPUTS = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}


def emulator_of(simulate, repeats=10):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.random((30, 2)).repeat(repeats, axis=0), columns=list(INPUTS))
    return hm.fit_emulator(INPUTS, runs.assign(y=simulate(runs, rng)), "y")


def test_a_major_outbreak_is_matched_closely_and_no_forecast_is_impossible():
    match = outbreaks.matched(1, {"size": 480, "peak": 170})
    runs = outbreaks.uniform_runs(60_000, 0)
    alike = runs[np.hypot(runs["size"] - 480, runs["peak"] - 170) < 5]
    assert match.nroy.volume().value < 0.22
    assert match.nroy.contains(alike).mean() >= 0.98
    sizes = hm.uncertainty(match, {})["size"]
    assert sizes.between(1, 500).all()
    assert (sizes % 1 == 0).all()
    assert np.mean(sizes > 50) == pytest.approx(np.mean(runs["size"] > 50), abs=0.06)


def test_two_modes_that_both_move_get_their_chances_and_are_stored():
    def simulate(x, rng):
        return 12 * x.a + 8 * (rng.random(len(x)) < expit(4 * x.b - 2)) + 0.2 * rng.standard_normal(len(x))

    emulator, point = emulator_of(simulate, 40), pd.DataFrame({"a": [0.5], "b": [0.75]})
    again = emulator_from_state(*emulator.state())
    draws = hm.uncertainty(again, point.loc[[0] * 4000])["y"]
    assert np.mean(np.abs(draws - 14) < 1) == pytest.approx(expit(1), abs=0.1)
    assert np.mean(np.abs(draws - 10) < 3) < 0.01
    kept = [hm.NROY(hm.Problem(INPUTS, {"y": hm.Target(z, 0.1)}), {"y": again}).contains(point)[0] for z in (6, 10, 14)]
    assert kept == [True, False, True]


def test_a_rare_mode_is_found_from_three_replicates():
    emulator = emulator_of(lambda x, rng: (rng.random(len(x)) > 0.1) * rng.poisson(50 + 100 * x.a), 3)
    assert hm.NROY(hm.Problem(INPUTS, {"y": hm.Target(0, 0.5)}), {"y": emulator}).volume().value > 0.99


def test_two_modes_claim_nothing_along_an_input_that_never_varied():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"a": rng.random(20).repeat(10), "b": 0.9})
    runs["y"] = (rng.random(200) > 0.3) * rng.normal(50 + 50 * runs.a, 2)
    match = hm.HistoryMatch(hm.Problem(INPUTS, {"y": hm.Target(60, 1)}), 1, survivors=100).add(runs)
    assert len(match.emulators["y"].modes) == 2
    assert match.nroy.contains(pd.DataFrame({"a": [0.9, 0.9], "b": [0.2, 0.9]})).tolist() == [True, False]


ONE_MODE = {
    "normal": (lambda x, rng: 3 * x.a + rng.standard_normal(len(x)), -np.inf, np.inf),
    "counts": (lambda x, rng: rng.poisson(0.3 + 8 * x.a * x.b), 0, np.inf),
    "skewed": (lambda x, rng: np.exp(2 * x.a + 0.7 * rng.standard_normal(len(x))), 0, np.inf),
    "a share": (lambda x, rng: rng.binomial(20, 0.02 + 0.96 * x.a) / 20, 0, 1),
}


@pytest.mark.parametrize("kind", ONE_MODE)
def test_one_mode_keeps_its_bounds_and_its_truths(kind):
    simulate, low, high = ONE_MODE[kind]
    emulator, rng = emulator_of(simulate), np.random.default_rng(9)
    assert len(emulator.modes) == 1
    assert emulator.limits.bounds == (low, high)
    assert hm.uncertainty(emulator)["y"].between(low, high).all()
    points = pd.DataFrame(rng.random((600, 2)), columns=list(INPUTS))
    kept = [
        hm.NROY(hm.Problem(INPUTS, {"y": hm.Target(float(value), 0.01)}), {"y": emulator}).contains(
            points[at : at + 1]
        )[0]
        for at, value in enumerate(simulate(points, rng))
    ]
    assert np.mean(kept) > 0.985
