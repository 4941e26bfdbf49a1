"""A tiny study whose simulator logs every run, and misbehaves when a file beside it says so."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd

import hmstudy as hm

MODEL = """
import os, time
from pathlib import Path
import numpy as np

HERE = Path({folder!r})

def simulate(a, b, seed):
    def told(name):
        return (HERE / name).exists() and (HERE / name).read_text()
    if told("interrupt") and len((told("calls") or "").splitlines()) >= int(told("interrupt")):
        raise KeyboardInterrupt
    if told("crash") and str(seed) in told("crash").split():
        os._exit(1)
    if told("fail") and str(seed) in told("fail").split():
        raise RuntimeError("no licence [/bold]")
    time.sleep(float(told("pause") or 0))
    with (HERE / "calls").open("a") as log:
        log.write(f"{{seed}} {{os.getpid()}} {{os.environ['HOME']}}\\n")
    return {{"y": np.sin(3 * a) + np.log10(b) ** 2 + np.random.default_rng(seed).normal(0, 0.02)}}
"""
TABLES = """
[inputs]
a = {{ low = -1, high = 1 }}
b = {{ low = 0.1, high = 10, scale = "log" }}
[targets]
y = {{ value = {value}, sd = 0.05 }}
[simulator]
function = "model.py:simulate"
batch_size = {batch_size}
"""


class Toy:
    def __init__(self, folder: Path, **keys):
        self.folder, self.path, self.out = folder, folder / "toy.toml", folder / "out"
        self.keys = {"name": "toy", "waves": 2, "runs_per_wave": 20, "survivors": 100, "branches": ["gp1"]}
        folder.mkdir(exist_ok=True)
        (folder / "model.py").write_text(MODEL.format(folder=str(folder)))
        self.change(**keys)

    def change(self, **keys):
        """`value` is the target's, `batch_size` the simulator's, and `more` is further TOML."""
        self.keys |= keys
        top = dict(self.keys)
        tables = TABLES.format(value=top.pop("value", 0.5), batch_size=top.pop("batch_size", 5)) + top.pop("more", "")
        self.path.write_text("".join(f"{key} = {value!r}\n" for key, value in top.items()) + tables)
        return self

    def tell(self, name, value):
        path = self.folder / name
        path.unlink() if value is None else path.write_text(str(value))

    @property
    def log(self):
        calls = self.folder / "calls"
        return [line.split() for line in calls.read_text().splitlines()] if calls.exists() else []

    @property
    def calls(self):
        return Counter(int(seed) for seed, *_ in self.log)

    def copy_to(self, folder):
        return shutil.copytree(self.out, folder)

    def run(self, **options):
        return hm.run_study(self.path, **{"out": self.out, "cpus": 0} | options)

    def start(self, *options, **popen):
        command = [sys.executable, "-m", "hmstudy", "run", self.path, "--out", self.out, "--no-report", *options]
        # A shell ignores Ctrl-C for what it starts in the background, such as these tests.
        heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeding, **popen)


def assert_same(ours, theirs):
    """Bit for bit, timings aside."""
    for name in ("waves", "runs", "samples", "diagnostics", "validation", "redraws"):
        tables = (results.table(name).drop(columns="seconds", errors="ignore") for results in (ours, theirs))
        pd.testing.assert_frame_equal(*tables, check_exact=True, check_like=True, obj=name)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def processes_marked(mark):
    """The live processes that inherited HMSTUDY_TEST_MARK=mark, or whose command line holds it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(mark) in (process / "environ").read_bytes() + (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found
