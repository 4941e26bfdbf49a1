import numpy as np
import pandas as pd
import pytest
import series
from scipy.linalg import block_diag
from scipy.stats import chi2, loguniform
from series import DAYS, INPUTS, SHAPES, TRUTH

import hmstudy as hm
from hmstudy.emulators.field import covariances
from hmstudy.emulators.field.errors import Errors

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


def matched(problem, waves=2, runs=20, **settings):
    return hm.history_match(problem, waves, runs, 1, survivors=300, **settings)


def against_the_ellipse(match, mean, spread, held=0.9973):
    """Return the size over that of the best region, and the share of the exact posterior that is kept."""
    best = np.pi * chi2.ppf(held, 2) * np.linalg.det(spread) ** 0.5
    draws = pd.DataFrame(np.random.default_rng(0).multivariate_normal(mean, spread, 5000), columns=list(INPUTS))
    return match.nroy.volume(3000).value / best, match.nroy.contains(draws).mean()


@pytest.fixture(scope="module")
def match():
    return matched(series.problem())


def test_a_series_gives_the_best_region_and_the_exact_posterior(match):
    mean, spread = series.exact_posterior(series.observed(), series.covariance())
    size, kept = against_the_ellipse(match, mean, spread)
    assert 0.85 < size < 1.2
    assert kept > 0.99
    assert match.status == "converged"
    sample = hm.posterior(match).sample
    np.testing.assert_allclose(sample.mean(), mean, atol=0.1 * spread.diagonal().min() ** 0.5)
    np.testing.assert_allclose(sample.std(), spread.diagonal() ** 0.5, rtol=0.07)
    np.testing.assert_allclose(hm.best_fit(match).point, mean, atol=2e-3)
    assert hm.truth_kept(match).low > 0.9


def test_a_covariance_matrix_and_gaps_mean_what_they_say():
    values, seen = series.observed(), np.arange(20) % 3 > 0
    field = hm.Field(np.ma.masked_array(values, ~seen), covariance=series.covariance())
    exact = series.exact_posterior(values[seen], series.covariance()[seen][:, seen], SHAPES[:, seen])
    size, kept = against_the_ellipse(matched(series.problem(field=field), 1), *exact)
    assert 0.85 < size < 1.2
    assert kept > 0.99


def test_fields_are_judged_together_and_share_a_budget_with_numbers():
    first, second = series.observed(1), series.observed(2)
    targets = {name: hm.Field(each, at=DAYS, sd=0.3, length=5) for name, each in (("up", first), ("down", second))}

    def simulate(points):
        return {"up": series.flow(points), "down": series.flow(points), "sum": points.a + points.b}

    match = matched(hm.Problem(INPUTS, targets | {"sum": hm.Target(1, 5)}, simulate), 1)
    exact = series.exact_posterior(np.append(first, second), block_diag(*[series.covariance()] * 2), np.tile(SHAPES, 2))
    size, kept = against_the_ellipse(match, *exact)
    assert 0.85 < size < 1.2
    assert kept > 0.99
    assert match.nroy.rule.cutoff == 3
    assert list(match.nroy.implausibility_by_target(TRUTH)) == ["sum", "up", "down"]


def test_fields_that_disagree_leave_nothing_and_are_named():
    other = series.flow(pd.DataFrame({"a": [0.1], "b": [0.9]}))[0]
    targets = {"up": hm.Field(series.observed(), sd=0.3, length=2.5), "down": hm.Field(other, sd=0.3, length=2.5)}
    match = matched(hm.Problem(INPUTS, targets, lambda x: dict.fromkeys(targets, series.flow(x))))
    assert match.status == "empty"
    assert "outside anything" in match.message
    assert hm.target_conflicts(match, points=3000)["verdict"].iloc[0] in ("conflict", "tension")


