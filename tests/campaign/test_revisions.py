"""A problem that changes while its match keeps every run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from models import UNIT, box, hills, scored
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
INPUTS = box("abc") | {"d": hm.Input(0.25, 0.25)}
FIRST = hm.Problem(INPUTS, {"y": hm.Target(1.5, 0.03), "later": hm.Target(1.5, 0.5)}, hills)
REVISIONS = {
    "an observation": {"targets": FIRST.targets | {"y": hm.Target(0.9, 0.03)}},
    "its errors": {"targets": FIRST.targets | {"y": hm.Target(1.5, 0.03, 0.1)}},
    "a stored output becomes a target": {"targets": FIRST.targets | {"z": hm.Target(0.2, 0.05)}},
    "a target is dropped": {"targets": {"y": FIRST.targets["y"]}},
    "a range is widened": {"inputs": INPUTS | {"b": hm.Input(-0.2, 1.1)}},
    "a range is narrowed": {"inputs": INPUTS | {"b": hm.Input(0.3, 0.8)}},
    "an input is freed": {"inputs": INPUTS | {"d": UNIT}},
    "a constraint": {"constraints": ["a < b"]},
}


@pytest.fixture(scope="module")
def first():
    return hm.history_match(FIRST, 2, 30, seed=1)


def copy_of(match):
    return hm.HistoryMatch.of(match.history)


@pytest.mark.parametrize("change", REVISIONS)
def test_a_revision_is_like_a_new_match_given_the_same_runs(first, change):
    problem = replace(FIRST, **REVISIONS[change])
    match, fresh = copy_of(first).revise(problem), hm.HistoryMatch(problem, 2).add(first.runs)
    (size, kept, _), (new_size, new_kept, _) = (scored(each, problem, count=1_000_000) for each in (match, fresh))
    assert size == pytest.approx(new_size, rel=0.1)
    assert kept == pytest.approx(new_kept, abs=0.01)
    assert kept > 0.98
    assert match.runs[["run", "a", "y", "z", "wave"]].equals(first.runs[["run", "a", "y", "z", "wave"]])
    assert match.waves.head(2).equals(first.waves)


@pytest.mark.parametrize("limits", [hm.Input(0.5, 0.52), hm.Input(0.6, 0.6)])
def test_runs_outside_a_narrow_or_fixed_range_still_teach(first, limits, tmp_path):
    problem = replace(FIRST, inputs=INPUTS | {"b": limits})
    match = copy_of(first).revise(problem)
    size, kept, perfect = scored(match, problem)
    assert kept > 0.99
    assert size < 1.1 * perfect
    assert match.nroy.volume().value == pytest.approx(size, rel=0.1)
    for points in (match.nroy.sample(200), match.run(1, 20).runs.tail(20), hm.posterior(match, n=100).sample):
        assert points["b"].between(limits.low, limits.high).all()
    assert not match.nroy.contains(match.nroy.sample(50).assign(b=0.55)).any()
    assert hm.sobol(match, "y", points=512).loc["b", "total"] < 0.005
    assert "Not shown" not in match.report(tmp_path / "report.html").read_text()


def test_an_added_input_needs_the_value_that_it_had(tmp_path):
    match = hm.history_match(replace(FIRST, inputs=box("abc")), 1, 30, 1, folder=tmp_path)
    problem = replace(FIRST, inputs=box("abcd"), simulator=lambda runs: hills(runs))
    with pytest.raises(hm.InputError, match="'d' is new"):
        match.revise(problem)
    assert scored(match.revise(problem, earlier={"d": 0.25}), problem)[1] > 0.99
    assert (match.runs["d"] == 0.25).all()
    size, kept, perfect = scored(match.run(2, 30), problem)
    assert kept > 0.99
    assert size < 1.15 * perfect
    again = hm.history_match(problem, 3, 30, folder=tmp_path)
    pd.testing.assert_frame_equal(again.runs, match.runs)
    assert again.propose().equals(match.propose())


def test_a_choice_is_added_and_another_dropped():
    def simulate(a, b, s):
        return {"y": a + b + {"p": 0, "q": 0.3, "r": -0.4}[s]}

    problem = hm.Problem(box("ab") | {"s": hm.Input.choice(["p", "q"])}, {"y": hm.Target(1, 0.05)}, simulate)
    match = hm.history_match(problem, 1, 30, 1).revise(
        replace(problem, inputs=box("ab") | {"s": hm.Input.choice(["r", "q"])})
    )
    assert set(match.run(1, 30).runs["s"][30:]) == set(match.nroy.sample(100)["s"]) == {"q", "r"}
    assert set(match.runs["s"][:30]) == {"p", "q"}


def test_revisions_are_stored_reported_and_undone(first, tmp_path):
    first.save(tmp_path)
    second, third = (replace(FIRST, **REVISIONS[name]) for name in ("its errors", "a range is narrowed"))
    with pytest.raises(hm.InputError, match="hmstudy revise"):
        hm.HistoryMatch(second, folder=tmp_path)
    match = hm.HistoryMatch.load(tmp_path).revise(second).run(1, 10).revise(third)
    match.save(tmp_path)
    stored = hm.HistoryMatch(third, folder=tmp_path)
    assert stored.waves.equals(match.waves)
    assert hm.load(tmp_path).waves["kind"].tolist() == ["adaptive", "adaptive", "revision", "adaptive", "revision"]
    assert hm.load(tmp_path).runs["run"].tolist() == list(range(1, 71))
    assert scored(stored, third) == scored(match, third)
    assert hm.nroy_ranges(stored, 2).equals(hm.nroy_ranges(first))
    page = hm.write_report(tmp_path).read_text()
    assert "the input b was 0 to 1, and is now 0.3 to 0.8" in page
    assert "is now 1.5, sd 0.03, discrepancy sd 0.1" in page
    for table in tmp_path.glob("*.parquet"):
        table.unlink()
    assert hm.load(tmp_path).waves["nroy"].tolist() == match.waves["nroy"].tolist()
    assert stored.undo().empty
    assert hm.HistoryMatch.load(tmp_path).problem.targets == stored.problem.targets == second.targets


def test_a_target_that_was_not_stored_waits_for_its_values(first, tmp_path):
    first.save(tmp_path)
    problem = replace(FIRST, targets=FIRST.targets | {"sum": hm.Target(1, 0.02)})
    with pytest.warns(hm.MatchWarning, match="No run so far has 'sum'"):
        match = hm.HistoryMatch(FIRST, folder=tmp_path).revise(problem)
    match.add(first.runs.assign(sum=first.runs["a"] + first.runs["b"]))
    for each in (match, hm.HistoryMatch.load(tmp_path)):
        assert (each.runs["status"] == "ok").sum() == len(each.runs) == 60
        assert each.waves["nroy"][:2].equals(first.waves["nroy"])
        assert each.nroy.sample(100).eval("abs(a + b - 1)").max() < 0.07


def test_an_interrupted_waves_runs_join_the_revision(tmp_path):
    calls = []

    def simulate(a, b, c):
        if len(calls) == 36:
            calls.append(a)
            raise KeyboardInterrupt
        calls.append(a)
        return hills({"a": a, "b": b, "c": c})

    problem = hm.Problem(box("abc"), FIRST.targets, simulate)
    with pytest.raises(KeyboardInterrupt):
        hm.history_match(problem, 2, 30, 1, folder=tmp_path)
    match = hm.HistoryMatch(problem, folder=tmp_path).revise(replace(problem, **REVISIONS["an observation"]))
    assert len(calls) == 37
    assert match.waves["runs"].tolist() == [30, 6]
    assert hm.load(tmp_path).runs["a"].tolist() == calls[:36]


def test_a_stored_series_becomes_a_field_and_keeps_its_coordinates():
    days = np.arange(8.0)

    def simulate(runs):
        return {"y": runs["a"] + runs["b"], "flow": runs[["a"]].to_numpy() * np.exp(-runs[["b"]].to_numpy() * days)}

    problem, truth = hm.Problem(box("ab"), {"y": hm.Target(1, 0.1)}, simulate), pd.DataFrame({"a": [0.7], "b": 0.3})
    flow = hm.Field(simulate(truth)["flow"][0], at=days, sd=0.02)
    match = hm.history_match(problem, 1, 30, 1).revise(replace(problem, targets={"flow": flow}))
    assert match.nroy.contains(truth)[0]
    assert match.nroy.volume().value < 0.03
    with pytest.raises(hm.InputError, match="other coordinates"):
        match.revise(replace(problem, targets={"flow": hm.Field(flow.observed, at=days + 1, sd=0.02)}))


def test_a_value_that_was_missing_is_data_again():
    problem = hm.Problem(box("ab"), {"y": hm.Target(0.5, 0.1)}, lambda runs: np.maximum(runs["a"], 0.3), missing=[0.3])
    match = hm.history_match(problem, 1, 20, 1)
    assert match.runs["y"].isna().any()
    assert (match.revise(replace(problem, missing=[])).runs["status"] == "ok").all()
    assert match.runs["y"].min() == 0.3


@pytest.mark.parametrize(
    ("inputs", "message"),
    [(box("ab"), "cannot be dropped"), (INPUTS | {"a": hm.Input.choice(["p", "q"])}, "is a choice")],
)
def test_a_revision_that_the_runs_cannot_serve_changes_nothing(first, inputs, message):
    match = copy_of(first)
    with pytest.raises(hm.InputError, match=message):
        match.revise(replace(FIRST, inputs=inputs))
    assert match.history is first.history


STUDY = """replicates = {replicates}
waves = {waves}
runs_per_wave = 20
branches = ["adaptive", "regression", "gp2"]
survivors = 100
[inputs]
a = [0, 1]
b = {b}
{more}
[targets]
y = {{ value = {value}, sd = 0.05 }}
[simulator]
function = "model.py:simulate"
"""


def test_a_study_is_revised_where_each_match_stands(tmp_path):
    study, out = tmp_path / "study.toml", tmp_path / "out"
    (tmp_path / "model.py").write_text("def simulate(runs):\n    return runs['a'] + runs['b'] ** 2\n")
    study.write_text(STUDY.format(replicates=2, waves=1, b=[0, 1], more="", value=1))
    hm.run_study(study, out, cpus=0)
    study.write_text(STUDY.format(replicates=2, waves=2, b=[0, 1], more="", value=1))
    before = hm.run_study(study, out, cpus=0, only=[1])
    runs, waves = before.runs, before.waves
    (tmp_path / "model.py").write_text("def simulate(runs):\n    return runs['a'] + runs['b'] ** 2 + runs['c']\n")
    study.write_text(STUDY.format(replicates=3, waves=3, b=[0.2, 0.9], more="c = [0, 1]", value=1.2))
    with pytest.raises(hm.InputError, match="hmstudy revise"):
        hm.run_study(study, out, cpus=0)
    with pytest.raises(hm.InputError, match="earlier"):
        hm.revise_study(study, out, cpus=0)
    study.write_text(study.read_text() + "[earlier]\nc = 0\n")
    outcome = CliRunner().invoke(app, ["revise", str(study), "--out", str(out), "--cpus", "0", "--no-report"])
    assert outcome.exit_code == 0, outcome.output
    revised = hm.load(out)
    assert revised.runs[list(runs)].equals(runs)
    assert revised.waves.query("kind != 'revision'")["nroy"].tolist() == waves["nroy"].tolist()
    assert revised.waves.query("kind == 'revision'").groupby("replicate")["wave"].agg(set).tolist() == [{3}, {2}]
    after = hm.run_study(study, out, cpus=0)
    assert after.complete
    assert (after.waves.groupby(["branch", "replicate"])["total_runs"].max() == 60).all()
    for replicate in (1, 2, 3):
        sample = after.history(replicate=replicate).nroy.sample(100, seed=0)
        assert sample["b"].between(0.2, 0.9).all()
        assert sample.eval("abs(a + b ** 2 + c - 1.2)").median() < 0.1
    assert "Not shown" not in hm.write_report(after).read_text()


def test_a_database_is_narrowed_and_widened_again(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((3000, 3)), columns=list("abc"))
    problem = hm.Problem(box("abc"), FIRST.targets, hm.Database(rows.assign(**hills(rows))))
    match = hm.history_match(problem, 1, 30, 1, folder=tmp_path)
    match.revise(replace(problem, inputs=box("abc") | {"b": hm.Input(0.4, 0.5)})).run(1, 5)
    assert match.nroy.volume().points == pytest.approx(rows["b"].between(0.4, 0.5).sum(), abs=3)
    assert match.runs["b"][30:].between(0.4, 0.5).all()
    assert match.revise(problem).nroy.volume().points == hm.HistoryMatch.load(tmp_path).nroy.volume().points == 3000


@pytest.mark.parametrize("strategy", ["regression", "gp1"])
def test_no_strategy_rules_out_what_a_revision_has_just_opened(strategy):
    match = hm.history_match(FIRST, 2, 30, 1, strategy)
    for change in ({"d": UNIT}, {"b": hm.Input(0, 2)}):
        problem = replace(FIRST, inputs=INPUTS | change)
        assert scored(revised := copy_of(match).revise(problem), problem)[1] > 0.98
        assert scored(revised.run(1, 40), problem)[1] > 0.9


def test_an_earlier_value_is_never_overruled(first):
    with pytest.raises(hm.InputError, match="other values under that name"):
        copy_of(first).revise(replace(FIRST, inputs=INPUTS | box("z")), earlier={"z": 0})
    match = copy_of(first).revise(problem := replace(FIRST, inputs=INPUTS | box("Z")), earlier={"Z": 0.5})
    assert (match.runs["Z"] == 0.5).all()
    with pytest.raises(hm.InputError, match="undo that revision"):
        match.revise(problem, earlier={"Z": 0})
    with pytest.raises(hm.InputError, match="renamed"):
        copy_of(first).revise(replace(FIRST, inputs=box("aBcd")))
