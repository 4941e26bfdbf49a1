import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from toy_study import Toy, assert_same, wait_for

import hmstudy as hm

from .conftest import output_of

JOB = """#!/bin/sh
#SBATCH --job-name=model
echo "$3 $SLURM_JOB_ID" >>{folder}/started
while [ -e {folder}/hold ] && [ "$4" -gt 4 ]; do echo "y = 99"; sleep 0.2; done
awk "BEGIN {{ print \\"y =\\", $1 + $2 * $2 }}"
"""
STUDY = """
waves = 2
runs_per_wave = 12
survivors = 100
seed = 1
[inputs]
a = [0, 1]
b = [0, 1]
[targets]
y = {{ value = 0.5, sd = 0.02 }}
[simulator]
command = ["{program}", "job.sh", "{{a}}", "{{b}}", "{{seed}}", "{{run}}"]
"""


def queue():
    return output_of("squeue", "--noheader", "--format=%i").split()


def submit(toy, *options, cpus=1):
    words = f"{sys.executable} -m hmstudy run {toy.path} --out {toy.out} --no-report {' '.join(options)}"
    log = f"--output={toy.folder}/job.log"
    return output_of("sbatch", "--parsable", f"--cpus-per-task={cpus}", "--mem=3G", log, "--wrap", f"exec {words}")


def most_at_once(toy):
    """Each run sleeps, so processes whose runs alternate in the log were at work together."""
    pids = [pid for _, pid, _ in toy.log]
    return max(len(set(pids[at : at + 6])) for at in range(len(pids)))


@pytest.mark.parametrize(("cpus", "options", "used"), [(1, [], 1), (1, ["--cpus", "2"], 2)])
def test_a_study_uses_the_cpus_that_it_was_given_unless_told_otherwise(tmp_path, cpus, options, used):
    toy = Toy(tmp_path / "toy", batch_size=1, waves=1)
    toy.tell("pause", 0.2)
    submit(toy, *options, cpus=cpus)
    wait_for(lambda: not queue())
    assert hm.load(toy.out).complete
    assert most_at_once(toy) == used


def test_ray_is_given_the_allocations_memory(tmp_path):
    code = (
        "import ray\nfrom hmstudy.cluster.runtime import connected\n"
        "with connected(): has = ray.cluster_resources()\nprint(has['CPU'], has['memory'] + has['object_store_memory'])"
    )
    words = shlex.join([sys.executable, "-c", code])
    output_of("sbatch", "--wait", "--mem=3G", f"--output={tmp_path}/log", "--error=/dev/null", "--wrap", words)
    cpus, memory = (tmp_path / "log").read_text().split()
    assert (float(cpus), float(memory)) == (1, pytest.approx(3 * 2**30, rel=0.01))


def test_cancelled_and_submitted_again_it_ends_the_same_and_repeats_no_finished_run(tmp_path):
    toy, twin = (Toy(tmp_path / name, batch_size=1) for name in ("toy", "twin"))
    toy.tell("pause", 0.3)
    job = submit(toy, cpus=2)
    wait_for(lambda: len(toy.log) > 25)
    output_of("scancel", job)
    wait_for(lambda: not queue())
    assert not hm.load(toy.out).complete
    stored = set(hm.load(toy.out).record["run_seed"])
    submit(toy, cpus=2)
    wait_for(lambda: not queue())
    assert_same(hm.load(toy.out), twin.run())
    assert len(stored) >= 24
    assert all(toy.calls[seed] == 1 for seed in stored)
    assert len(toy.log) <= len(twin.log) + 2


def study_of_jobs(folder, program="sbatch"):
    folder.mkdir()
    (folder / "job.sh").write_text(JOB.format(folder=folder))
    (folder / "study.toml").write_text(STUDY.format(program=program))
    return [sys.executable, "-m", "hmstudy", "run", folder / "study.toml", "--out", folder / "out", "--no-report"]


def started(folder):
    return Counter(line.split()[0] for line in (folder / "started").read_text().splitlines())


