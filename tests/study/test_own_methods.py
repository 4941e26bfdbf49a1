"""Users' own emulators, designs, problems and scores in a study."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
INPUTS = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
SAME = ["problem", "condition", "branch", "replicate", "wave", "nroy", "truth_kept"]


def slope(runs, steepness=1.0):
    return {"y": steepness * runs["a"]}


def noisy(runs, seed, steepness=1.0, noise=0.04):
    errors = [np.random.default_rng(each).normal(0, noise) for each in seed]
    return {"y": steepness * runs["a"] + errors}


def exact(inputs, runs, output, seed, variance=0.0):
    return SimpleNamespace(predict=lambda points: (points["a"], variance))


def uniform(match, count, seed):
    return match.nroy.sample(count, seed) if match.waves else None


LINE = hm.Problem(INPUTS, {"y": hm.Target(0.5, 0.03)}, slope, truth=slope)


def run(out, branches, problem=LINE, **keys):
    keys = {"waves": 2, "runs_per_wave": 10, "survivors": 200} | keys
    return hm.run_study(hm.Study(problems={"line": problem}, branches=branches, **keys), out, cpus=0)


def test_own_problems_are_scored_as_closed_forms_say(tmp_path):
    problems = {"plain": LINE, "noisy": replace(LINE, simulator=noisy), "unscored": replace(LINE, truth=None)}
    study = hm.Study(problems=problems, branches={"exact": hm.Strategy(emulator=exact)}, waves=1, runs_per_wave=400)
    waves = hm.run_study(study, tmp_path, cpus=0).waves.set_index("problem")
    assert waves["perfect"].tolist() == pytest.approx([0.18, 0.3, np.nan], rel=0.06, nan_ok=True)
    assert waves["truth_kept"][:2].tolist() == pytest.approx([0.9973, 2 * norm.cdf(0.09 / 0.05) - 1], abs=0.015)


def test_a_field_is_scored_against_its_posterior(tmp_path):
    def series(runs):
        return {"flow": runs[["a"]].to_numpy() * np.arange(6) + runs[["b"]].to_numpy()}

    problem = hm.Problem(INPUTS, {"flow": hm.Field(0.5 * np.arange(6) + 0.5, sd=0.1, length=2)}, series, truth=series)
    waves = run(tmp_path, ["adaptive"], problem, waves=1, replicates=2, perfect_model=True).waves
    assert waves["truth_kept"].between(0.99, 1).all()
    assert waves["survived"].tolist() == [1, 1]


def test_a_regressor_with_no_variance_gets_one_from_cross_validation():
    problem = replace(LINE, simulator=noisy)
    match = hm.history_match(problem, 1, 400, 1, hm.Strategy(emulator=LinearRegression()))
    assert match.emulators["y"].predict(match.runs)[1] ** 0.5 == pytest.approx(0.04, rel=0.2)
    own = hm.history_match(LINE, 1, 20, 1, hm.Strategy(emulator=GaussianProcessRegressor))
    assert np.ptp(own.emulators["y"].predict(own.nroy.sample(9, seed=0))[1]) > 0


def broken(inputs, runs, output, seed, fault):
    faults = {
        "raises": lambda points: 1 / 0,
        "nan": lambda points: (points["a"] * np.nan, 1),
        "shape": lambda points: (np.ones(7), np.ones(7)),
        "negative": lambda points: (points["a"], -1),
    }
    return SimpleNamespace(predict=faults[fault])


def test_a_broken_part_fails_only_its_branch(tmp_path):
    causes = {"raises": "ZeroDivisionError.*, line", "nan": "mean that is NaN", "shape": "a value a point"}
    causes |= {"negative": "gave a negative variance", "unfit": "emulator of 'y' raised KeyError"}
    branches = {fault: hm.Strategy(emulator=broken, parameters={"fault": fault}) for fault in causes}
    branches |= {"list": hm.Strategy(design=lambda match, count, seed: [1]), "adaptive": "adaptive"}
    results = run(tmp_path, branches)
    failures = results.failures.set_index("branch")["cause"]
    for branch, words in (causes | {"list": "must return a DataFrame"}).items():
        assert failures[[branch]].str.contains(words).all(), failures[branch]
    assert not failures.str.contains("Traceback").any()
    assert results.waves["branch"].tolist() == ["adaptive"] * 2
    assert len(results.record) == 20


def test_branches_are_added_edited_and_resumed_apart(tmp_path):
    forest = hm.Strategy(emulator=RandomForestRegressor(3), design=uniform)
    branches = {"adaptive": "adaptive", "forest": forest, "paper": hm.Strategy(emulator="gp", train_on="own wave")}
    whole = run(tmp_path / "whole", branches, waves=3)
    run(tmp_path / "out", {"adaptive": "adaptive"}, waves=3)
    run(tmp_path / "out", branches, waves=1)
    before = (grown := run(tmp_path / "out", branches, waves=3)).waves
    assert before[SAME].equals(whole.waves[SAME])
    runs = len(grown.record)
    with pytest.warns(hm.MatchWarning, match="The code of forest has changed"):
        edited = run(tmp_path / "out", branches | {"forest": forest.with_parameters({"max_depth": 1})}, waves=3)
    own = edited.waves["branch"] == "forest"
    assert edited.waves[~own].equals(before[~own])
    assert (edited.waves["nroy"] != before["nroy"])[own].any()
    assert len(edited.record) == runs + 20
    assert run(tmp_path / "out", branches, waves=3).waves[SAME].equals(before[SAME])


STUDY = """waves = 2
runs_per_wave = 10
[problems.line]
inputs = { a = [0, 1], b = [0, 1] }
targets.y = { value = 0.5, sd = 0.03 }
simulator.function = "model.py:slope"
truth = "model.py:slope"
[branches.one]
emulator = "methods.py:one"
[branches.two]
emulator = "methods.py:two"
"""
METHODS = """
class Line:
    def __init__(self, variance):
        self.variance = variance

    def predict(self, points):
        return points["a"], self.variance

