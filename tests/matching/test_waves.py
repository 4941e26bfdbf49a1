import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import hmstudy as hm
from hmstudy.analysis.truth import Truth, score
from hmstudy.designs.space_filling import latin_hypercube, maximin_hypercube
from hmstudy.examples.builtin import builtin

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


def match(name, waves, strategy="adaptive", seed=100):
    known = builtin(name)
    return hm.history_match(known.problem, waves, known.runs_per_wave, seed=seed, strategy=strategy).history


def test_the_maximin_design_is_latin_and_further_apart_than_chance_gives():
    design = maximin_hypercube(50, 4, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort((design + 1) * 25 // 1, axis=0), np.tile(np.arange(50), (4, 1)).T)
    assert pdist(design).min() > max(pdist(latin_hypercube(50, 4, np.random.default_rng(s))).min() for s in range(200))


@pytest.mark.parametrize(("name", "table_1"), [("f1", 0.17), ("f2", 0.24), ("f3", 0.28), ("borehole", 0.11)])
def test_perfect_sizes_agree_with_table_1(name, table_1):
    nothing_ruled_out = score(hm.HistoryMatch(hm.builtin_problem(name)).history, Truth.built_in(builtin(name)))
    assert 100 * nothing_ruled_out.perfect == pytest.approx(table_1, rel=0.1)
    assert nothing_ruled_out.truth_kept == 1


def test_truth_kept_agrees_with_brute_force():
    known, history = builtin("noisy"), match("noisy", 1, "regression")
    points = known.problem.space.from_cube(known.problem.space.uniform(400_000, np.random.default_rng(5)))
    weights = np.exp(-((known.truth(points)["y"] - 24) ** 2) / (2 * 1.01))
    expected = np.average(history.nroy.contains(points), weights=weights)
    assert score(history, Truth.built_in(known)).truth_kept == pytest.approx(expected, abs=0.01)


def test_a_gp_branch_shares_the_regressions_runs_until_its_first_gp():
    regression, gp2 = match("kink", 3, "regression"), match("kink", 3, "gp2")
    assert [wave.kind for wave in gp2.waves] == ["regression", "gp", "gp"]
    pd.testing.assert_frame_equal(regression.until(2).runs, gp2.until(2).runs)
    assert not regression.waves[2].runs.equals(gp2.waves[2].runs)


def test_the_papers_waves_are_nested_and_checked_on_runs_they_never_saw():
    history = match("kink", 3, "gp1")
    assert history.waves[0].runs["held_back"].sum() == 12
    for wave in history.waves:
        assert history.until(wave.number - 1).nroy.contains(pd.concat([wave.runs, wave.sample])).all()
        assert wave.diagnostics["training_runs"][0] == (~wave.runs["held_back"]).sum()
        assert wave.diagnostics["test_runs"][0] >= 6


@pytest.mark.parametrize("name", ["f1", "regime", "magnitudes", "many_targets"])
def test_adaptive_nears_the_perfect_space_and_keeps_the_truth(name):
    history = match(name, 4)
    result = score(history, Truth.built_in(builtin(name)))
    assert history.waves[-1].volume.value < 1.5 * result.perfect
    assert result.truth_kept > 0.98
    assert history.waves[-1].status == "converged"


def test_adaptive_overturns_an_earlier_verdict_on_evidence():
    def runs_at(a):
        return pd.DataFrame({"a": a, "y": a + 1.2 * np.exp(-(((a + 0.7) / 0.01) ** 2))})

    hill = pd.DataFrame({"a": [-0.7]})
    study = hm.HistoryMatch(hm.Problem({"a": hm.Input(-1, 1)}, {"y": hm.Target(0.5, sd=0.02)}), seed=1)
    study.add(runs_at(np.linspace(-1, 1, 12)))
    assert not study.nroy.contains(hill)[0]
    study.add(runs_at(np.linspace(-0.74, -0.66, 25)))
    assert study.nroy.contains(hill)[0]


def test_a_matchs_verdicts_are_those_of_its_implausibility():
    history = match("jump", 2)
    cube = history.problem.space.uniform(30_000, np.random.default_rng(0))
    np.testing.assert_array_equal(history.nroy.keeps(cube), history.nroy.score(cube) < 3)


def test_a_far_regime_that_later_waves_avoid_is_not_taken_for_absurd():
    def simulate(points):
        return {"y": points["b"] + np.where(points["a"] > 0.75, 500 + points["a"], 0)}

    problem = hm.Problem({"a": hm.Input(-1, 1), "b": hm.Input(-1, 1)}, {"y": hm.Target(0, sd=0.05)}, simulate)
    result = hm.history_match(problem, 5, 60, seed=1)
    assert not any(wave.notes for wave in result.history.waves)
    assert result.nroy.contains(pd.DataFrame({"a": [0.5, 0.9], "b": 0.0})).tolist() == [True, False]


def test_a_regression_that_levels_off_blames_its_emulators():
    assert match("ishigami", 3, "regression").waves[-1].status == "emulator-limited"


def test_two_known_parts_are_both_found_and_kept():
    history = match("two_parts", 4)
    assert history.waves[-1].parts == 2
    assert history.nroy.contains(pd.DataFrame({"x1": [-0.5, 0.5], "x2": [0.3, -0.5], "x3": [0, 0.2]})).all()
    assert score(history, Truth.built_in(builtin("two_parts"))).truth_kept > 0.98
