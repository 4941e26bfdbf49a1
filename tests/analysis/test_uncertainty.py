import numpy as np
import pandas as pd
import pytest
from exact import Exact, exact_nroy, unit
from scipy import stats

import hmstudy as hm

WIDE = {name: hm.Input(-10, 10) for name in "ab"}
LINEAR = Exact(lambda points: 1 + 2 * points.a - 3 * points.b, variance=0.49)


def is_normal(values, mean, variance):
    return stats.kstest(values, stats.norm(mean, variance**0.5).cdf).pvalue > 0.01


def test_linear_gaussian_output_has_its_closed_form_with_the_emulators_error():
    over = {"a": stats.norm(1, 0.5), "b": stats.Normal(mu=-1, sigma=0.2)}
    draws = hm.uncertainty(LINEAR, over, inputs=WIDE)["output"]
    assert is_normal(draws, 6, 1 + 0.36 + 0.49)
    assert not is_normal(draws, 6, 1 + 0.36)


def test_a_fitted_emulator_adds_the_simulators_noise():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.uniform(-10, 10, (400, 2)), columns=list("ab"))
    emulator = hm.fit_emulator(WIDE, runs.assign(y=1 + 2 * runs.a - 3 * runs.b + rng.normal(0, 1, 400)), "y")
    draws = hm.uncertainty(emulator, {"a": stats.norm(1, 0.5), "b": 2})["y"]
    assert draws.mean() == pytest.approx(-3, abs=0.15)
    assert draws.var() == pytest.approx(1 + 1, rel=0.12)


def test_joint_distributions_keep_their_correlation():
    joint = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])
    assert is_normal(hm.uncertainty(LINEAR, {("a", "b"): joint}, inputs=WIDE)["output"], 1, 4 + 9 - 9.6 + 0.49)


def test_the_default_is_nroy_space_and_an_empty_one_gives_no_rows():
    draws = hm.uncertainty(exact_nroy(unit("ab"), y=(lambda p: p.a, hm.Target.between(0.2, 0.4))), n=2000)
    assert stats.kstest(draws["y"], stats.uniform(0.2, 0.2).cdf).pvalue > 0.01
    assert hm.uncertainty(exact_nroy(unit("a"), y=(lambda p: p.a, hm.Target(5, 0.01)))).shape == (0, 2)


def test_a_forecast_follows_from_the_match():
    def model(points):
        return {"seen": points.a, "future": 10 * points.a + points.b}

    problem = hm.Problem(unit("ab"), {"seen": hm.Target.between(0.5, 0.6)}, model, forecasts=["future"])
    match = hm.history_match(problem, waves=1, runs_per_wave=30, seed=1)
    future = hm.uncertainty(match, outputs="future", n=3000)["future"]
    assert (future.mean(), future.var()) == pytest.approx((6, 1 / 6), rel=0.06)


def test_draws_outside_the_ranges_are_reported():
    with pytest.warns(UserWarning, match="of the draws of 'a' lie outside its range"):
        hm.uncertainty(LINEAR, {"a": stats.norm(10, 1)}, inputs=WIDE)


@pytest.mark.parametrize(
    ("over", "message"),
    [({"z": 1}, "no varying input 'z'"), ({"a": "normal"}, "one of scipy.stats"), ({("a", "b"): 1}, "dimensions")],
)
def test_mistaken_distributions_are_named(over, message):
    with pytest.raises(hm.InputError, match=message):
        hm.uncertainty(LINEAR, over, inputs=WIDE)


def test_a_line_is_straight_on_each_inputs_own_scale():
    inputs = {"mean": hm.Input(1, 100, "log"), "b": hm.Input(0, 1)}
    emulators = {"sure": Exact(lambda p: p["mean"]), "unsure": Exact(lambda p: p["mean"], variance=16)}
    line = hm.along_line(emulators, {"mean": 1, "b": 0}, {"mean": 100, "b": 1}, target=hm.Target(4, 3), inputs=inputs)
    middle = line[line["position"] == 0.5].set_index("emulator")
    np.testing.assert_allclose(middle[["mean", "mean (input)", "b"]], [[10, 10, 0.5]] * 2)
    np.testing.assert_allclose(middle["implausibility"], [6 / 3, 6 / 5])
    np.testing.assert_allclose(middle.loc["unsure", "high"], stats.norm(10, 4).ppf(0.995))