@pytest.mark.parametrize(("change", "where"), [(6.0 * (DAYS == 26), "day = 26"), (3 * SHAPES[0], "day = 2,")])
def test_observations_that_no_run_can_make_are_said_to_be_so_and_where(change, where):
    match = matched(series.problem(field=hm.Field(series.observed() + change, at={"day": DAYS}, sd=0.3, length=5)))
    assert list(match.waves["status"]) == ["searching", "empty"]
    assert "outside anything that the runs can make" in match.message
    assert f"flow is farthest off at {where}" in match.message


def test_a_pattern_that_is_faint_in_the_runs_cannot_explain_a_strong_one():
    ripple = np.cos(DAYS)

    def simulate(points):
        return series.flow(points) + 0.01 * np.sin(90 * points[["a"]].to_numpy() * points[["b"]].to_numpy()) * ripple

    match = matched(series.problem(simulate, hm.Field(series.observed() + 3 * ripple, at=DAYS, sd=0.3, length=5)))
    assert match.status == "empty"


def test_a_noisy_series_that_may_fizzle_is_matched_by_the_runs_that_take_off():
    def simulate(points, seed):
        rng = np.random.default_rng(seed)
        return (series.flow(points) + 0.4 * rng.standard_normal((len(points), 20))) * (
            rng.random((len(points), 1)) > 0.2
        )

    values = series.observed(0, 0.17 * np.eye(20))
    match = matched(series.problem(simulate, hm.Field(values, sd=0.1)), 3, repeats=4)
    size, kept = against_the_ellipse(match, *series.exact_posterior(values, 0.17 * np.eye(20)))
    assert size < 1.6
    assert kept > 0.98


def test_errors_that_are_understated_are_widened():
    days = np.linspace(0, 40, 400)
    shapes = np.array([np.exp(-days / 15), np.sin(days / 6)])
    values = 5 + TRUTH.to_numpy()[0] @ shapes + 0.14 * np.random.default_rng(0).standard_normal(400)
    match = matched(series.problem(lambda x: 5 + x[["a", "b"]].to_numpy() @ shapes, hm.Field(values, sd=0.1)), 1)
    assert against_the_ellipse(match, *series.exact_posterior(values, 0.14**2 * np.eye(400), shapes))[1] > 0.985
    assert "times as large as stated" in match.message


def test_a_narrow_peak_that_moves_is_followed():
    line = np.linspace(0, 1, 100)

    def peak(points):
        return (1 + points[["b"]].to_numpy()) * np.exp(-(((line - 0.1 - 0.8 * points[["a"]].to_numpy()) / 0.03) ** 2))

    values = peak(TRUTH)[0] + 0.15 * np.random.default_rng(0).standard_normal(100)
    match = matched(series.problem(peak, hm.Field(values, sd=0.15)), 4, 24)
    grid = pd.DataFrame(np.random.default_rng(0).uniform([0.53, 0], [0.57, 1], (20_000, 2)), columns=["a", "b"])
    squares = np.sum((peak(grid) - values) ** 2, axis=1) / 0.15**2
    assert np.average(match.nroy.contains(grid), weights=np.exp((squares.min() - squares) / 2)) > 0.99
    assert match.nroy.volume().value < 1.5 * 0.04 * np.mean(squares < squares.min() + chi2.ppf(0.9973, 2))


def test_an_input_that_never_varied_is_not_ruled_out():
    runs = series.design(30).assign(b=0.9)
    match = hm.HistoryMatch(series.problem(None), 1, survivors=200).add(runs, {"flow": series.flow(runs)})
    assert match.nroy.contains(TRUTH)[0]
    assert match.status != "converged"


def test_the_simulators_own_coordinates_are_interpolated_to_observed_ones_that_repeat():
    at = np.array([3.0, 3, 10.5, 17, 17, 17, 25, 39])
    weights = np.array([np.interp(at, DAYS, row) for row in np.eye(20)])
    values = series.flow(TRUTH)[0] @ weights + 0.2 * np.random.default_rng(1).standard_normal(8)
    match = matched(series.problem(field=hm.Field(values, at=at, sd=0.2, simulated_at=DAYS)), 1)
    size, kept = against_the_ellipse(match, *series.exact_posterior(values, 0.04 * np.eye(8), SHAPES @ weights))
    assert 0.85 < size < 1.2
    assert kept > 0.99
    # Repeats whose errors are the very same count once, by their mean.
    errors = Errors(hm.Field(values, at=at, sd=0.2, length=4, simulated_at=DAYS))
    once = pd.Series(values).groupby(at).mean()
    distance = once @ np.linalg.solve(series.covariance(0.2, 4, once.index.to_numpy()), once)
    assert np.sum(errors.whiten(values[:, None]) ** 2) == pytest.approx(distance)


