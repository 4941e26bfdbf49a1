"""Runs as batch jobs, with a mock of Slurm that can be full or silent. tests/slurm uses the real one."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

import hmstudy as hm
from hmstudy.simulators import batch_jobs
from hmstudy.study.file import parse_study

# A job runs at once and is then forgotten. Calls whose numbers are listed in a file fail with its first line.
MOCK = """#!/bin/sh
calls={folder}/$(basename $0).calls
echo >>$calls
if [ -e $0.fails ] && tail -n 1 $0.fails | grep -qw $(wc -l <$calls); then head -n 1 $0.fails >&2; exit 1; fi
[ $(basename $0) = squeue ] || sh hmstudy-job.sh >stdout.txt 2>stderr.txt || :
"""
JOB = """#!/bin/sh
echo "$1 ${SLURM_JOB_ID:-none}" >>../../made
awk "BEGIN { print \\"{\\\\\\"y\\\\\\": \\" $1 * $2 \\"}\\" }" >outputs.json
"""


@pytest.fixture
def problem(tmp_path, monkeypatch):
    """The study of the docs."""
    for name, text in (
        ("sbatch", MOCK.format(folder=tmp_path)),
        ("squeue", MOCK.format(folder=tmp_path)),
        ("job.sh", JOB),
    ):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(batch_jobs, "SHORTEST_PAUSE", 0.001)
    page = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text(encoding="utf-8")
    return parse_study(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1], tmp_path).problems["study"]


def test_a_full_queue_and_a_silent_controller_are_waited_for(problem, tmp_path):
    (tmp_path / "sbatch.fails").write_text("sbatch: error: QOSMaxSubmitJobPerUserLimit\n3 4 8")
    (tmp_path / "squeue.fails").write_text("slurm_load_jobs error: Socket timed out\n2 3")
    runs = hm.history_match(problem, 1, 10, seed=1).runs
    assert list(runs["y"]) == pytest.approx(list(runs["a"] * runs["b"]), rel=1e-5)
    assert (tmp_path / "made").read_text().split()[1::2] == ["none"] * 10


@pytest.mark.parametrize(
    ("folder", "edit", "vouched", "made"),
    [
        ("out", "", False, 10),
        ("out", "# more time", True, 10),
        ("out", "# a new model", False, 16),
        ("other", "", False, 16),
    ],
)
def test_jobs_that_finished_unwatched_serve_only_their_own_match_and_model(
    problem, tmp_path, folder, edit, vouched, made
):
    (tmp_path / "sbatch.fails").write_text("sbatch: error: Invalid account\n7")
    with pytest.raises(hm.HmstudyError, match="Invalid account"):
        hm.history_match(problem, 1, 10, seed=1, folder=tmp_path / "out")
    if edit:
        (tmp_path / "job.sh").write_text(JOB + edit)
    problem = replace(problem, simulator=replace(problem.simulator))
    match = hm.history_match(problem, 1, 10, seed=1, folder=tmp_path / folder, same_simulator=vouched)
    assert list(match.runs["status"]) == ["ok"] * 10
    assert len((tmp_path / "made").read_text().splitlines()) == made


def test_outputs_that_were_looked_for_in_the_wrong_file_are_found_later(problem, tmp_path):
    mistyped = replace(problem, simulator=replace(problem.simulator, output_file="output.json"))
    with pytest.raises(hm.HmstudyError, match="failed on its first"):
        hm.history_match(mistyped, 1, 10, seed=1, folder=tmp_path / "out")
    assert list(hm.history_match(problem, 1, 10, seed=1, folder=tmp_path / "out").runs["status"]) == ["ok"] * 10
    assert len((tmp_path / "made").read_text().splitlines()) == 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--array=1-5", "job.sh"], "a job of its own"),
        (["-M", "far", "job.sh"], "SLURM_CLUSTERS"),
        (["jb.sh"], "needs a script"),
    ],
)
def test_what_would_not_be_one_job_here_is_refused(problem, tmp_path, words, cause):
    with pytest.raises(hm.InputError, match=cause):
        hm.Command(["sbatch", *words], base=tmp_path)


def test_a_wave_that_was_taken_back_is_run_again(problem, tmp_path):
    hm.history_match(problem, 1, 10, seed=1, folder=tmp_path / "out").undo()
    hm.history_match(problem, 1, 10, seed=1, folder=tmp_path / "out")
    assert len((tmp_path / "made").read_text().splitlines()) == 20
