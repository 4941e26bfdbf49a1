import subprocess
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from toy_study import Toy, wait_for
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app


def hmstudy(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("finished"), replicates=2, branches=["regression", "adaptive"])
    toy.run()
    return toy


@pytest.fixture
def points(tmp_path):
    (path := tmp_path / "points.csv").write_text("id, B ,a\n=cmd(),1,0.17\n007,10,0.5\nthird,1.1,0.9\n")
    return path


def test_run_prints_the_reports_path_and_nothing_else_on_standard_output(toy, monkeypatch):
    monkeypatch.chdir(toy.folder)
    outcome = hmstudy("run", "toy.toml", "--cpus", 0, "--replicates", 2)
    report = toy.folder / "reports" / "toy" / "report.html"
    assert (outcome.exit_code, outcome.stdout) == (0, f"{report}\n")
    assert "complete; 2 of 2 matches" in outcome.stderr
    assert f"{100 * hm.load(report.parent).waves.query('wave == 2')['nroy'].mean():.3g}%" in outcome.stderr

    report.unlink()
    (toy.folder / "model.py").unlink()
    assert hmstudy("report", report.parent).exit_code == 0
    assert report.exists()


def test_a_replicate_that_fails_for_good_is_in_the_table_the_report_and_the_exit_status(toy, finished):
    toy.change(replicates=2).tell("fail", " ".join(map(str, hm.load(finished.out).table("runs", replicate=2).run_seed)))
    outcome = hmstudy("run", toy.path, "--out", toy.out, "--cpus", 0)
    assert outcome.exit_code == 1
    assert "toy gp1, replicate 2, wave 1" in outcome.stderr
    assert "no licence [/bold]" in outcome.stderr
    assert "no licence" in (toy.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "{folder}"], "holds no results"),
        (["report", "{folder}/absent"], "holds no results"),
        (["run", "{folder}/absent.toml"], "no such study file"),
        (["run", "{path}", "--out", "{path}"], "could not write to"),
        (["run", "{path}", "--only", "9"], "no replicate 9"),
        (["database", "{path}"], "give a file and --runs"),
        (["screen", "{out}", "{path}"], "toy.toml"),
        (["size", "{out}", "--branch", "gp9"], "no branch 'gp9'; it has 'adaptive', 'regression'"),
        (["size", "{out}", "--replicate", "3"], "no replicate 3"),
        (["size", "{out}", "--wave", "3"], "no wave 3"),
    ],
)
def test_a_mistake_gets_one_message(finished, arguments, message):
    outcome = hmstudy(*(word.format(**vars(finished)) for word in arguments))
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert message in outcome.stderr


def test_screen_passes_every_column_through_and_says_which_match_it_used(finished, points):
    for options, branch, replicate, wave in [
        ([], "adaptive", 1, 2),
        (["--branch", "regression", "--replicate", 2, "--wave", 1], "regression", 2, 1),
    ]:
        outcome = hmstudy("screen", finished.out, points, *options)
        table = pd.read_csv(StringIO(outcome.stdout))
        nroy = hm.load(finished.out).history("toy", branch, replicate).until(wave).nroy
        assert table["id"].tolist() == ["'=cmd()", "007", "third"]
        assert np.allclose(table["implausibility"], nroy.implausibility(table))
        assert table["nroy"].tolist() == nroy.contains(table).tolist()
        assert f"toy {branch}, replicate {replicate}, wave {wave}" in outcome.stderr


def test_screen_names_a_bad_row_and_leaves_no_half_written_file(finished, points, tmp_path):
    points.write_text("a,b\n0,1\n0,-1\n")
    outcome = hmstudy("screen", finished.out, points, "--output", tmp_path / "out.csv")
    assert "points.csv: column 'b', row 3: -1.0 must be above 0" in outcome.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["points.csv"]
    assert "exists" in hmstudy("screen", finished.out, points, "--output", points).stderr


def test_size_agrees_with_the_stored_estimate(finished):
    stored = hm.load(finished.out).history().waves[-1].volume
    outcome = hmstudy("size", finished.out, "--points", "1e5")
    assert float(outcome.stdout.partition("%")[0]) / 100 == pytest.approx(stored.value, rel=0.3)
    assert "from 100,000 points" in outcome.stdout


def test_database_writes_the_file_that_it_names(toy):
    outcome = hmstudy("database", toy.path, toy.folder / "runs.parquet", "--runs", 12, "--cpus", 0)
    assert len(pd.read_parquet(outcome.stdout.strip())) == 12


def test_status_follows_a_run_and_a_dead_writer_does_not_block(toy):
    toy.change(replicates=500).tell("pause", 0.01)
    driver = toy.start("--cpus", "0")
    try:
        wait_for(lambda: len(toy.log) > 45)
        during = hmstudy("status", toy.out).stdout
    finally:
        driver.kill()
        driver.wait()
    assert "toy: running" in during
    assert "2/2" in during
    assert "toy: unfinished" in hmstudy("status", toy.out).stdout
    assert toy.run(replicates=2).complete


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [
        (["--help"], "numpy pyarrow pandas scipy numba ray plotly"),
        (["status", "{out}"], "pandas scipy numba ray plotly"),
        (["screen", "{out}", "{points}"], "ray plotly"),
        (["run", "{path}", "--out", "{out}", "--no-report"], "ray plotly"),
    ],
)
def test_commands_import_nothing_heavy_that_they_do_not_need(finished, points, arguments, spared):
    words = [word.format(**vars(finished), points=points) for word in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "hmstudy", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & set(spared.split())