def one(inputs, runs, output, seed):
    return Line(0.01)

def two(inputs, runs, output, seed):
    return Line(0.02)
"""


def test_a_file_says_the_same_and_reports_without_its_code(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "model.py").write_text("def slope(runs):\n    return {'y': runs['a']}\n")
    (tmp_path / "methods.py").write_text(METHODS)
    before = hm.run_study(study, tmp_path / "out", cpus=0).waves
    (tmp_path / "methods.py").write_text(METHODS.replace("0.02", "0.0"))
    after = hm.run_study(study, tmp_path / "out", cpus=0).waves
    assert after[:2].equals(before[:2])
    assert after["nroy"][3] == pytest.approx(0.18, rel=0.1)
    for file in tmp_path.glob("*.*"):
        file.unlink()
    assert "Each branch against one" in hm.write_report(tmp_path / "out").read_text()
    assert "What is left" in hm.write_report(hm.load(tmp_path / "out").history(), tmp_path).read_text()


def test_anything_can_be_swept(tmp_path):
    sweep = {"targets.y.sd": [0.03, 0.06], "simulator": {"steepness": [1, 2]}, "branches.exact.variance": [0, 0.01]}
    results = run(tmp_path, {"exact": hm.Strategy(emulator=exact)}, sweep=sweep, waves=1, survivors=2000)
    sd, steepness, variance = (
        results.waves[key] for key in ("targets.y.sd", "simulator.steepness", "branches.exact.variance")
    )
    assert results.waves["perfect"].tolist() == pytest.approx((6 * sd / steepness).tolist(), rel=0.06)
    assert results.waves["nroy"].tolist() == pytest.approx((6 * (sd**2 + variance) ** 0.5).tolist(), rel=0.06)
    assert len(results.record) == 20
    assert results.history(condition=results.arms[-1].condition).problem.targets["y"].sd == 0.06
    assert hm.compare(results, "targets.y.sd")["ratio"][0] > 1.3
    assert "Each value of targets.y.sd" in hm.write_report(results).read_text()
    schedules = run(tmp_path / "sizes", ["adaptive"], sweep={"runs_per_wave": [[14, 6], [6, 14], 10]}).waves
    assert schedules["runs"].tolist() == [14, 6, 6, 14, 10, 10]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sweep": {"targets.z.sd": [1]}}, "no problem has a target 'z'"),
        ({"sweep": {"targets.y.sd": [-1]}}, "not negative"),
        ({"sweep": {"simulator.steep": [1]}}, "no parameter 'steep'"),
        ({"sweep": {"branches.adaptive.depth": [1]}}, "no parameter 'depth'"),
        ({"sweep": {"emulator.depth": [1]}}, "must begin with"),
        ({"branches": {"adaptive": hm.Strategy(design=uniform)}}, "built-in strategy"),
        ({"branches": {"mine": exact}}, "hm.Strategy"),
        ({"problems": [LINE]}, "gives each a name"),
        ({"scores": {"nroy": len}}, "not that of a column"),
        ({"replicate": 3}, "Did you mean 'replicates'"),
    ],
)
def test_a_mistake_in_a_study_is_named(keys, message):
    with pytest.raises(hm.InputError, match=message):
        hm.Study(**{"problems": {"line": LINE}} | keys)


def test_own_scores_are_summarised_paired_and_added_later(tmp_path):
    branches = {
        "tight": hm.Strategy(emulator=exact),
        "wide": hm.Strategy(emulator=exact, parameters={"variance": 0.01}),
    }
    runs = len(run(tmp_path, branches, replicates=3).record)
    scores = {
        "width": lambda match: np.ptp(match.nroy.sample(300, seed=match.seed.number())["a"]),
        "faulty": lambda match: 1 / 0,
    }
    results = run(tmp_path, branches, replicates=3, scores=scores)
    assert len(results.record) == runs
    last = results.waves.query("wave == 2").pivot(index="replicate", columns="branch", values="width")
    summary, change = hm.summarise(results).query("wave == 2"), last["wide"] - last["tight"]
    assert np.allclose(summary[["width", "width_se"]], last.agg(["mean", "sem"]).T)
    assert np.allclose(hm.compare(results)[["width_change", "width_change_se"]], [change.mean(), change.sem()])
    assert results.waves["notes"].str.contains("The score faulty raised ZeroDivisionError").all()
    assert "width, change" in hm.write_report(results).read_text()


def test_a_true_input_survives_as_often_as_its_cut_off_says(tmp_path):
    branches = {"exact": hm.Strategy(emulator=exact), "again": hm.Strategy(emulator=exact, design=uniform)}
    keys = {"waves": 1, "runs_per_wave": 5, "replicates": 60, "cutoff": 1, "survivors": 20, "perfect_model": True}
    results = run(tmp_path, branches, replace(LINE, truth=None), **keys)
    row = hm.summarise(results).iloc[0]
    assert row["survived_low"] < 0.6827 < row["survived_high"] < 0.9
    assert hm.compare(results)["survived_change"][0] == 0
    assert len(results.record) == 60 * 6
    first = results.waves.iloc[0]
    assert (abs(results.history().problem.targets["y"].value - first["true a"]) < 0.03) == first["survived"]
    assert "True input survives" in hm.write_report(results).read_text()


def test_a_databases_true_row_is_left_out(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((21, 2)), columns=list(INPUTS))
    problem = replace(LINE, simulator=hm.Database(rows.assign(y=rows["a"])), truth=None)
    results = run(tmp_path, ["adaptive"], problem, waves=1, runs_per_wave=21, replicates=3, perfect_model=True)
    for (_, runs), true in zip(results.runs.groupby("replicate"), results.waves["true a"], strict=True):
        assert set(rows["a"]) - set(runs["a"]) == {true}


def test_the_ready_made_parts():
    def simulate(runs):
        return {"y": runs["a"] ** 3 + runs["a"] * runs["b"]}

    problem, points = (
        replace(LINE, simulator=simulate),
        pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"]),
    )
    for emulator, design, error in (
        ("polynomial_chaos", "largest_variance", 1e-9),
        ("neural_network", "most_doubt", 0.02),
    ):
        strategy = hm.Strategy(emulator=getattr(hm.plugins, emulator), design=getattr(hm.plugins, design))
        match = hm.history_match(problem, 2, 30, 1, strategy, survivors=100)
        assert np.abs(match.emulators["y"].predict(points)[0] - simulate(points)["y"]).mean() < error
        assert match.runs["a"].is_unique
        assert match.history.until(1).nroy.contains(match.runs[30:]).all()


def test_a_branch_that_sat_out_an_edit_of_a_score_is_scored_again(tmp_path):
    both = {"one": hm.Strategy(emulator=exact), "two": hm.Strategy(emulator=exact, design=uniform)}
    run(tmp_path, both, scores={"s": lambda match: 1})
    edited = {"s": lambda match: 2}
    alone = run(tmp_path, {"one": both["one"]}, scores=edited).waves
    assert set(alone["s"].dropna()) == {2}
    assert list(run(tmp_path, both, scores=edited).waves["s"]) == [2] * 4


def test_designs_that_leave_the_first_wave_to_the_default_share_its_runs(tmp_path):
    def corner(match, count, seed):
        return pd.DataFrame(np.random.default_rng(seed).random((count, 2)), columns=["a", "b"])

    designs = {"default": None, "later": uniform, "doubt": hm.plugins.most_doubt, "first": corner}
    results = run(tmp_path, {name: hm.Strategy(emulator=exact, design=each) for name, each in designs.items()})
    assert len(results.record) == 2 * 10 + 4 * 10


def test_a_design_on_a_database_takes_the_nearest_unused_rows(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((300, 2)), columns=["a", "b"]).eval("y = a")
    middle = hm.Strategy(emulator=exact, design=lambda match, count, seed: pd.DataFrame({"a": [0.5] * count, "b": 0.5}))
    runs = run(tmp_path, {"middle": middle}, hm.Problem(INPUTS, LINE.targets, hm.Database(rows))).runs
    assert set(runs["a"]) == set(rows["a"][np.hypot(rows["a"] - 0.5, rows["b"] - 0.5).nsmallest(20).index])


@pytest.mark.parametrize(
    ("problem", "strategy", "cause"),
    [
        (replace(LINE, truth=lambda runs: 2 * runs["a"]), {}, "differs from the runs of 'y' by more than noise"),
        (replace(LINE, truth=lambda runs: np.nan * runs["a"]), {}, "truth"),
        (LINE, {"parameters": {"variance": np.inf}}, "an infinite variance"),
        (LINE, {"design": lambda match, count, seed: pd.DataFrame()}, "1 to 10 inputs, not 0 rows"),
    ],
)
def test_what_would_give_nonsense_fails_with_its_cause(tmp_path, problem, strategy, cause):
    with pytest.raises(hm.HmstudyError, match=cause):
        run(tmp_path, {"own": hm.Strategy(emulator=exact, **strategy)}, problem)
