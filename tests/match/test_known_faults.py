"""Problems on which users of history-matching tools report hangs, crashes and wrong answers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

SQUARE = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
POINTS = pd.DataFrame(np.random.default_rng(0).random((2000, 2)), columns=list(SQUARE))
KINDS = ["adaptive", "regression", "gp"]


def test_an_empty_space_is_a_result_with_its_cause():
    targets = {"y": hm.Target(5, sd=0.01), "easy": hm.Target(0.5, sd=1)}
    problem = hm.Problem({"x": hm.Input(0, 1)}, targets, lambda runs: {"y": runs["x"], "easy": runs["x"]})
    match = hm.history_match(problem, runs_per_wave=10, seed=1, cutoff=3)
    assert (match.status, match.nroy.volume().value, len(match.waves)) == ("empty", 0, 1)
    assert "easy" not in match.message
    for fact in ("y", "400", "1.34"):  # the target; (5 - 1) / 0.01; the discrepancy just over 4 / 3 that admits x = 1
        assert fact in match.message


def test_a_tiny_space_gives_a_whole_design_of_distinct_points():
    targets = {name: hm.Target(0.5, sd=1e-3 / 6) for name in "yz"}
    problem = hm.Problem(SQUARE, targets, lambda runs: {"y": runs["a"], "z": runs["b"]})
    match = hm.history_match(problem, 1, 12, seed=1, cutoff=3)
    design = match.propose(100)[list(SQUARE)]
    assert match.nroy.volume().value == pytest.approx(1e-6, rel=0.5)
    assert len(design.drop_duplicates()) == 100
    assert (abs(design - 0.5) < 5.1e-4).all(axis=None)


def test_failure_alone_rules_nothing_out():
    def simulate(a, b):
        if a > 0.8:
            raise ArithmeticError("unstable")
        return a + b

    with pytest.warns(hm.MatchWarning, match="runs failed.*unstable"):
        match = hm.history_match(hm.Problem(SQUARE, {"y": hm.Target(1, sd=0.02)}, simulate), 2, 20, seed=1)
    assert (match.runs["status"] == "failed").equals(match.runs["a"] > 0.8)
    assert match.nroy.contains(pd.DataFrame({"a": [0.9, 0.9], "b": [0.1, 0.9]})).tolist() == [True, False]


def test_a_wave_wholly_inside_the_failing_region_stops_the_match_and_keeps_its_failures():
    problem = hm.Problem(SQUARE, {"y": hm.Target(0.9, sd=0.01)}, lambda x: x["a"].mask(x["a"] > 0.8))
    match = hm.HistoryMatch(problem, seed=1)
    with pytest.raises(hm.HmstudyError, match="all 20 runs of wave 2 failed"):
        match.run(2, 20)
    assert list(match.runs.query("status == 'failed'")["wave"]) == [1] * 4 + [2] * 20
    assert match.nroy.volume().value == pytest.approx(0.06, rel=0.15)


@pytest.mark.parametrize(
    ("strategy", "simulate", "status"),
    [
        ("adaptive", lambda x: x["a"] + x["b"] ** 2, "converged"),
        ("regression", lambda x: np.sin(40 * x["a"]) + x["b"], "emulator-limited"),
    ],
)
def test_a_match_that_stops_shrinking_says_why(strategy, simulate, status):
    problem = hm.Problem(SQUARE, {"y": hm.Target(1, sd=0.02)}, simulate)
    assert hm.history_match(problem, 4, 20, seed=1, strategy=strategy).status == status


def test_one_output_of_fifty_that_is_all_nan_is_named_and_the_rest_go_on():
    runs = POINTS[:12].assign(**{f"y{i}": POINTS["a"] + i * POINTS["b"] for i in range(50)}).assign(y17=np.nan)
    problem = hm.Problem(SQUARE, {f"y{i}": hm.Target(0.5 + i / 2, sd=1) for i in range(50)})
    with pytest.warns(hm.MatchWarning, match="y17"):
        match = hm.HistoryMatch(problem, seed=1).add(runs)
    assert set(problem.targets) - set(match.emulators) == {"y17"}
    assert 0 < match.nroy.volume().value < 0.2


def test_an_observation_that_is_nan_is_refused_by_name():
    with pytest.raises(hm.InputError, match=r"'rain'.*nan"):
        hm.Problem(SQUARE, {"rain": hm.Target(np.nan, sd=1)})


@pytest.mark.parametrize("kind", KINDS)
def test_runs_at_one_input_are_replicates(kind):
    points = pd.concat([POINTS[:30]] * 4)
    runs = points.assign(y=points["a"] + np.random.default_rng(1).normal(0, 0.1, 120))
    mean, variance = hm.fit_emulator(SQUARE, runs, "y", kind).predict(POINTS[:30])
    assert np.abs(mean - POINTS["a"][:30]).mean() < 0.05
    assert np.sqrt(variance.mean()) == pytest.approx(0.1, rel=0.35)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inputs", [SQUARE, {"a": SQUARE["a"]}, SQUARE | {"b": hm.Input(2, 2)}])
@pytest.mark.parametrize("slope", [0, 3])
def test_constant_and_linear_outputs_are_emulated_exactly(kind, inputs, slope):
    runs = POINTS[:20].assign(y=7 + slope * POINTS["a"])
    mean, variance = hm.fit_emulator(inputs, runs, "y", kind).predict(POINTS)
    np.testing.assert_allclose(mean, 7 + slope * POINTS["a"], atol=1e-4)
    assert ((variance >= 0) & (variance < 1e-4)).all()


def test_columns_match_by_name_and_memory_does_not_grow_with_the_square():
    emulator = hm.fit_emulator(SQUARE, POINTS[:30].assign(y=np.sin(5 * POINTS["a"]) * POINTS["b"]), "y")
    np.testing.assert_array_equal(emulator.predict(POINTS[["b", "a"]]), emulator.predict(POINTS))
    million = pd.concat([POINTS] * 500)
    tracemalloc.start()
    emulator.predict(million)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_log_scale_serves_design_fit_and_volume_and_users_see_their_own_units():
    problem = hm.Problem(
        {"k": hm.Input(1e-5, 0.1, "log")}, {"y": hm.Target.between(-4, -3)}, lambda x: np.log10(x["k"])
    )
    match = hm.history_match(problem, 1, 20, seed=1)
    assert list(np.histogram(match.runs["k"], np.logspace(-5, -1, 5))[0]) == [5] * 4
    assert match.nroy.volume().value == pytest.approx(0.25, rel=0.1)
    assert match.nroy.sample(100, seed=1)["k"].between(0.99e-4, 1.01e-3).all()


def test_integers_switches_fixed_inputs_late_targets_and_forecasts():
    inputs = {"a": hm.Input(0, 1), "n": hm.Input(1, 4, integer=True), "on": hm.Input.switch(), "g": hm.Input(2, 2)}
    targets = {"y": hm.Target(3, sd=0.01), "late": hm.Target(0.5, sd=0.25 / 3, from_wave=2)}

    def simulate(a, n, on, g):
        return {"y": len(range(n)) + on, "late": a, "next": g * a}

    match = hm.history_match(hm.Problem(inputs, targets, simulate, forecasts=["next"]), 2, 24, seed=1, cutoff=3)
    assert list(match.waves["nroy"]) == pytest.approx([2 / 8, 1 / 8], rel=0.1)
    assert set(match.nroy.sample(50, seed=1)[["n", "on", "g"]].itertuples(index=False)) == {(3, 0, 2), (2, 1, 2)}
    assert match.emulators["next"].predict(match.runs)[0] == pytest.approx(2 * match.runs["a"], abs=1e-4)


def test_one_far_value_is_named_and_speaks_only_for_its_own_neighbourhood():
    runs = POINTS[:30].assign(y=(POINTS["a"] + POINTS["b"]).mask(POINTS.index == 3, -1e30))
    with pytest.warns(hm.MatchWarning, match=r"-1e\+30"):
        match = hm.HistoryMatch(hm.Problem(SQUARE, {"y": hm.Target(1, sd=0.01)}), seed=1).add(runs)
    nearest = np.argmin([(POINTS - run).pow(2).sum(axis=1) for _, run in POINTS[:30].iterrows()], axis=0)
    expected = ((POINTS["a"] + POINTS["b"] - 1).abs() < 0.03) | (nearest == 3)
    assert list(match.nroy.contains(POINTS)) == list(expected & (POINTS.index != 3))


def test_a_database_lends_its_rows_until_they_run_out(tmp_path):
    rows = POINTS[:500].assign(total=POINTS["a"] + POINTS["b"])
    rows.to_parquet(tmp_path / "rows.parquet")
    problem = hm.Problem(SQUARE, {"y": hm.Target(1, sd=0.01)}, hm.Database(tmp_path / "rows.parquet", {"y": "total"}))
    true_rows = int((abs(rows["total"] - 1) < 0.03).sum())
    with pytest.warns(hm.MatchWarning, match="took the last"):
        match = hm.history_match(problem, 4, 20, seed=1)
    assert match.nroy.volume().value == true_rows / 500
    assert len(match.runs.merge(rows.rename(columns={"total": "y"})).drop_duplicates(["a", "b"])) == len(match.runs)
    assert match.nroy.contains(match.runs).sum() == true_rows
    assert match.waves["runs"].iloc[-1] < 20


def test_a_database_gives_the_replicates_that_it_has_and_invents_none():
    rows = pd.concat([POINTS[:10], POINTS[:4]]).assign(y=np.random.default_rng(0).normal(size=14))
    match = hm.history_match(hm.Problem(SQUARE, {"y": hm.Target(0)}, hm.Database(rows)), 1, 10, seed=1, repeats=3)
    assert sorted(match.runs["y"]) == sorted(rows["y"])