@pytest.mark.parametrize(
    ("cpus", "stop", "jobs_end_first"), [("1", signal.SIGKILL, False), ("0", signal.SIGTERM, True)]
)
def test_jobs_that_were_submitted_before_a_kill_are_picked_up(tmp_path, cpus, stop, jobs_end_first):
    folder = tmp_path / "queued"
    command = [*study_of_jobs(folder), "--cpus", cpus]
    (folder / "hold").touch()
    with subprocess.Popen(command) as first:
        wait_for(lambda: (folder / "started").exists() and len(started(folder)) == 12)
        first.send_signal(stop)
    time.sleep(3)
    assert len(queue()) == 8
    if jobs_end_first:
        (folder / "hold").unlink()
        wait_for(lambda: not output_of("squeue", "--noheader", "--states=all"))  # Slurm has forgotten them.
    with subprocess.Popen(command) as second:
        time.sleep(8)
        (folder / "hold").unlink(missing_ok=True)
    assert second.returncode == 0
    assert list(started(folder).values()) == [1] * 24
    subprocess.run([*study_of_jobs(tmp_path / "plain", "sh"), "--cpus", "0"], check=True)
    assert_same(hm.load(folder / "out"), hm.load(tmp_path / "plain" / "out"))


def problem_of(folder, script, *options, **settings):
    (folder / "job.sh").write_text(f"#!/bin/bash\n{script}\n")
    command = hm.Command(["sbatch", *options, "job.sh", "{a}", "{run}"], base=folder, **settings)
    return hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(0.5, sd=0.02)}, command)


@pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
def test_a_job_that_fails_or_is_cancelled_is_a_failed_run_whatever_it_printed(tmp_path):
    script = """echo "y = $1"
    case $2 in
    1) echo "no licence" >&2; exit 3;;
    2) trap "exit 0" TERM; scancel $SLURM_JOB_ID; sleep 30 & wait;;
    esac"""
    (folder := tmp_path / "a b|c'").mkdir()
    runs = hm.history_match(problem_of(folder, script, "--wait"), 1, 8, seed=1).runs
    assert "exit status 3: no licence" in runs["failure"][0]
    assert "CANCELLED" in runs["failure"][1]
    assert runs["y"][:2].isna().all()
    assert list(runs["y"][2:]) == list(runs["a"][2:])


def test_retries_signals_and_the_scripts_own_directives(tmp_path):
    script = """#SBATCH --cpus-per-task=3 --output=elsewhere.log
    [[ $2 = 1 && $PWD != *-2 ]] && exit 1
    trap 'echo "y = $1"; echo "cpus = $SLURM_CPUS_PER_TASK"; exit' USR1
    scancel --batch --signal=USR1 $SLURM_JOB_ID
    sleep 30 & wait"""
    runs = hm.history_match(problem_of(tmp_path, script, retries=1), 1, 6, seed=1).runs
    assert list(runs["y"]) == list(runs["a"])
    assert set(runs["cpus"]) == {3}


def test_a_new_match_does_not_take_the_outputs_of_an_earlier_one(tmp_path):
    problem = problem_of(tmp_path, f'echo "y = $1"; echo "z = $(cat {tmp_path}/unlisted)"')
    for value in (1, 2):
        (tmp_path / "unlisted").write_text(str(value))
        assert set(hm.history_match(problem, 1, 6, seed=1).runs["z"]) == {value}


def test_a_refused_submission_stops_the_match_and_fails_no_run(tmp_path):
    match = hm.HistoryMatch(problem_of(tmp_path, "true", "--partition=none"), 1)
    with pytest.raises(hm.HmstudyError, match=r"sbatch failed: .*[Ii]nvalid partition"):
        match.run(1, 6)
    assert match.runs.empty
    assert len(list(Path(tmp_path, "runs").iterdir())) == 1


def test_an_edit_while_jobs_wait_fails_no_run_and_mixes_no_models(tmp_path):
    (model := tmp_path / "model.sh").write_text(original := 'echo "y = $1"')
    script = f"""#SBATCH --cpus-per-task=8 -e logs/%x-%j.err
    sh $1 $2
    [ $3 != 2 ] || {{ echo "# a note" >{tmp_path}/job.sh; echo "echo y = 99" >$1; }}"""
    (tmp_path / "job.sh").write_text(script := f"#!/bin/sh\n{script}\n")
    command = hm.Command(["sbatch", "job.sh", "model.sh", "{a}", "{run}"], base=tmp_path)
    match = hm.HistoryMatch(hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(0.5, sd=0.02)}, command), 1)
    with pytest.raises(hm.HmstudyError, match="has changed since the match began"):
        match.run(1, 6)
    assert list(match.runs["status"]) == ["ok"] * 2
    model.write_text(original)
    (tmp_path / "job.sh").write_text(script)
    assert list(match.run(1, 6).runs["y"]) == list(match.runs["a"])
