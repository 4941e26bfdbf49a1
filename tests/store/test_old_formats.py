"""Folders written by earlier versions open whole, predict the same, and can be carried on.

Those in formats/1 were written by commit 0cdf011, and are never made again.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.store.layout import TABLES
from hmstudy.study.file import load_study

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return shutil.copytree(Path(__file__).parent / "formats" / "1", tmp_path / "old")


def calls(old):
    return len((old.parent / "calls").read_text().splitlines())


def hmstudy(*arguments):
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.stderr


def assert_judges_as_it_did(folder, waves=None):
    results, expected = hm.load(folder), pd.read_csv(folder / "expected_implausibility.csv")
    for arm in results.arms:
        history = results.history(branch=arm.branch)
        implausibility = history.until(waves or len(history.waves)).nroy.implausibility(expected)
        assert implausibility == pytest.approx(expected[arm.branch].to_numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "waves", "runs"), [("finished", 4, 160), ("killed", 1, 26), ("saved", 1, 25), ("added", 2, 40)]
)
def test_a_folder_opens_whole_without_being_written_to(old, name, waves, runs):
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    results = hm.load(old / name)
    assert (len(results.waves), len(results.runs), len(results.samples)) == (waves, runs, 20 * waves)
    assert_judges_as_it_did(old / name)
    assert {path: path.read_bytes() for path in old.rglob("*") if path.is_file()} == before


def test_a_finished_study_is_extended(old):
    before = hm.load(old / "finished")
    tables = {name: before.table(name) for name in TABLES}
    (study := old / "more.toml").write_text(before.study_text.replace("waves = 2", "waves = 3"))
    after = hm.run_study(study, old / "finished", cpus=0)
    assert (len(after.waves), after.provenance["format_version"]) == (6, 2)
    for name, table in tables.items():
        pd.testing.assert_frame_equal(after.table(name, wave=[1, 2]), table)
    assert_judges_as_it_did(old / "finished", waves=2)


def test_a_killed_study_makes_only_the_runs_that_it_lacks(old):
    before = hm.load(old / "killed").runs
    after = hm.run_study(old / "study.toml", old / "killed", cpus=0)
    assert (after.complete, len(after.runs), calls(old)) == (True, 40, 14)
    pd.testing.assert_frame_equal(after.runs[:26], before)
    assert_judges_as_it_did(old / "killed", waves=1)
    assert not (old / "killed" / "journal").exists()


def test_an_edit_to_the_simulator_of_an_old_study_is_still_noticed(old):
    (old / "model.py").write_text((old / "model.py").read_text().replace("3 * a", "2 * a"))
    with pytest.raises(hm.InputError, match="--same-simulator"):
        hm.run_study(old / "study.toml", old / "killed", cpus=0)
    assert len(hm.load(old / "killed").runs) == 26


@pytest.mark.parametrize("bound", [False, True])
def test_a_saved_match_carries_its_unfinished_wave_on(old, bound):
    problem, before = load_study(old / "study.toml").problems["toy"], hm.HistoryMatch.load(old / "saved").runs
    if bound:
        hm.history_match(problem, 2, 20, survivors=20, folder=old / "saved")
    else:
        hm.HistoryMatch.load(old / "saved", problem.simulator).run(1, 20).save(old / "saved")
    after = hm.HistoryMatch.load(old / "saved")
    assert (len(after.runs), calls(old)) == (40, 15)
    pd.testing.assert_frame_equal(after.runs[:25], before)
    assert_judges_as_it_did(old / "saved", waves=1)


@pytest.mark.parametrize("lost", [None, "waves.parquet"])
def test_a_match_of_added_runs_takes_more(old, lost):
    before = hm.load(old / "added").runs
    before[["a", "b", "y"]].assign(a=-before["a"]).head(10).to_csv(old / "more.csv")
    if lost:
        (old / "added" / lost).unlink()
    hmstudy("add", old / "study.toml", old / "more.csv", "--out", old / "added", "--no-report")
    after = hm.load(old / "added")
    assert list(after.waves["runs"]) == [25, 15, 10]
    pd.testing.assert_frame_equal(after.runs.loc[:39, list(before)], before)
    if not lost:
        assert_judges_as_it_did(old / "added", waves=2)


def test_a_database_that_was_cut_short_is_finished(old):
    file, before = old / "database" / "runs.parquet", pd.read_parquet(old / "database" / "runs.parquet")
    hmstudy("database", old / "study.toml", file, "--runs", 15, "--cpus", 0)
    after = pd.read_parquet(file)
    assert (list(after["run"]), calls(old)) == (list(range(1, 16)), 3)
    pd.testing.assert_frame_equal(after[:6], before)
    assert [path.name for path in file.parent.iterdir()] == ["runs.parquet"]
