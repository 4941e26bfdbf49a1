"""Interruptions, crashes, full disks and lost files cost no finished run."""

import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from failing_disk import full_disk
from toy_study import assert_same, wait_for
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.store.layout import TABLES

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

SQUARE = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
PROBLEM = hm.Problem(SQUARE, {"y": hm.Target(1, sd=0.05)}, lambda a, b: a + b)
STUDY = "waves = 1\nruns_per_wave = 20\n[inputs]\na = [0, 1]\nb = [0, 1]\n[targets]\ny = { value = 1, sd = 0.05 }\n"
MODEL = """
import os, signal, sys, time

def simulate(a, b):
    with open(os.environ["CALLS"], "a+") as log:
        log.seek(0)
        made = len(log.readlines())
    if made == int(os.environ.get("STOP_AFTER", -1)):
        try:
            os.kill(int(os.environ.get("VICTIM", os.getpid())), getattr(signal, os.environ["SIGNAL"]))
            time.sleep(60)
        except BaseException:
            if not os.environ.get("SWALLOW"):
                raise
            return float("nan")
    time.sleep(0.02 * (made > 2))
    with open(os.environ["CALLS"], "a") as log:
        log.write(f"{a}\\n")
    return a + b
"""
SCRIPT = """
import hmstudy as hm
from model import simulate

problem = hm.Problem({"a": hm.Input(0, 1), "b": hm.Input(0, 1)}, {"y": hm.Target(1, sd=0.05)}, simulate)
hm.history_match(problem, waves=1, runs_per_wave=20, folder="out")
"""
COMMAND = ["-m", "hmstudy", "run", "study.toml", "--out", "out", "--no-report", "--cpus", "0"]


def hmstudy(*arguments, status=0):
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.stderr
    return outcome


def table(count, seed):
    return pd.DataFrame(np.random.default_rng(seed).random((count, 2)), columns=["a", "b"]).eval("y = a + b")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "elsewhere.toml").write_text('name = "study"\n' + STUDY)
    (tmp_path / "study.toml").write_text(STUDY + '[simulator]\nfunction = "model.py:simulate"')
    return tmp_path


def python(arguments, **settings):
    return subprocess.run([sys.executable, *arguments], env=os.environ | settings, capture_output=True).returncode


def calls(project):
    return len((project / "calls").read_text().splitlines())


@pytest.mark.parametrize("arguments", [COMMAND, ["-c", SCRIPT]], ids=["command", "script"])
@pytest.mark.parametrize(
    ("after", "name", "swallow", "status"),
    [(16, "SIGKILL", "", -9), (3, "SIGKILL", "", -9), (7, "SIGTERM", "", 143), (7, "SIGTERM", "yes", 143)],
)
def test_only_the_run_in_flight_is_made_again(project, arguments, after, name, swallow, status):
    assert python(arguments, STOP_AFTER=str(after), SIGNAL=name, SWALLOW=swallow) == status
    assert list(hm.load("out").runs["status"]) == ["ok"] * after
    assert python(arguments) == 0
    assert list(hm.load("out").runs["status"]) == ["ok"] * 20
    assert calls(project) == 20


@pytest.mark.long
def test_on_ray_a_function_that_turns_slow_loses_only_the_runs_in_flight(project):
    (project / "model.py").write_text(MODEL.replace("0.02 *", "0.25 *"))
    with subprocess.Popen([sys.executable, *COMMAND[:-1], "1"], stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: (project / "calls").exists() and calls(project) >= 16)
        driver.send_signal(signal.SIGKILL)
    assert len(hm.load("out").runs) >= 14


def test_sigterm_lets_a_script_save_in_its_finally(project):
    script = SCRIPT.rpartition("hm.history")[0] + textwrap.dedent("""
        match = hm.HistoryMatch(problem)
        try:
            match.run(1, 20)
        finally:
            match.save("out")
    """)
    assert python(["-c", script], STOP_AFTER="5", SIGNAL="SIGTERM") == 143
    assert len(hm.HistoryMatch.load("out").runs) == 5


def test_runs_of_a_killed_wave_join_those_that_are_added(project):
    assert python(COMMAND, STOP_AFTER="15", SIGNAL="SIGKILL") == -9
    killed = hm.load("out").runs
    table(10, 0).to_csv("more.csv", index=False)
    hmstudy("add", "study.toml", "more.csv", "--out", "out", "--no-report")
    (project / "study.toml").write_text((project / "study.toml").read_text().replace("waves = 1", "waves = 2"))
    results = hm.run_study("study.toml", "out", cpus=0)
    assert list(results.waves["runs"]) == [25, 20]
    assert results.diagnostics["training_runs"].tolist() == [25, 45]
    assert results.runs[["run", "a", "y"]][:15].equals(killed[["run", "a", "y"]])
    assert calls(project) == 35


