import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

PROBLEM = hm.Problem({"a": hm.Input(-1, 1), "k": hm.Input(1e-3, 1, scale="log")}, {"y": hm.Target(-3, sd=0.1)})
STUDY = '[inputs]\na = [-1, 1]\nk = { low = 1e-3, high = 1, scale = "log" }\n[targets]\ny = { value = -3, sd = 0.1 }'
POINTS = PROBLEM.space.from_cube(np.random.default_rng(0).uniform(-1, 1, (500, 2)))


def finish(design):
    return design.assign(y=np.sin(2 * design["a"]) + np.log(design["k"]))


@pytest.fixture(scope="module")
def first_wave():
    match = hm.HistoryMatch(PROBLEM, seed=1)
    return match.add(finish(match.propose(20))).history


@pytest.fixture
def match(first_wave):
    return hm.HistoryMatch.of(first_wave)


def test_proposing_and_adding_is_the_match_that_a_simulator_makes(match):
    design = match.propose(20)
    assert design.equals(match.propose(20))
    assert match.nroy.contains(design).all()
    match.add(finish(design))
    whole = hm.history_match(hm.Problem(PROBLEM.inputs, PROBLEM.targets, finish), 2, 20, seed=1)
    pd.testing.assert_frame_equal(match.runs, whole.runs[list(match.runs)])
    assert list(match.waves["nroy"]) == pytest.approx(list(whole.waves["nroy"]))


@pytest.mark.parametrize("digits", [None, "%.6g", "%.3g", "%.4f"])
def test_the_same_runs_in_any_order_and_to_fewer_digits_are_not_counted_twice(match, tmp_path, digits):
    match.runs[["y", "k", "a"]][::-1].to_csv(tmp_path / "again.csv", float_format=digits)
    with pytest.warns(hm.MatchWarning, match="All 20 runs were added before"):
        match.add(tmp_path / "again.csv")
    assert len(match.waves) == 1


def test_a_growing_table_gives_only_its_new_rows(match):
    with pytest.warns(hm.MatchWarning, match="20 of 30 runs were added before"):
        match.add(pd.concat([match.runs.astype({"a": "float32"}), finish(POINTS[:10])]))
    assert list(match.waves["runs"]) == [20, 10]
    assert list(match.runs["run"]) == list(range(1, 31))


def test_any_ensemble_serves(match):
    runs = finish(match.propose(12).assign(a=lambda design: design["a"].mask(design.index == 0, 1.05)))
    runs = runs.assign(y=runs["y"].mask(runs.index == 1), member="P1", status="whatever").drop(index=[4, 5])
    with pytest.warns(hm.MatchWarning, match=r"1 run\(s\) lie outside the ranges, at most by 2.5% of a's"):
        match.add(runs.rename(columns={"k": " K"}))
    added = match.runs[match.runs["wave"] == 2]
    assert list(added["run"]) == list(runs["run"])
    assert list(added["status"]) == ["ok", "failed"] + ["ok"] * 8
    assert match.nroy.sample(200, seed=1)["a"].max() <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda runs: runs.assign(a=runs["a"] * 100),
            "column 'a', row 1 .*far outside the range -1 to 1. Are the units",
        ),
        (lambda runs: runs.assign(k=runs["k"] / 1e4), "column 'k'.*Are the units"),
        (lambda runs: runs.assign(k=np.log(runs["k"])), "column 'k'.*Is it a logarithm"),
        (lambda runs: runs.assign(a=runs["a"].mask(runs.index == 2)), "column 'a', row 3: nan cannot be an input"),
        (lambda runs: runs.drop(columns="y"), "no column 'y'"),
        (lambda runs: runs.assign(y="high"), "column 'y', row 1: 'high' is not a number"),
        (lambda runs: pd.concat([runs, -runs["a"]], axis=1), "2 columns match 'a'"),
        (lambda runs: runs.head(0), "0 rows"),
        (lambda runs: runs.iloc[np.zeros(200_001, int)], "limit is 1 to 200,000"),
    ],
)
def test_a_table_that_cannot_be_right_changes_nothing(match, change, message):
    with pytest.raises(hm.InputError, match=message):
        match.add(change(finish(POINTS[:10])))
    assert len(match.runs) == 20


@pytest.mark.parametrize(
    "join",
    [lambda design: pd.concat([design, finish(design)], axis=1), lambda design: finish(design).to_dict("records")],
)
def test_outputs_may_be_joined_to_a_design_in_any_usual_way(match, join):
    design = match.propose(8)
    added = match.add(join(design)).runs.tail(8).reset_index(drop=True)
    assert added[[*design, "y"]].equals(finish(design))


