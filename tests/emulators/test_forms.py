"""Outputs that no radial kernel fits from so few runs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import hmstudy as hm
from hmstudy.emulators.states import emulator_from_state

INPUTS = {name: hm.Input(0, 1) for name in "abcde"}
FORMULAS = {
    "a sum of wiggles": "sin(14 * a) + abs(b - 0.3) + cos(11 * c) / 2 + sin(17 * d) / 3 + e",
    "a product that changes sign": "cos(5 * a) * sin(4 * b) * (1 - 3 * c) * cos(3 * d) * (1 + e)",
    "a resonance": "1 / (0.1 + (2 * a + 2 * b**2 - 2 * c + d**3 - 1) ** 2) + e",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", FORMULAS)
def test_the_default_is_far_better_than_a_stationary_process_and_honest(kind):
    table = pd.DataFrame(np.random.default_rng(0).random((1150, 5)), columns=list(INPUTS)).eval(f"y = {FORMULAS[kind]}")
    runs, fresh = table[:150], table[150:]
    emulator = hm.fit_emulator(INPUTS, runs, "y")
    mean, variance = emulator.predict(fresh)
    peer = GaussianProcessRegressor(Matern(np.ones(5), nu=2.5), normalize_y=True).fit(runs[list(INPUTS)], runs["y"])
    assert np.median(abs(mean - fresh["y"])) < np.median(abs(peer.predict(fresh[list(INPUTS)]) - fresh["y"])) / 2
    assert np.mean(abs(mean - fresh["y"]) < 3 * variance**0.5) > 0.97
    np.testing.assert_allclose(emulator_from_state(*emulator.state()).predict(fresh), [mean, variance], rtol=1e-6)