def test_interpolation_is_exact_for_a_plane_on_a_grid_and_among_scattered_points():
    rng = np.random.default_rng(0)
    at = rng.uniform(0.3, 0.7, (30, 2))
    for own in (
        {"y": np.linspace(1, 0, 7), "x": np.linspace(0, 1, 5)},
        pd.DataFrame(rng.random((60, 2)), None, ["y", "x"]),
    ):
        field = hm.Field(np.zeros(30), at=pd.DataFrame(at, columns=["x", "y"]), sd=1, simulated_at=own)
        np.testing.assert_allclose(field.sampled((field.cells.points @ [2, 3])[None])[0], at @ [3, 2])


def test_the_sparse_root_of_a_large_covariance_is_close_to_the_exact_one(monkeypatch):
    rng = np.random.default_rng(0)
    points, terms = (
        rng.random((900, 2)),
        [covariances.Term(np.full(900, sd), np.array(at)) for sd, at in ((1, 0.1), (2, 0.5))],
    )
    exact = covariances.Root.of(points, terms)
    monkeypatch.setattr(covariances, "MOST_EXACT", 0)
    sparse, draws = covariances.Root.of(points, terms), exact.times(rng.standard_normal((900, 20)))
    assert np.mean(sparse.inverse_times(draws) ** 2) == pytest.approx(
        np.mean(exact.inverse_times(draws) ** 2), rel=0.01
    )
    assert sparse.log_determinant == pytest.approx(exact.log_determinant, abs=2)
    np.testing.assert_allclose(sparse.times(sparse.inverse_times(draws)), draws, atol=1e-8)
    np.testing.assert_allclose(sparse.times(sparse.inverse_times(draws, True), True), draws, atol=1e-8)


def test_reality_agrees_with_the_closed_form_in_gaps_and_at_other_coordinates():
    seen, noise, discrepancy = DAYS < 30, series.covariance(0.1, 2), series.covariance(0.15, 20)
    values = series.observed(3, noise + discrepancy)
    field = hm.Field(
        np.where(seen, values, np.nan), at=DAYS, sd=0.1, length=2, discrepancy_sd=0.15, discrepancy_length=20
    )
    match = matched(series.problem(field=field), 1)
    prior = 1e4 * SHAPES.T @ SHAPES + discrepancy
    gain = np.linalg.solve((prior + noise)[seen][:, seen], prior[seen]).T
    mean, sds = 5 + gain @ (values[seen] - 5), (prior - gain @ prior[seen]).diagonal() ** 0.5
    table = hm.reality(match, n=3000).summary()
    assert (np.abs(table["mean"] - mean) < 0.12 * sds).all()
    np.testing.assert_allclose(table["sd"], sds, rtol=0.08)
    assert hm.reality(match, at=[39.999], n=3000).summary()["sd"][0] == pytest.approx(sds[-1], rel=0.08)


def test_a_discrepancy_is_learned_under_its_prior():
    days = np.linspace(0, 40, 200)
    shapes, prior = np.array([np.exp(-days / 15), np.sin(days / 6)]) * 4, loguniform(0.01, 5)
    matrix = series.covariance(0.5, 2, days) + 0.01 * np.eye(200)
    values = np.random.default_rng(0).multivariate_normal(5 + TRUTH.to_numpy()[0] @ shapes, matrix)
    field = hm.Field(values, at=days, sd=0.1, discrepancy_sd=prior, discrepancy_length=2)
    match = matched(series.problem(lambda x: 5 + x[["a", "b"]].to_numpy() @ shapes, field), 1)
    learned = hm.reality(match, n=200).inputs
    assert learned["discrepancy_sd"].between(0.38, 0.65).all()
    np.testing.assert_allclose(
        learned[["a", "b"]].std(), series.exact_posterior(values, matrix, shapes)[1].diagonal() ** 0.5, 0.25
    )