def test_a_used_up_database_is_named_as_the_reason_to_stop():
    problem = hm.Problem(PROBLEM.inputs, PROBLEM.targets, hm.Database(finish(POINTS[:40])))
    with pytest.warns(hm.MatchWarning, match="database has no unused row"):
        assert len(hm.history_match(problem, 2, 40, seed=1).waves) == 1


def test_a_wave_can_be_taken_back(match):
    design = match.propose(10)
    taken = match.add(finish(design)).undo()
    assert taken[list(design)].equals(design)
    assert match.propose(10).equals(design)


def test_a_saved_match_predicts_and_proposes_the_same_in_a_new_process(match, tmp_path):
    match.save(tmp_path / "match")
    POINTS.to_parquet(tmp_path / "points.parquet")
    program = (
        "import sys, hmstudy as hm, numpy as np, pandas as pd\n"
        "match = hm.HistoryMatch.load('match')\n"
        "np.save('predicted', match.emulators['y'].predict(pd.read_parquet('points.parquet')))\n"
        "match.propose(10).to_parquet('design.parquet')\n"
        "assert not {'ray', 'plotly'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "predicted.npy"), match.emulators["y"].predict(POINTS))
    assert pd.read_parquet(tmp_path / "design.parquet").equals(match.propose(10))
    assert {file.suffix for file in (tmp_path / "match").rglob("[!.]*")} == {"", ".arrows", ".json", ".parquet"}


def test_another_match_is_not_saved_over(match, tmp_path):
    match.save(tmp_path)
    with pytest.raises(hm.InputError, match="seed"):
        hm.HistoryMatch(PROBLEM, seed=2).save(tmp_path)


def test_an_interrupted_match_keeps_its_runs_and_carries_on(tmp_path):
    made = []

    def slow(a, k):
        made.append(a)
        if len(made) == 18:
            raise KeyboardInterrupt
        return np.sin(2 * a) + np.log(k)

    problem = hm.Problem(PROBLEM.inputs, PROBLEM.targets, hm.Function(slow, batch=False))
    with pytest.raises(KeyboardInterrupt) as stopped:
        hm.history_match(problem, 2, 12, seed=1)
    assert list(stopped.value.match.runs["wave"]) == [1] * 12 + [2] * 5
    stopped.value.match.save(tmp_path)
    resumed = hm.HistoryMatch.load(tmp_path, problem.simulator).run()
    assert len(made) == 25
    pd.testing.assert_frame_equal(resumed.runs, hm.history_match(problem, 2, 12, seed=1).runs)


def test_runs_too_few_to_fit_are_kept_for_the_next_to_join():
    match = hm.HistoryMatch(hm.Problem(PROBLEM.inputs, PROBLEM.targets, finish), seed=1)
    with pytest.raises(hm.HmstudyError, match="too few"):
        match.run(1, 3)
    assert len(match.runs) == 3
    assert list(match.add(finish(POINTS[:10])).waves["runs"]) == [13]


def test_the_commands_carry_a_match_from_one_call_to_the_next(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far.toml").write_text("runs_per_wave = 20\n" + STUDY)

    def hmstudy(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, arguments, stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    designs = []
    for wave in "12":
        designs.append(hmstudy("propose", "far.toml").stdout)
        finish(pd.read_csv(io.StringIO(designs[-1]))).to_csv(wave, sep=";", decimal=",")
        assert f"Wave {wave}: 20 runs added" in hmstudy("add", "far.toml", wave, "--no-report").stderr
    assert "added before" in hmstudy("add", "far.toml", "-", stdin=(tmp_path / "1").read_text()).stderr
    assert list(hm.load("reports/far").waves["total_runs"]) == [20, 40]

    hmstudy("undo", "far.toml")
    assert hmstudy("propose", "far.toml").stdout == designs[1]
    hmstudy("add", "far.toml", "reports/far/undone-1-wave2.csv", "--no-report")
    assert list(hm.load("reports/far").runs["run"]) == list(range(1, 41))

    (tmp_path / "far.toml").write_text(STUDY.replace("-3", "-2"))
    assert "targets.y.value was -3" in hmstudy("propose", "far.toml", status=1).stderr
    hmstudy("init")
    assert "would be overwritten" in hmstudy("init", status=1).stderr
