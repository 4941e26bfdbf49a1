"""An edit to a simulator is refused where it can be seen, and named where only its runs show it."""

import os
import subprocess
import sys
from functools import partial

import pytest

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

SQUARE, TARGET = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}, {"y": hm.Target(1, sd=0.02)}
STUDY = "runs_per_wave = 12\n[inputs]\na = [0, 1]\nb = [0, 1]\n[targets]\ny = { value = 1, sd = 0.02 }\n[simulator]\n"
READS_DATA = "import pathlib\ndef f(a, b): return a + b * float((pathlib.Path(__file__).parent / 'data/k').read_text())"
AWK = '#!/bin/sh\nawk "BEGIN { print $1 + $2 * 1 }"'
CASES = {
    "a program by its absolute path": ('command = ["HERE/bin/model", "{a}", "{b}"]', {"bin/model": AWK}),
    "a file in an option": (
        'command = ["sh", "-c", "echo $(( $(cat ${0#*=}) * $1 % 3 ))", "--k=HERE/k", "{run}"]',
        {"k": "1"},
    ),
    "a program on PATH": ('command = ["model", "{a}", "{b}"]', {"bin/model": AWK}),
    "a module of a script by its absolute path": (
        'command = ["{python}", "-BS", "HERE/far/run.py", "{a}", "{b}"]',
        {"far/run.py": "import sys, k\nprint(float(sys.argv[1]) + k.K * float(sys.argv[2]))", "far/k.py": "K = 1"},
    ),
    "a module of the user's package": (
        'function = "mine.model:f"',
        {
            "lib/mine/__init__.py": "",
            "lib/mine/model.py": "from . import k\ndef f(a, b): return a + k.K * b",
            "lib/mine/k.py": "K = 1",
        },
    ),
    "a module that an installed package imports late": (
        'function = "mine:f"',
        {
            "site-packages/mine/__init__.py": "def f(a, b):\n from .k import K\n return a + K * b",
            "site-packages/mine/k.py": "K = 1",
        },
    ),
    "a module that a file imports from elsewhere": (
        'function = "model.py:f"',
        {"study/model.py": "from mine import K\ndef f(a, b): return a + K * b", "lib/mine.py": "K = 1"},
    ),
    "a listed file": ('function = "model.py:f"\nfiles = ["data"]', {"study/model.py": READS_DATA, "study/data/k": "1"}),
}