@pytest.mark.parametrize("study", ["study.toml", "elsewhere.toml"])
def test_a_deleted_table_costs_no_added_run(project, study):
    for seed, count in enumerate([50, 40, 15]):
        table(count, seed).to_csv("more.csv")
        if count == 15:
            (project / "out" / "waves.parquet").unlink()
        said = hmstudy("add", study, "more.csv", "--out", "out", "--no-report").stderr
    assert "waves.parquet was missing" in said
    assert list(hm.load("out").waves["runs"]) == [50, 40, 15]


@pytest.mark.parametrize("harm", ["deleted", "cut short"])
@pytest.mark.parametrize("name", ["manifest.json", "database.parquet", *(f"{table}.parquet" for table in TABLES)])
def test_any_file_but_the_record_is_named_and_made_again(redrawn, project, name, harm):
    out = redrawn.copy_to(project / "out")
    (out / name).unlink() if harm == "deleted" else (out / name).write_bytes((out / name).read_bytes()[:-9])
    said = hmstudy("run", redrawn.path, "--out", out, "--cpus", 0, "--no-report").stderr
    assert f"{name} was missing or damaged" in said
    assert_same(hm.load(out), hm.load(redrawn.out))
    assert len(redrawn.log) == 150


@pytest.fixture(scope="module")
def redrawn(tmp_path_factory):
    from toy_study import Toy

    more = '[database]\nruns = 150\n[redraw]\nbranches = ["gp1"]\nwaves = [1]\ndraws = 1'
    toy = Toy(tmp_path_factory.mktemp("redrawn"), branches=["regression", "gp1"], runs_per_wave=12, more=more)
    toy.run()
    return toy


@pytest.mark.parametrize("read", ["load", "match", "status", "report"])
def test_readers_make_everything_again_from_the_record_alone(toy, twin, read):
    keys = {"replicates": 2, "branches": ["regression", "gp2"], "waves": 3}
    toy.change(**keys).run()
    toy.change(replicates=1, waves=1, branches=["gp2"]).run()
    for path in (*toy.out.glob("*.*"), toy.folder / "model.py"):
        path.unlink()
    {"load": hm.load, "match": hm.HistoryMatch.load}.get(read, lambda out: hmstudy(read, out))(toy.out)
    assert (toy.out / "study.toml").read_text() == toy.path.read_text()
    assert_same(hm.load(toy.out), twin.change(**keys).run())
    assert toy.calls == twin.calls


@pytest.mark.parametrize("harm", ["first deleted", "last deleted", "all deleted", "a bit flipped", "cut short"])
def test_a_damaged_record_is_named_and_mended_from_the_tables(project, harm):
    match = hm.HistoryMatch(PROBLEM, folder="out").add(table(10, 0)).run(1, 10).add(table(10, 1))
    files = sorted((project / "out" / "record").iterdir())
    for file in {"first deleted": files[:1], "last deleted": files[-1:], "all deleted": files}.get(harm, ()):
        file.unlink()
    if harm == "a bit flipped":
        [file] = [file for file in files if match.runs["a"][0].tobytes() in file.read_bytes()]
        file.write_bytes(file.read_bytes().replace(match.runs["a"][0].tobytes(), bytes(8)))
    elif harm == "cut short":
        files[-1].write_bytes(files[-1].read_bytes()[:900])
    with pytest.warns(hm.MatchWarning, match="record of runs was damaged or incomplete"):
        hm.HistoryMatch(PROBLEM, folder="out")
    (project / "out" / "runs.parquet").unlink()
    pd.testing.assert_frame_equal(hm.HistoryMatch.load("out").runs, match.runs)


def test_nothing_is_deleted_when_the_record_and_the_runs_are_both_damaged(project):
    hm.HistoryMatch(PROBLEM, folder="out").add(table(10, 0))
    max((project / "out" / "record").iterdir()).unlink()
    (project / "out" / "runs.parquet").write_text("spoiled")
    with pytest.raises(hm.HmstudyError, match="Restore either from a copy"):
        hm.HistoryMatch(PROBLEM, folder="out")
    assert len(hm.load("out").waves) == 1


def test_old_results_survive_an_overwrite_that_fails_at_any_write(project):
    old, new = (hm.history_match(PROBLEM, 1, 10, seed=seed) for seed in (1, 2))
    old.save("out")
    outcomes = []
    for writes in range(200):
        with full_disk(after=writes) as disk:
            new.save("out", overwrite=True)
        found = hm.HistoryMatch.load("out").runs
        outcomes.append("new" if found.equals(new.runs) else "old" if found.equals(old.runs) else "neither")
        if not disk.filled:
            break
        old.save("out", overwrite=True)
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {"old", "new"}
    assert not list((project / "out").glob("*replace*"))


