import json
import os
import pickle
import select
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from making import simulate

import hmstudy as hm
from hmstudy.simulators.program_output import read_outputs

INPUTS = {"a": hm.Input(0, 1), "n": hm.Input(1, 9, integer=True)}
DESIGN = pd.DataFrame({"run": [1, 2, 3], "a": [0.1 + 0.2, 0.9, 1e-7], "n": [1, 2, 3]})


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def runs_of(command):
    problem = hm.Problem(INPUTS, {"y": hm.Target(1, 0.1)}, command)
    return simulate(problem, DESIGN)


def script(text, *arguments, **options):
    return hm.Command(["sh", "-c", text, "sh", *arguments], **options)


def test_arguments_arrive_in_full_with_no_shell_and_logs_are_kept(tmp_path):
    runs = runs_of(script('echo y=$1; echo "$2" >&2', "{a}", "{n} {run} {seed} $HOME; {x}"))
    assert runs["y"].equals(DESIGN["a"])
    folders = sorted((tmp_path / "runs").iterdir())
    assert len(folders) == 3
    assert (folders[1] / "stderr.txt").read_text() == f"2 2 {runs['run_seed'][1]} $HOME; {{x}}\n"
    assert json.loads((folders[1] / "inputs.json").read_text()) == {"a": 0.9, "n": 2}


@pytest.mark.parametrize("name", ["in.json", "in.csv", "in.txt"])
def test_inputs_go_by_file_and_outputs_come_by_file(tmp_path, name):
    (tmp_path / "out").write_text("y = -1, from a trial by hand")
    command = script(f'sed s/a/y/ {name} > "$1"', "out", input_file=name, output_file="out")
    assert runs_of(command)["y"].equals(DESIGN["a"])


def test_a_program_its_template_and_its_files_run_where_their_folder_is_not(tmp_path):
    base = tmp_path / "study"
    (base / "data").mkdir(parents=True)
    (base / "data" / "offset").write_text("10")
    (base / "deck.in").write_text("{n} * 2")
    (base / "model").write_text("#!/bin/sh\necho $(($(cat deck) + $(cat data/offset)))")
    (base / "model").chmod(0o755)
    options = {"template": "deck.in", "input_file": "deck", "files": ["data"], "folder": tmp_path / "runs"}
    pickled = pickle.dumps(hm.Command(["./model"], base=base, **options))
    shutil.rmtree(base)
    assert list(runs_of(pickle.loads(pickled))["y"]) == [12, 14, 16]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("echo y=1; echo diverged >&2; exit 3", "exit status 3: diverged"),
        ("kill -s SEGV $$", "killed by signal 11"),
        ("echo done; exit", "stdout.txt has no number for y"),
        ("echo 'y = *****'; exit", "not one plain number: 'y = *****'"),
        ("echo y = NaN; exit", "y is nan"),
    ],
)
def test_one_failure_leaves_the_other_runs(trouble, cause):
    runs = runs_of(script(f"if [ $1 = 2 ]; then {trouble}; fi; echo y=$1", "{n}"))
    assert list(runs["status"]) == ["ok", "failed", "ok"]
    assert cause in runs["failure"][1]


def test_a_retry_has_a_fresh_folder(tmp_path):
    flaky = "[ -e out ] && exit 1; echo y=$1 > out; [ -e ../tried$1 ] || { touch ../tried$1; exit 1; }"
    assert list(runs_of(script(flaky, "{n}", output_file="out", retries=1))["y"]) == [1, 2, 3]
    assert len(list(tmp_path.glob("runs/run*"))) == 6


@pytest.fixture
def fifo(tmp_path):
    """Reads as ended only when every process that had it open is gone."""
    os.mkfifo(tmp_path / "fifo")
    with os.fdopen(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        yield lambda: file.read(100) if select.select([file], [], [], 60)[0] else None


HANGS = "trap '' TERM; exec 3> ../../fifo; sleep 600 & echo started >&3; "


def test_a_time_limit_ends_the_whole_process_group(fifo, monkeypatch):
    monkeypatch.setattr("hmstudy.simulators.process.GRACE_SECONDS", 0.1)
    runs = runs_of(script(f"if [ $1 = 2 ]; then {HANGS} wait; fi; echo y=$1", "{n}", timeout=1))
    assert list(runs["status"]) == ["ok", "failed", "ok"]
    assert "timed out after 1 s" in runs["failure"][1]
    assert (fifo(), fifo()) == (b"started\n", b"")


def test_a_run_dies_with_a_worker_that_is_killed_outright(fifo, tmp_path):
    (tmp_path / "runs" / "1").mkdir(parents=True)
    program = (
        "import pathlib; from hmstudy.simulators.process import run_process\n"
        f"run_process(['sh', '-c', {HANGS + 'wait'!r}], pathlib.Path('runs/1'), None)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as worker:
        started = fifo()
        worker.kill()
    assert (started, fifo()) == (b"started\n", b"")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hm.Command("./model {a}"), "list of arguments"),
        (lambda: hm.Command(["model"], output_file="../out"), "inside the run's own folder"),
        (lambda: hm.Command(["model"], files=["absent"]), "absent must exist"),
        (lambda: hm.Command(["model"], files="absent"), "absent must exist"),
        (lambda: runs_of(hm.Command(["echo", "--a={aa}"])), r"Did you mean \{a\}"),
        (lambda: hm.Command(["./absent"]), "no program './absent'"),
        (lambda: hm.Command(["echo {a}"]), "an item of its own"),
        (lambda: runs_of(hm.Command(["/absent"])), "cannot start '/absent'"),
    ],
)
def test_a_mistake_in_a_command_is_named(make, message):
    with pytest.raises(hm.HmstudyError, match=message):
        make()


