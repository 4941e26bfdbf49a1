import json
import pickle

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm
from hmstudy.emulators.diagnostics import out_of_sample
from hmstudy.emulators.gp import interning
from hmstudy.emulators.paper.search import first_guess, score
from hmstudy.emulators.states import emulator_from_state
from hmstudy.problem import Scale

INPUTS = {name: hm.Input(-1, 1) for name in "abcd"}


def ensemble(function, count, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    runs = pd.DataFrame(rng.uniform(-1, 1, (count, 4)), columns=list(INPUTS))
    return runs.assign(y=function(*runs.to_numpy().T) + noise * rng.standard_normal(count))


def smooth(a, b, c, d):
    return np.sin(2 * a + b) + c**2 * np.exp(d)


def accuracy(emulator, fresh):
    mean, variance = emulator.predict(fresh)
    return np.median(abs(mean - fresh["y"])), np.mean(abs(mean - fresh["y"]) < 1.96 * variance**0.5)


def test_stepwise_finds_the_true_terms_first_and_keeps_to_a_tenth_of_the_runs():
    runs = ensemble(lambda a, b, c, d: 3 * a + 2 * b * c - d**2, 40, noise=0.01)
    terms = hm.fit_emulator(INPUTS, runs, "y", kind="regression").terms
    assert set(terms[:3]) == {"a", "b * c", "d^2"}
    assert len(terms) <= 4


def test_the_noise_variable_stops_the_stepwise_search():
    runs = ensemble(lambda a, b, c, d: a, 400, noise=1.0)
    sizes = {len(hm.fit_emulator(INPUTS, runs, "y", kind="regression", seed=seed).terms) for seed in range(10)}
    assert len(sizes) > 1
    assert min(sizes) < 14  # the whole pool, which 400 runs would allow


def test_appendix_b_narrows_the_bars_in_whole_steps():
    emulator = hm.fit_emulator(INPUTS, ensemble(smooth, 80), "y", kind="gp")
    start = emulator.posterior.with_kernel(first_guess(emulator.basis, 4))
    assert score(emulator.posterior, None) < score(start, None)
    steps = np.append(emulator.kernel.lengths / 0.1, emulator.kernel.nugget / 0.0005)
    np.testing.assert_allclose(steps, steps.round(), atol=1e-5)  # a nugget of 0 is held as 1e-9


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c, d: abs(a - 0.6 * b - 0.1) + np.sin(c),
        lambda a, b, c, d: np.where(a + b**2 > 0.3, 3 + c, d),
        lambda a, b, c, d: np.exp(5 * a + 3 * b * c),
    ],
    ids=["kink", "curved step", "orders of magnitude"],
)
def test_adaptive_beats_a_stationary_gp_with_honest_bars(function):
    runs, fresh = ensemble(function, 200), ensemble(function, 2000, seed=1)
    error, coverage = accuracy(hm.fit_emulator(INPUTS, runs, "y"), fresh)
    assert error < 0.2 * accuracy(hm.fit_emulator(INPUTS, runs, "y", kind="gp", lengths="likelihood"), fresh)[0]
    assert coverage > 0.9


def test_noise_that_varies_is_measured_apart_and_counted_once():
    rng = np.random.default_rng(0)
    points = ensemble(smooth, 80)
    runs = points.loc[points.index.repeat(rng.integers(2, 30, 80))]
    runs = runs.assign(y=runs["y"] + rng.normal(0, 0.2 * np.exp(runs["a"])))
    emulator, fresh = hm.fit_emulator(INPUTS, runs, "y"), ensemble(smooth, 3000, seed=1)
    sd = 0.2 * np.exp(fresh["a"])
    assert np.median(abs(np.log(emulator.noise(fresh) ** 0.5 / sd))) < 0.1
    assert np.all(emulator.predict(fresh)[1] > emulator.noise(fresh))
    assert 0.93 < accuracy(emulator, fresh.assign(y=fresh["y"] + rng.normal(0, sd)))[1] < 0.985


@pytest.mark.parametrize("offset", [0, 10])
def test_a_blown_up_run_is_named_and_spoils_no_other_prediction(offset):
    runs = ensemble(lambda *x: smooth(*x) + offset, 60)
    spoiled = runs.assign(y=runs["y"].mask(runs.index == 7, 9.97e36))
    with pytest.warns(UserWarning, match=r"9\.97e\+36"):
        emulator = hm.fit_emulator(INPUTS, spoiled, "y")
    np.testing.assert_array_equal(
        emulator.predict(runs.drop(7)), hm.fit_emulator(INPUTS, runs.drop(7), "y").predict(runs.drop(7))
    )
    again = emulator_from_state(*emulator.state())
    np.testing.assert_allclose(again.predict(runs), emulator.predict(runs), rtol=1e-6)
    assert emulator.predict(runs)[1][7] > 100 * runs["y"].var()