def write(folder, simulator, files):
    for name, text in (files | {"study/keys": STUDY + simulator.replace("HERE", str(folder))}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def run(folder, waves, *options):
    (study := folder / "study" / "study.toml").write_text(
        f"waves = {waves}\n" + (folder / "study" / "keys").read_text()
    )
    paths = {"PYTHONPATH": f"{folder}/lib:{folder}/site-packages", "PATH": f"{folder}/bin:{os.environ['PATH']}"}
    command = [
        sys.executable,
        "-B",
        "-m",
        "hmstudy",
        "run",
        study,
        "--out",
        folder / "out",
        "--cpus",
        "0",
        "--no-report",
    ]
    return subprocess.run([*command, *options], env=os.environ | paths, capture_output=True, text=True)


@pytest.mark.parametrize(
    "case", [*list(CASES)[:3], *(pytest.param(case, marks=pytest.mark.long) for case in list(CASES)[3:])]
)
def test_an_edit_is_refused_by_the_name_of_what_changed(tmp_path, case):
    write(tmp_path, *CASES[case])
    assert run(tmp_path, 1).returncode == 0
    edited = tmp_path / list(CASES[case][1])[-1]
    edited.write_text("2".join(edited.read_text().rsplit("1", 1)))
    refused = run(tmp_path, 2)
    assert (refused.returncode, len(hm.load(tmp_path / "out").runs)) == (1, 12)
    assert edited.name in refused.stderr.partition("has changed")[2].partition("--same-simulator")[0]


def test_an_output_keeps_its_column(tmp_path):
    write(tmp_path, 'command = ["sh", "-c", "echo p={a}, q={b}"]\ncolumns = { y = "p" }', {})
    assert run(tmp_path, 1).returncode == 0
    write(tmp_path, 'command = ["sh", "-c", "echo p={a}, q={b}"]\ncolumns = { y = "q" }', {})
    assert "(see its columns)" in run(tmp_path, 2).stderr


def test_a_program_that_is_rebuilt_during_a_wave_stops_it(tmp_path):
    rebuilds = "\n[ $3 != 5 ] || [ -e $0.old ] || { cp $0 $0.old; echo '#!/bin/true' > $0; }; exit"
    write(tmp_path, 'command = ["HERE/bin/model", "{a}", "{b}", "{run}"]', {"bin/model": AWK + rebuilds})
    assert "bin/model changed while runs were being made" in run(tmp_path, 1).stderr
    assert list(hm.load(tmp_path / "out").runs["status"]) == ["ok"] * 4 + ["failed"]
    (tmp_path / "bin" / "model").write_text(AWK + rebuilds)
    assert run(tmp_path, 1).returncode == 0
    assert list(hm.load(tmp_path / "out").runs["status"]) == ["ok"] * 12


def test_new_runs_that_contradict_the_old_are_named(tmp_path):
    write(tmp_path, 'function = "model.py:f"', {"study/model.py": READS_DATA, "study/data/k": "1"})
    assert "contradict" not in run(tmp_path, 2).stderr
    (tmp_path / "study" / "data" / "k").write_text("2")
    assert "Wave 3: y: the new runs contradict the earlier ones" in run(tmp_path, 3).stderr


def test_files_that_the_model_writes_never_count(tmp_path):
    model = READS_DATA.replace("return", "return log(a) or") + (
        "\ndef log(a):\n for name in ('log', a): open(pathlib.Path(__file__).parent / f'data/{name}', 'a').write('.')"
    )
    write(
        tmp_path,
        'function = "model.py:f"\nfiles = ["data"]',
        {"study/model.py": model, "study/data/k": "1", "study/data/log": ""},
    )
    assert [run(tmp_path, waves).returncode for waves in (1, 2)] == [0, 0]
    (tmp_path / "study" / "data" / "k").write_text("2")
    assert "(see the data file data/k)" in run(tmp_path, 3).stderr


def test_an_edit_after_a_failure_is_refused_once_a_run_has_succeeded(toy, twin):
    toy.tell("fail", " ".join(map(str, twin.run().table("runs", wave=2)["run_seed"])))
    assert len(toy.run().failures) == 1
    toy.tell("fail", None)
    (toy.folder / "model.py").write_text((toy.folder / "model.py").read_text() + "# mended")
    with pytest.raises(hm.InputError, match="--same-simulator"):
        toy.run()
    record = toy.run(same_simulator=True).record
    assert list(record.query("status == 'ok'").groupby("fingerprint", sort=False).size()) == [20, 20]


NOTEBOOK = """
import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import norm
CURVE, LAW, LINE, rng = CubicSpline([0, 1], [1, 1]), norm(1), np.poly1d([1]), np.random.default_rng()
K, OPTIONS, WEIGHTS, calls, unrelated = 1, {"k": 1, "names": {"p", "q", "r"}}, np.ones(2), [], 0
def helper(b): return 1 * b
class Model:
    def __init__(self): self.k = 1
    def gain(self): return self.k
model = Model()
def simulate(a, b):
    calls.append(rng.random())
    OPTIONS["a"] = a = float(a * CURVE(b) * LAW.mean() * LINE(b))
    return a + K * OPTIONS["k"] * WEIGHTS[0] * helper(b) * model.gain()
"""


@pytest.mark.parametrize(
    ("cell", "named"),
    [
        ("K = 2", "the value of K"),
        ("OPTIONS['k'] = 2", r"the value of OPTIONS\['k'\]"),
        ("CURVE = CubicSpline([0, 1], [1, 2])", "the value of CURVE"),
        ("LAW = norm(2)", "the value of LAW"),
        ("LINE = np.poly1d([2])", "the value of LINE"),
        ("WEIGHTS[0] = 2", "the value of WEIGHTS"),
        ("def helper(b): return 2 * b", "the code of helper"),
        ("model.k = 2", "the value of Model.k"),
    ],
)
def test_an_edit_in_a_notebook_is_refused(cell, named):
    exec(NOTEBOOK, notebook := {"__name__": "__main__"})
    match = hm.history_match(hm.Problem(SQUARE, TARGET, notebook["simulate"]), 1, 10)
    exec("unrelated = 1; calls.clear()\n\n\ndef helper(b): return 1 * b  # tidied", notebook)
    match.run(1, 10)
    exec(cell, notebook)
    with pytest.raises(hm.InputError, match=rf"see {named}\).*same_simulator=True"):
        match.run(1, 10)
    assert len(match.run(1, 10, same_simulator=True).run(1, 10).waves) == 4


def test_a_scripts_fingerprint_holds_from_one_process_to_the_next(tmp_path):
    def run_script(waves, text=NOTEBOOK):
        problem = 'hm.Problem({"a": hm.Input(0, 1), "b": hm.Input(0, 1)}, {"y": hm.Target(1, 0.1)}, simulate)'
        (tmp_path / "s.py").write_text(
            f"{text}\nimport hmstudy as hm\nhm.history_match({problem}, {waves}, 8, folder='out')"
        )
        return subprocess.run([sys.executable, "s.py"], cwd=tmp_path, capture_output=True, text=True).stderr

    assert run_script(1) + run_script(2) == ""
    assert "the value of K" in run_script(3, NOTEBOOK.replace("= 1, {", "= 2, {"))


@pytest.mark.parametrize(
    "make",
    [lambda k: lambda a, b: a + k * b, lambda k: lambda x, k=k: x.a * k, lambda k: partial(lambda k, x: x.a * k, k)],
)
def test_another_function_is_not_given_to_a_loaded_match(tmp_path, make):
    hm.history_match(hm.Problem(SQUARE, {"y": hm.Target(0.3, sd=0.02)}, make(1)), 1, 10).save(tmp_path)
    hm.HistoryMatch.load(tmp_path, make(1)).run(1, 10)
    with pytest.raises(hm.InputError, match="has changed"):
        hm.HistoryMatch.load(tmp_path, make(2)).run(1, 10)