def test_every_analysis_takes_a_field(match):
    variances = np.sum(SHAPES**2, axis=1)
    np.testing.assert_allclose(hm.sobol(match, points=1024)["first"], variances / variances.sum(), atol=0.01)
    cell = SHAPES[:, 4] ** 2
    np.testing.assert_allclose(hm.sobol(match, "flow[4]", points=1024)["total"], cell / cell.sum(), atol=0.01)
    effect = hm.main_effects(match, "flow", names=["a"], points=16)
    np.testing.assert_allclose(effect["mean"], 5 + effect["value"] * SHAPES[0].mean() + SHAPES[1].mean() / 2, atol=0.02)
    draws = hm.uncertainty(match, {}, n=50)
    np.testing.assert_allclose(np.stack(draws["flow"]), series.flow(draws), atol=1e-4)
    line = hm.along_line(match, TRUTH, {"a": 0, "b": 0}, "flow[0]")
    np.testing.assert_allclose(line["mean"], series.flow(line)[:, 0], atol=1e-4)
    assert line["implausibility"].iloc[0] < 3 < line["implausibility"].iloc[-1]
    assert hm.ruled_out_by_target(match)["ruled_out"]["flow"] == pytest.approx(1 - match.nroy.volume().value, abs=0.01)
    assert hm.composition(match).output == "flow"
    assert hm.nroy_ranges(match)["low"].min() > 0.2
    with pytest.raises(hm.InputError, match=r"no cell \[20\]"):
        hm.sobol(match, "flow[20]")


def test_a_forecast_may_be_a_map_and_a_failed_run_may_lack_it(tmp_path):
    def simulate(points):
        if (points.a > 0.9).any():
            raise ValueError("too high")
        return {"total": points.a + points.b, "later": np.exp(series.flow(points) / 5).reshape(-1, 4, 5)}

    problem = hm.Problem(INPUTS, {"total": hm.Target(1, 0.05)}, simulate, forecasts=["later"])
    matched(problem, 2, 30, folder=tmp_path)
    match, points = hm.HistoryMatch.load(tmp_path), series.design(200) * 0.9
    (mean, variance), true = match.emulators["later"].predict(points), simulate(points)["later"]
    assert np.sqrt(np.mean((mean - true) ** 2)) < 0.01 * true.std()
    assert np.mean(np.abs(mean - true) < 2 * variance**0.5) > 0.9
    assert match.runs["later"].isna().tolist() == (match.runs["a"] > 0.9).tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "has no error"),
        ({"sd": [1, 2]}, r"sd has shape \(2,\)"),
        ({"sd": 1, "at": [1, 2]}, "at has coordinates of shape"),
        ({"sd": 1, "covariance": np.eye(3)}, "not both"),
        ({"covariance": np.ones((3, 3))}, "positive definite"),
        ({"covariance": np.triu(np.ones((3, 3)))}, "symmetric"),
        ({"sd": 1, "length": 0}, "above 0"),
        ({"sd": 1, "discrepancy_length": 2}, "no discrepancy_sd"),
        ({"sd": 1, "at": [1, 2, 9], "simulated_at": [0, 5]}, "9 lies outside the simulator's coordinates"),
    ],
)
def test_a_field_that_cannot_be_meant_is_refused(options, cause):
    with pytest.raises(hm.InputError, match=cause):
        hm.Field([1, 2, 3], **options)


def test_limits_are_refused_before_any_run():
    with pytest.raises(hm.InputError, match="limit of 250,000"):
        hm.Field(np.zeros((600, 600)), sd=1, length=3)
    calls = []
    with pytest.raises(hm.InputError, match="limit of 500,000,000"):
        hm.history_match(series.problem(calls.append, hm.Field(np.zeros(10**6), sd=1)), 4, 300)
    assert not calls
