"""The tree of branches and sweeps: the right work, done once."""

import re

import pandas as pd
import pytest
from toy_study import assert_same

import hmstudy as hm
from hmstudy.matching.history import History
from hmstudy.study import job
from hmstudy.study.file import load_study
from hmstudy.study.launch import Launch

PAPER = ["regression", "gp1", "gp2", "gp3", "gp4"]


@pytest.fixture
def fits(monkeypatch):
    """The waves that were really analysed."""
    made, analyse = [], job.analyse_wave
    monkeypatch.setattr(job, "analyse_wave", lambda *arguments: made.append(analyse(*arguments)) or made[-1])
    return made


def work_left(toy):
    text = Launch.of(toy.path, toy.out, None, ()).describe_work()
    return tuple(map(int, re.search(r"left to do +(\d+) waves to fit +(\d+) simulator runs", text).groups()))


def test_gp_k_shares_the_runs_of_regression_at_wave_k_and_no_later(toy, fits):
    results = toy.change(waves=4, branches=PAPER).run()

    def inputs(branch, wave):
        return results.table("runs", branch=branch, wave=wave)[["a", "b", "y"]]

    for k in range(1, 5):
        for wave in range(1, 5):
            assert inputs(f"gp{k}", wave).equals(inputs("regression", wave)) == (wave <= k)
    assert len(results.waves) == 20
    assert sorted(wave.kind for wave in fits) == ["gp"] * 10 + ["regression"] * 4
    assert len(toy.log) == (4 + 3 + 2 + 1) * 20


@pytest.mark.parametrize("branch", ["gp2", "adaptive"])
def test_a_branch_of_a_study_equals_the_same_match_made_alone(toy, branch):
    results = toy.change(waves=3, replicates=2, branches=["regression", "gp2", "adaptive"]).run()
    study = load_study(toy.path)
    problem = study.problems["toy"]
    alone = History.start(problem, study.settings(branch), study.seed, replicate=2)
    alone = hm.HistoryMatch.of(alone).run(3, 20).history

    stored = results.history("toy", branch, 2)
    pd.testing.assert_frame_equal(stored.runs, alone.runs, check_exact=True)
    assert [wave.volume for wave in stored.waves] == [wave.volume for wave in alone.waves]
    assert not stored.runs["a"].equals(results.history("toy", branch, 1).runs["a"])


def test_a_sweep_does_shared_work_once_and_says_so_beforehand(toy, fits):
    toy.change(more="[sweep]\ncutoff = [2.5, 3]\nwaves = [1, 2]")
    assert work_left(toy) == (4, 60)
    assert not toy.out.exists()

    waves = toy.run().waves
    assert (len(fits), len(toy.log)) == (4, 60)
    assert waves.groupby(["cutoff", "waves"]).size().to_dict() == {(2.5, 1): 1, (2.5, 2): 2, (3, 1): 1, (3, 2): 2}
    first = waves.query("wave == 1 and waves == 1").set_index("condition")["nroy"]
    assert first["cutoff=2.5, waves=1"] < first["cutoff=3, waves=1"]
    assert work_left(toy) == (0, 0)


def test_more_values_branches_waves_and_replicates_compute_only_what_is_new(toy, twin, fits):
    toy.change(branches=["regression"], more="[sweep]\ndegree = [1]").run()
    larger = {"waves": 3, "replicates": 2, "branches": ["regression", "gp2"], "more": "[sweep]\ndegree = [1, 2]"}
    done = len(fits), len(toy.log)
    promised = work_left(toy.change(**larger))
    extended = toy.run()
    assert (len(fits) - done[0], len(toy.log) - done[1]) == promised

    so_far = len(fits)
    assert_same(extended, twin.change(**larger).run())
    assert (len(fits) - so_far, len(twin.log)) == (so_far, len(toy.log))


def test_conditions_share_random_numbers(tmp_path):
    path = tmp_path / "noise.toml"
    path.write_text('problems = ["f1"]\nbranches = ["regression"]\nwaves = 1\n[sweep]\nnoise = [0, 1, 2]')
    runs = hm.run_study(path, tmp_path / "out", cpus=0).runs
    [output] = hm.builtin_problem("f1").targets
    none, some, double = (runs.loc[runs["condition"] == f"noise={n}", output].to_numpy() for n in range(3))
    assert double - none == pytest.approx(2 * (some - none))
    assert (some - none).std() == pytest.approx(0.05, rel=0.2)


def test_an_empty_space_ends_a_match_and_completes_the_study(toy):
    results = toy.change(value=500, waves=3, branches=["regression", "gp2"]).run()
    assert results.waves[["wave", "nroy", "status"]].to_numpy().tolist() == [[1, 0, "empty"]] * 2
    assert results.complete
    assert results.failures.empty
    assert toy.change(branches=["regression", "gp2", "gp3"]).run().complete
    assert len(toy.log) == 20