def test_a_fill_value_in_many_runs_is_named_and_predicted():
    runs = ensemble(lambda a, b, *_: np.where(a > 0.5, -9999, a + b), 60)
    with pytest.warns(UserWarning, match="exactly -9999"):
        emulator = hm.fit_emulator(INPUTS, runs, "y")
    np.testing.assert_allclose(emulator.predict(runs)[0], runs["y"], rtol=0.01, atol=0.01)
    with pytest.raises(hm.InputError, match=r"past the limit.*`missing`"):
        hm.fit_emulator(INPUTS, runs.replace(-9999, 1e300), "y")


def test_a_step_keeps_the_strip_in_which_no_run_has_placed_it():
    runs = ensemble(lambda a, b, c, d: np.where(a > 0.1, 5 + b, c), 100)
    below, above = runs["a"][runs["a"] < 0.1].max(), runs["a"][runs["a"] > 0.1].min()
    strip = pd.DataFrame({"a": np.linspace(below, above, 300)[1:-1], "b": 0.0, "c": 0.0, "d": 0.0})
    emulator = hm.fit_emulator(INPUTS, runs, "y")
    for value in (0, 5):
        assert hm.NROY(hm.Problem(INPUTS, {"y": hm.Target(value, sd=0.01)}), {"y": emulator}).contains(strip).all()


def test_twins_in_a_factorial_design_do_not_hide_the_errors():
    half = ensemble(lambda a, b, c, d: np.sin(6 * a) * np.cos(5 * b) + c, 30)
    runs = pd.concat([half.assign(d=-1.0), half.assign(d=1.0)])
    with pytest.warns(hm.MatchWarning, match="d took only 2 values"):
        values, prediction = hm.fit_emulator(INPUTS, runs, "y").left_out()
    errors = values - prediction.mean
    assert len(errors) == 30
    assert errors.std() > 0.05


@pytest.mark.parametrize("kind", ["adaptive", "gp", "regression"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_change_nothing(kind, unit):
    runs, fresh = ensemble(smooth, 50, noise=0.05), ensemble(smooth, 100, seed=1)
    mean, variance = hm.fit_emulator(INPUTS, runs, "y", kind=kind).predict(fresh)
    scaled = hm.fit_emulator(INPUTS, runs.assign(y=runs["y"] * unit), "y", kind=kind).predict(fresh)
    np.testing.assert_allclose(scaled, [mean * unit, variance * unit**2], rtol=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_any_small_ensemble_gives_finite_predictions(seed):
    rng = np.random.default_rng(seed)
    shapes = [smooth, lambda a, *_: 0 * a, lambda a, *_: 1.0 * (a > 0.5), lambda a, b, *_: np.exp(30 * a * b)]
    runs = ensemble(shapes[seed % 4], int(rng.choice([4, 5, 7, 12, 30, 60])), seed)
    if seed % 3 == 0:
        runs = runs.assign(b=runs["b"].round(), c=0.5, d=runs["a"])
    for kind in ("adaptive", "gp", "regression"):
        mean, variance = hm.fit_emulator(INPUTS, runs, "y", kind=kind).predict(ensemble(smooth, 50, seed=99))
        assert np.isfinite([mean, variance]).all()
        assert (variance >= 0).all()


def test_state_gives_the_same_predictions():
    runs = ensemble(lambda a, b, c, d: np.exp(4 * abs(a - b) + c), 120)
    emulator = hm.fit_emulator(INPUTS, runs, "y")
    meta, arrays = emulator.state()
    again = emulator_from_state(json.loads(json.dumps(meta, allow_nan=False)), arrays)
    fresh = ensemble(smooth, 100, seed=1)
    np.testing.assert_allclose(again.predict(fresh), emulator.predict(fresh), rtol=1e-9)


def test_a_pickle_leaves_the_factorisation_out_and_predicts_the_same():
    emulator, fresh = hm.fit_emulator(INPUTS, ensemble(smooth, 300), "y", kind="gp"), ensemble(smooth, 50, seed=1)
    expected, pickled = emulator.predict(fresh), pickle.dumps(emulator)
    assert len(pickled) < 300**2
    assert pickle.loads(pickled) is emulator
    interning._kept.clear()  # as in another process
    np.testing.assert_array_equal(pickle.loads(pickled).predict(fresh), expected)


def test_moments_on_a_log_scale_agree_with_sampling():
    scale = Scale(1.0, 0.5)
    draws = scale.back(np.random.default_rng(0).normal(1.2, 0.5, 1_000_000))
    assert scale.moments(np.array(1.2), np.array(0.25)) == pytest.approx((draws.mean(), draws.var()), rel=0.01)


def test_mahalanobis_distance_tells_honest_bars_from_narrow_ones():
    emulator = hm.fit_emulator(INPUTS, ensemble(lambda a, *_: a, 300, noise=0.1), "y", kind="regression")
    honest, noisier = (ensemble(lambda a, *_: a, 100, seed=1, noise=noise) for noise in (0.1, 0.2))
    checks = [out_of_sample(emulator, emulator.space.to_cube(runs), runs["y"].to_numpy()) for runs in (honest, noisier)]
    assert checks[0].mahalanobis == pytest.approx(100, abs=35)
    assert checks[0].passes
    assert checks[1].mahalanobis_p < 1e-6
    assert not checks[1].passes