def test_old_results_survive_an_overwrite_by_a_model_that_crashes_or_is_killed(project):
    old = hm.run_study("study.toml", "out", cpus=0).runs
    (project / "model.py").write_text("def simulate(a, b): raise ValueError('no licence')")
    said = hmstudy(*COMMAND[2:], "--overwrite", status=1).stderr
    assert "no licence" in said
    assert "not overwritten" in said
    (project / "model.py").write_text(MODEL.replace("a + b", "a + 2 * b"))
    assert python([*COMMAND, "--overwrite"], STOP_AFTER="28", SIGNAL="SIGKILL") == -9
    assert hm.load("out").runs.equals(old)

    new = hm.run_study("study.toml", "out", cpus=0, overwrite=True)
    assert new.runs["y"].equals(old["a"] + 2 * old["b"])
    assert (calls(project), len(new.record)) == (40, 20 + 20)


def test_runs_that_a_full_disk_could_not_take_are_stored_by_the_next_call(project):
    match = hm.HistoryMatch(PROBLEM, seed=1, folder="out")
    with full_disk(after=9) as disk:
        match.run(1, 20)
    assert disk.filled
    assert 0 < len(hm.load("out").runs) < len(match.runs) < 20
    match.run()
    pd.testing.assert_frame_equal(hm.HistoryMatch.load("out").runs, hm.history_match(PROBLEM, 1, 20, seed=1).runs)
    assert len(hm.load("out").record) == 20


def test_limits_are_checked_before_any_run_is_made(project):
    with pytest.raises(hm.InputError, match="13,000 points"):
        hm.history_match(PROBLEM, 1, 13_000)
    with pytest.raises(hm.InputError, match="16,000 points"):
        hm.history_match(PROBLEM, 4, 4000)
    (project / "study.toml").write_text((project / "study.toml").read_text().replace("= 20", "= 13000"))
    assert "limit of 12,000" in hmstudy(*COMMAND[2:], status=1).stderr
    assert not (project / "calls").exists()


def test_a_wave_with_too_few_runs_keeps_them_and_later_waves_may_have_any_size(toy):
    with pytest.raises(hm.HmstudyError, match="too few good runs"):
        toy.change(runs_per_wave=3, waves=1).run()
    first = hm.load(toy.out).runs
    assert toy.change(runs_per_wave=20).run().runs["a"][:3].equals(first["a"])
    with pytest.warns(hm.MatchWarning, match=r"keep their sizes \(20\)"):
        waves = toy.change(runs_per_wave=12, waves=2, replicates=2).run().waves
    assert list(waves["runs"]) == [20, 12] * 2
    assert len(toy.log) == 64


@pytest.mark.parametrize("through", ["library", "study"])
@pytest.mark.parametrize("wave", [1, 2])
def test_when_every_run_of_a_wave_fails_they_are_recorded_and_then_retried(toy, twin, through, wave):
    from hmstudy.study.file import load_study

    def run(study):
        if through == "study":
            assert hmstudy("run", study.path, "--out", study.out, "--cpus", 0, "--no-report").exit_code == 0
        else:
            hm.history_match(load_study(study.path).problems["toy"], 2, 20, seed=1, strategy="gp1", folder=study.out)
        return hm.load(study.out)

    undisturbed = run(twin)
    toy.tell("fail", " ".join(map(str, undisturbed.table("runs", wave=wave)["run_seed"])))
    with pytest.raises((hm.HmstudyError, AssertionError), match="no licence"):
        run(toy)
    stopped = hm.load(toy.out)
    assert (len(stopped.waves), list(stopped.table("runs", wave=wave)["status"])) == (wave - 1, ["failed"] * 20)
    toy.tell("fail", None)
    assert_same(run(toy), undisturbed)
    assert toy.calls == twin.calls


def test_a_replicate_that_is_saved_alone_keeps_its_own_random_numbers(toy, twin):
    from hmstudy.study.file import load_study

    hm.HistoryMatch.of(toy.change(replicates=2, waves=1).run().history(replicate=2)).save("alone")
    problem = load_study(toy.path).problems["toy"]
    expected = twin.change(replicates=2).run().history(replicate=2).runs
    assert hm.HistoryMatch.load("alone", problem.simulator).run(1, 20).runs.equals(expected)
    assert hm.history_match(problem, 2, 20, strategy="gp1", survivors=100, folder="alone").runs.equals(expected)


def test_two_matches_on_one_folder_see_each_others_waves():
    first, second = (hm.HistoryMatch(PROBLEM, folder="out") for _ in range(2))
    first.add(table(10, 0))
    assert list(second.add(table(8, 1)).waves["runs"]) == [10, 8]
    with pytest.raises(hm.InputError, match="it has 2 waves"):
        first.save("out")
    with pytest.raises(hm.InputError, match=r"targets.y.value was 1 and is now 2"):
        hm.HistoryMatch(replace(PROBLEM, targets={"y": hm.Target(2, sd=0.05)}), folder="out")