@pytest.mark.parametrize(
    "printed",
    [
        '{"y": 1.5, "dy": [-0.002], "log": {"y": 7}}',
        'starting, y = 0\n{"y": 1.5, "dy": -2e-3}\n',
        "step 1: y=9, dy=9\nstep 2: y=1.5, dy=-2e-3\n",
        "y=1.5,dy=-2e-3",
        "\x1b[32my\x1b[0m = 1.5\ndy = \x1b[1m-2e-3\x1b[0m",
        "Step 1\n  y = 9\nFinal values\n  y = 1.5\n  dy = -2e-3",
        "initial y = 9\ny = 1.5\n[INFO] dy = -2e-3\nlog-y = 0.4\nx/y = 7\nerror in y = 0.01\n",
        " y =   1.5000 m\r\n dy:  -2.0D-03\r\n",
        "y = 1,5\ndy = -0,002",
        "model 2.1\nrun,y,dy\n7,1.5,-0.002\n",
        "  y     dy\n1.5 -0.002\n",
        "y 1.5\ndy -0.002\n",
        " 1.5e+00 y\n-2.0e-03 dy\n",
        "t = 3 y = 1.5 dy = -.002",
        '[1] "y = 1.5"\n[1] "dy = -0.002"',
        "name,value\ny,1.5\ndy,-0.002\n",
    ],
)
def test_outputs_are_read_as_programs_print_them(tmp_path, printed):
    (tmp_path / "out").write_text(printed)
    assert read_outputs(tmp_path / "out", ["y", "dy"]).items() >= {"y": 1.5, "dy": -0.002}.items()


def test_a_longer_label_is_an_output_of_its_own(tmp_path):
    (tmp_path / "out").write_text("flux = 1.5\nnet flux = 2\n")
    for names in (["flux", "net flux"], ["flux"]):
        assert read_outputs(tmp_path / "out", names) == {"flux": 1.5, "net flux": 2}


@pytest.mark.parametrize(
    ("printed", "name", "quoted"),
    [
        ("final flux = 3.2\nerror in flux = 0.01\n", "flux", "final flux = 3.2"),
        ("flux = 3.2\nerror: flux = 0.01\n", "flux", "error: flux = 0.01"),
        ("flux = 3.2\n# flux = 9\n", "flux", "# flux = 9"),
        ("y: 0.89\nuncertainty:\n  y: 0.01\n", "y", "y: 0.01"),
        ('{\n "mean": {\n  "y": 3\n },\n "sd": {\n  "y": 0.1\n }\n}\ndone', "y", '"y": 0.1'),
        ("cases = 1,234\n", "cases", "cases = 1,234"),
        ("cases = 12\ncases = 1,234,567\n", "cases", "cases = 1,234,567"),
        ("cases 1,234\n", "cases", "cases 1,234"),
        ('{"cases": "1,234"}', "cases", "1,234"),
        ("t = 100\n", "T", "t = 100"),
        ('{"t": 100}', "T", '"t": 100'),
        ("t,y\n100,2\n", "T", "100,2"),
        ("y = 1.5 x 10^3\n", "y", "1.5 x 10^3"),
        ("y = 1/3\n", "y", "y = 1/3"),
        ("y = 12%\n", "y", "y = 12%"),
        ("y = 2024-01-05\n", "y", "2024-01-05"),
    ],
)
def test_only_the_exact_name_with_a_plain_number_is_taken(tmp_path, printed, name, quoted):
    (tmp_path / "out").write_text(printed)
    with pytest.raises(hm.InputError) as refusal:
        read_outputs(tmp_path / "out", [name])
    assert quoted in str(refusal.value)


def test_an_old_output_file_among_the_copies_is_not_taken_for_the_runs(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "out").write_text("y = -1")
    runs = runs_of(script("[ $1 = 2 ] || echo y=$1 > model/out", "{n}", files=["model"], output_file="model/out"))
    assert list(runs["status"]) == ["ok", "failed", "ok"]
    assert "wrote no out" in runs["failure"][1]


def test_runs_do_not_share_a_file_that_they_write(tmp_path):
    (tmp_path / "scratch").write_text("y = -1")
    with pytest.raises(hm.HmstudyError, match="all runs share"):
        runs_of(script("echo y=$1 > $2; cat $2", "{n}", "scratch"))
    runs = runs_of(script("echo y=$1 > $2; cat $2", "{n}", "scratch", files=["scratch"]))
    assert list(runs["y"]) == list(runs["n"])


def test_what_could_not_be_read_is_read_again_without_running_again(tmp_path):
    def match(**options):
        command = script("echo final flux = $1; echo error in flux = 0.01; echo >> ../../calls", "{a}", **options)
        return hm.history_match(hm.Problem(INPUTS, {"flux": hm.Target(0.5, 0.1)}, command), 1, 8, folder="out")

    with pytest.raises(hm.HmstudyError, match="final flux = "):
        match()
    assert hm.load("out").runs["printed"].str.contains("error in flux").all()
    shutil.rmtree(tmp_path / "runs")
    runs = match(columns={"flux": "final flux"}).runs
    assert runs["flux"].equals(runs["a"])
    assert (runs["error in flux"] == 0.01).all()
    assert len((tmp_path / "calls").read_text()) == 8


@pytest.mark.parametrize("printed", ["t,y\n1,2\n2,3\n", '{"y": [1, 2]}', "y = 1 2 3", "y = 1, 2, 3"])
def test_a_series_is_not_taken_for_one_value(tmp_path, printed):
    (tmp_path / "out").write_text(printed)
    with pytest.raises(hm.InputError):
        read_outputs(tmp_path / "out", ["y"])
