import numpy as np
import pandas as pd
import pytest
from exact import exact_nroy, unit
from scipy import stats

import hmstudy as hm

DESIGN, OBSERVED = np.array([[1.0, 2.0], [1.0, -1.0], [0.5, 0.0]]), np.array([1.0, 0.4, 0.2])
SD, DISCREPANCY, EMULATOR_VARIANCE = np.array([0.1, 0.2, 0.1]), 0.1, 0.02
PRECISION = DESIGN.T / (SD**2 + DISCREPANCY**2 + EMULATOR_VARIANCE)
COVARIANCE = np.linalg.inv(PRECISION @ DESIGN)
MEAN = COVARIANCE @ PRECISION @ OBSERVED
WIDE = {name: hm.Input(-3, 3) for name in "ab"}


def linear_gaussian():
    outputs = {
        f"y{row}": (lambda p, row=row: DESIGN[row, 0] * p.a + DESIGN[row, 1] * p.b, hm.Target(z, sd, DISCREPANCY))
        for row, (z, sd) in enumerate(zip(OBSERVED, SD, strict=True))
    }
    return exact_nroy(WIDE, variance=EMULATOR_VARIANCE, **outputs)


@pytest.mark.parametrize("within_nroy", [True, False])
def test_the_posterior_of_a_linear_gaussian_problem_has_its_closed_form(within_nroy):
    found = hm.posterior(linear_gaussian(), n=8000, within_nroy=within_nroy)
    np.testing.assert_allclose(found.sample.mean(), MEAN, atol=0.008)
    np.testing.assert_allclose(found.sample.cov(), COVARIANCE, rtol=0.1)
    assert found.ess > 2000


def test_the_best_fit_is_generalised_least_squares():
    best = hm.best_fit(linear_gaussian())
    np.testing.assert_allclose(best.point, MEAN, atol=1e-4)
    np.testing.assert_allclose(best.predictions["mean"], DESIGN @ MEAN, atol=1e-3)
    assert best.in_nroy


def test_a_fitted_match_gives_the_closed_form_too():
    targets = {f"y{row}": hm.Target(OBSERVED[row], SD[row], 0.03**0.5) for row in range(3)}
    problem = hm.Problem(WIDE, targets, lambda p: pd.DataFrame(p[["a", "b"]].to_numpy() @ DESIGN.T, columns=targets))
    summary = hm.posterior(hm.history_match(problem, waves=1, runs_per_wave=30, seed=1)).summary()
    np.testing.assert_allclose(summary["mean"], MEAN, atol=0.012)
    np.testing.assert_allclose(summary["sd"], np.sqrt(np.diag(COVARIANCE)), rtol=0.05)


@pytest.mark.parametrize("moves", [0, 5])
def test_the_effective_sample_size_predicts_the_scatter_between_seeds(moves):
    nroy = exact_nroy(unit("a"), y=(lambda p: p.a, hm.Target(0.5, 0.02)))
    found = [hm.posterior(nroy, n=500, moves=moves, within_nroy=False, seed=seed) for seed in range(80)]
    worth = 0.02**2 / np.mean([(each.sample["a"].mean() - 0.5) ** 2 for each in found])
    assert np.mean([each.ess for each in found]) == pytest.approx(worth, rel=0.4)


def test_an_interval_target_weighs_by_the_chance_of_lying_inside():
    nroy = exact_nroy(unit("a"), y=(lambda p: p.a, hm.Target.between(0.4, 0.6, sd=0.05)))
    draws = hm.posterior(nroy, within_nroy=False).sample["a"]
    assert (draws.mean(), draws.var()) == pytest.approx((0.5, 0.2**2 / 12 + 0.05**2), rel=0.07)


def test_log_and_integer_inputs_with_an_open_interval():
    inputs = {"k": hm.Input(1e-4, 1, "log"), "n": hm.Input(1, 5, integer=True)}
    nroy = exact_nroy(
        inputs,
        y=(lambda p: np.log10(p.k), hm.Target(-2, 0.1)),
        w=(lambda p: p.n, hm.Target.between(4, np.inf, sd=0.01)),
    )
    draws = hm.posterior(nroy).sample
    assert np.log10(draws["k"]).std() == pytest.approx(0.1, rel=0.07)
    assert draws["n"].value_counts(normalize=True).to_dict() == pytest.approx({4: 1 / 3, 5: 2 / 3}, abs=0.04)


def test_a_tiny_space_has_a_posterior():
    nroy = exact_nroy(unit("abc"), **{f"y{x}": (lambda p, x=x: p[x], hm.Target(0.3, 1e-4)) for x in "abc"})
    np.testing.assert_allclose(hm.posterior(nroy, n=1000).summary()[["mean", "sd"]], [[0.3, 1e-4]] * 3, rtol=0.12)


def test_an_empty_space_gives_the_nearest_miss_and_says_so():
    nroy = exact_nroy(unit("a"), y=(lambda p: p.a, hm.Target(1.5, 0.05)))
    found, best = hm.posterior(nroy, n=2000), hm.best_fit(nroy)
    assert not found.within_nroy
    assert 1 - found.sample["a"].mean() == pytest.approx(1 - stats.truncnorm(-30, -10, 1.5, 0.05).mean(), rel=0.12)
    assert (best.point["a"], best.in_nroy) == (1, False)
    assert best.predictions["implausibility"].item() == pytest.approx(10)
