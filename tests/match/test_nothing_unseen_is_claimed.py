"""Where the runs cannot support a claim, the match keeps the truth, says what it has not seen, and goes to look."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


def problem_of(formula, target, names="abc", high=1, **options):
    return hm.Problem(
        {name: hm.Input(0, high) for name in names}, {"y": target}, lambda x: formula(**x[list(names)]), **options
    )


def uniform(problem, count, seed=0):
    highs = [limits.high for limits in problem.inputs.values()]
    return pd.DataFrame(np.random.default_rng(seed).random((count, len(highs))) * highs, columns=list(problem.inputs))


def with_outputs(problem, points):
    return points.assign(y=problem.simulator(points))


def scored(match):
    """Return the size over the perfect size, and the share of the truth that is kept."""
    points, target = uniform(match.problem, 40_000, 99), match.problem.targets["y"]
    errors = target.distance(np.asarray(match.problem.simulator(points), float)) / target.sd
    inside = match.nroy.contains(points)
    return inside.mean() / np.mean(errors < 3), np.average(inside, weights=np.exp(-(errors**2) / 2))


def added(problem, points, seed=1):
    return hm.HistoryMatch(problem, seed, survivors=300).add(with_outputs(problem, points))


def notes(match):
    return "\n".join(match.waves["notes"])


def never_varied():
    problem = problem_of(lambda a, b, d: a + b**2 - d, hm.Target(0.5, 0.02), "abd")
    return problem, uniform(problem, 40).assign(d=0.0), "d never varied"


def varied_once():
    problem = problem_of(lambda a, b, d: a + b**2 - 2 * a * d, hm.Target(0.5, 0.02), "abd")
    return problem, uniform(problem, 40).assign(d=np.arange(40) // 39 * 1.0), "d took only 2 values"


def three_levels():
    problem = problem_of(lambda a, b, d: a + b + np.sin(2 * np.pi * d) / 2, hm.Target(1, 0.02), "abd")
    return problem, pd.DataFrame(product([0, 0.5, 1], repeat=3), columns=list("abd")), "d took only 3 values"


def one_at_a_time():
    problem = problem_of(
        lambda a, b, c, d, e: a + b + c - d + e / 2 + 6 * (a - 0.5) * (b - 0.5), hm.Target(1.3, 0.02), "abcde"
    )
    steps = [np.where(np.arange(5) == axis, value, 0.5) for axis in range(5) for value in np.linspace(0, 1, 8)]
    return problem, pd.DataFrame(steps, columns=list("abcde")), "combinations of a, b"


def widened():
    problem = problem_of(lambda a, b: a + b - 2 * np.maximum(a - 1, 0) ** 2, hm.Target(1.2, 0.02), "ab", 3)
    return problem, uniform(problem, 40) / 3, "a only went from"


def wholly_beyond():
    problem = problem_of(lambda a, b: a + b - 3 * np.maximum(a - 1.5, 0) ** 2, hm.Target(-1, 0.02), "ab", 3)
    return problem, uniform(problem, 40) / 3, "b only went from"


@pytest.mark.parametrize("case", [never_varied, varied_once, three_levels, one_at_a_time, widened, wholly_beyond])
def test_what_an_ensemble_left_out_is_kept_named_and_explored(case):
    problem, points, named = case()
    match = added(problem, points)
    assert scored(match)[1] > 0.97
    assert match.status == "shrinking"
    assert named in notes(match)
    size, kept = scored(match.run(3, 40))
    assert size < 1.5
    assert kept > 0.97


def test_a_space_filling_design_has_no_blind_spots():
    for dimension, count in ((1, 10), (2, 20), (3, 15), (5, 50), (8, 400), (20, 60)):
        problem = problem_of(lambda **x: sum(x.values()), hm.Target(1, 0.1), "abcdefghijklmnopqrst"[:dimension])
        for seed in range(5):
            assert not hm.fit_emulator(problem.inputs, with_outputs(problem, uniform(problem, count, seed)), "y").notes


@pytest.mark.parametrize("seed", range(3))
def test_a_far_regime_is_data(seed):
    problem = problem_of(
        lambda a, b, c: np.where(a > 0.8, 1000, 1 + 5 * b * c**0.3), hm.Target.between(5, np.inf, sd=0.05)
    )
    match = hm.history_match(problem, 3, 40, seed)
    assert scored(match)[1] > 0.97
    assert match.nroy.contains(match.runs.query("y >= 5")).all()
    assert "y is exactly 1000 in many runs" in notes(match)


@pytest.mark.parametrize("crashes", [lambda a, b, c: a + b > 1.4, lambda a, b, c: np.sin(40 * a * b) > 0.8])
def test_a_crash_that_returns_a_huge_value_is_ruled_out(crashes):
    problem = problem_of(lambda a, b, c: np.where(crashes(a, b, c), 1e6, a + b - c), hm.Target(0.7, 0.03))
    match = hm.history_match(problem, 3, 60, 1)
    assert not match.nroy.contains(match.runs.query("y == 1e6")).any()
    assert scored(match)[1] > 0.95


def test_a_repeated_value_is_data_until_it_is_declared_missing(tmp_path):
    def match_of(**options):
        targets = {"y": hm.Target(1, 0.01), "z": hm.Target(0.2, 0.05)}
        return hm.HistoryMatch(hm.Problem(inputs, targets, **options), 1).add(runs)

    inputs = {name: hm.Input(0, 1) for name in "ab"}
    runs = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["a", "b"]).eval("y = a + b\nz = a * b")
    runs.loc[::3, ["y", "z"]] = -1
    as_data, declared = match_of(), match_of(missing=[-1])
    assert (as_data.runs["status"] == "ok").all()
    assert "y is exactly -1 in many runs" in notes(as_data)
    assert "`missing`" in notes(as_data)
    assert list(declared.runs["status"] == "failed") == list(runs["y"] == -1)
    assert (declared.runs["y (given)"][::3] == -1).all()
    assert declared.nroy.volume().value < 0.07
    declared.save(tmp_path)
    assert hm.HistoryMatch.load(tmp_path).problem == declared.problem
    assert len(declared.add(runs).runs) == 60


def test_a_simulators_fill_value_is_missing_in_single_precision_too():
    problem = problem_of(lambda a, b, c: np.where(a > 0.7, 1e20, b).astype("f"), hm.Target(0.5, 0.01), missing=1e20)
    runs = hm.history_match(problem, 1, 30, 1).runs
    assert list(runs["status"] == "failed") == list(runs["a"] > 0.7)
    assert "which means missing" in runs["failure"].max()


@pytest.mark.parametrize("seed", range(8))
def test_a_target_in_a_corner_is_looked_for(seed):
    problem = problem_of(lambda a, b, c: 100 * np.maximum(a + b + c - 2.6, 0), hm.Target(15, 1))
    match = hm.history_match(problem, 1, 30, seed, survivors=200)
    assert match.status in ("searching", "shrinking", "emulator-limited")
    assert "discrepancy sd" not in match.message
    assert ("never varied" in match.message) == (match.runs["y"].max() == 0)
    assert scored(match.run(4, 30))[1] > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_a_small_plateau_does_not_converge_early(seed):
    match = hm.HistoryMatch(problem_of(lambda a, b, c: 1.0 * ((a > 0.85) & (b > 0.85)), hm.Target(1, 0.05)), seed)
    for _ in range(3):
        assert match.run(1).status != "converged" or scored(match)[1] > 0.95


def test_a_nugget_is_noise_only_if_repeats_show_it():
    def rough(a, b, c):
        return a + 0.15 * np.sin(25 * b) * np.sin(20 * c)

    def noisy(x, seed):
        return x["a"] + np.array([np.random.default_rng(each).normal(0, 0.075) for each in seed])

    match = hm.HistoryMatch(problem := problem_of(rough, hm.Target(0.5, 0.005)), 1)
    for _ in range(4):
        assert match.run(1).status != "converged" or scored(match)[0] < 1.5
    assert list(match.waves["runs"]) == [60] * 4
    assert match.runs.duplicated(["a", "b", "c"]).sum() <= 2

    match = hm.history_match(hm.Problem(problem.inputs, problem.targets, noisy), 3, seed=1)
    assert match.status == "converged"
    assert 0 < match.runs.groupby("wave").apply(lambda runs: runs.duplicated("a").sum()).max() <= 2

    declared = {"y": hm.Output(noise_sd=0.075)}
    match = hm.history_match(hm.Problem(problem.inputs, problem.targets, noisy, declared=declared), 2, seed=1)
    assert (match.status, match.runs.duplicated("a").any()) == ("converged", False)
    assert match.emulators["y"].noise(match.runs) == pytest.approx(0.075**2)

    match = hm.history_match(problem_of(rough, hm.Target(0.5, 0.005), deterministic=True), 2, seed=1)
    assert not match.runs.duplicated("a").any()
    assert not match.emulators["y"].noise(match.runs).any()


def test_convergence_needs_runs_that_the_emulator_had_not_seen():
    match = hm.history_match(problem_of(lambda a, b, c: a + b, hm.Target(1, 0.02)), 2, seed=1)
    assert list(match.waves["status"]) == ["shrinking", "converged"]


@pytest.mark.parametrize(("value", "first"), [(2.1, "searching"), (90, "empty")])
def test_an_empty_space_is_final_once_a_wave_has_looked(value, first):
    match = hm.history_match(problem_of(lambda a, b, c: a + b, hm.Target(value, 0.02)), 4, seed=1)
    assert list(match.waves["status"]) == [first, "empty"]
    assert match.runs["y"].max() > 1.99


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "formula",
    [lambda a, b, c: a + 100 * np.maximum(b + c - 1.8, 0), lambda a, b, c: a + 4.5 * (np.minimum(b, c) > 0.85)],
)
def test_a_corner_is_looked_for_although_the_rest_fits_exactly(formula, seed):
    match = hm.HistoryMatch(problem_of(formula, hm.Target(5, 0.3)), seed, survivors=200)
    for _ in range(4):
        assert match.run(1, 30).status != "converged" or scored(match)[1] > 0.95
    assert scored(match)[1] > 0.9


def test_a_level_that_was_never_run_is_named_and_kept():
    problem = hm.Problem({"a": hm.Input(0, 1), "n": hm.Input(1, 6, integer=True)}, {"y": hm.Target(2.5, 0.02)})
    runs = pd.DataFrame({"a": np.linspace(0, 1, 60), "n": [1, 2, 3, 5, 6] * 12}).eval("y = a")
    match = hm.HistoryMatch(problem, 1).add(runs)
    assert "no run has n between 3 and 5" in notes(match)
    assert set(match.propose(10)["n"]) == {4}


@pytest.mark.parametrize(("slope", "ending"), [(1, "converged"), (0, "empty")])
def test_a_small_discrete_space_comes_to_an_end(slope, ending):
    inputs = {name: hm.Input.switch() for name in "abc"}
    problem = hm.Problem(inputs, {"y": hm.Target(3, 0.1)}, lambda a, b, c: slope * (a + 2 * b + 4 * c))
    assert hm.history_match(problem, 4, seed=1).status == ending


@pytest.mark.parametrize("seed", range(4))
def test_outputs_that_are_one_row_off_show_no_skill(seed):
    problem = problem_of(lambda a, b, c: a + b * c, hm.Target(0.5, 0.02))
    runs = with_outputs(problem, uniform(problem, 60, seed))
    match = hm.HistoryMatch(problem, 1).add(runs.assign(y=np.roll(runs["y"], 1)))
    assert "no skill" in match.message
    assert "should help" not in match.message


def test_outside_the_ranges_is_outside_nroy_space():
    match = hm.history_match(problem_of(lambda a, b: a + b, hm.Target(1, 0.02), "ab"), 1, seed=1)
    points = pd.DataFrame({"a": [-1000, 0, 0.5, 1.001], "b": [1001, 1, 0.5, 0]})
    assert (
        list(match.nroy.contains(points)) == list(match.nroy.implausibility(points) < 3) == [False, True, True, False]
    )


def test_a_space_made_from_a_first_waves_emulators_is_that_waves():
    problem = problem_of(lambda a, b, c: np.exp(6 * a + 3 * np.sin(9 * b * c)), hm.Target(50, 2))
    match, points = hm.history_match(problem, 1, 30, 1), uniform(problem, 5000)
    assert not match.emulators["y"].scale.linear
    np.testing.assert_array_equal(
        hm.NROY(problem, match.emulators).implausibility(points), match.nroy.implausibility(points)
    )


@pytest.mark.parametrize("unit", [1e-120, 1e-30, 1e60])
def test_units_do_not_matter(unit):
    def match_in(unit):
        problem = problem_of(
            lambda a, b, c: unit * (np.abs(a - 0.4) + b * np.sin(4 * c)), hm.Target(0.5 * unit, 0.02 * unit)
        )
        return hm.history_match(problem, 3, 40, 1)

    match = match_in(unit)
    assert match.waves["nroy"].iloc[-1] == pytest.approx(match_in(1).waves["nroy"].iloc[-1], rel=0.1)
    assert scored(match)[1] > 0.98


def test_what_is_declared_is_obeyed():
    problem = problem_of(lambda a, b, c: 1 / (1 + np.exp(9 - 20 * a * b - 3 * c)), hm.Target(0.5, 0.02))
    runs, points = with_outputs(problem, uniform(problem, 25)), uniform(problem, 3000, 1)

    def fitted(**declared):
        return hm.fit_emulator(problem.inputs, runs, "y", declared=hm.Output(**declared))

    assert fitted(scale="linear").predict(points)[0].max() > 1
    bounded = fitted(scale="linear", low=0, high=1)
    assert 0 <= bounded.predict(points)[0].min() < bounded.predict(points)[0].max() <= 1
    assert hm.uncertainty(bounded)["y"].between(0, 1).all()
    assert hm.main_effects(bounded)[["low", "high"]].stack().between(0, 1).all()
    assert fitted(scale="log").predict(points)[0].min() > 0
    assert [each.kernel.family for each in fitted(kernel="matern32").members] == ["matern32"]
    with pytest.raises(hm.InputError, match="log scale, but falls to"):
        hm.fit_emulator(problem.inputs, runs.eval("y = y - 0.5"), "y", declared=hm.Output(scale="log"))
