"""Ray's own monitor kills a run that takes too much memory."""

import os
import subprocess
import sys

import pytest
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory

import hmstudy as hm

MODEL = """
import time

def simulate(a, b):
    if a > 0.9:
        hoard = b"x" * 2_500_000_000
        time.sleep(60)
    return a + b
"""
STUDY = """waves = 1
runs_per_wave = 10
[inputs]
a = [0, 1]
b = [0, 1]
[targets]
y = { value = 1, sd = 0.1 }
[simulator]
function = "model.py:simulate"
batch_size = 1
"""


@pytest.mark.long
def test_a_run_that_exhausts_memory_fails_after_a_few_tries(tmp_path, unavailable):
    used, total = get_used_memory(), get_system_memory()
    if total - used < 6e9:
        unavailable("this needs 6 GB of free memory")
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "study.toml").write_text(STUDY)
    limit = {"RAY_memory_usage_threshold": str((used + 2.5e9) / total)}
    command = [sys.executable, "-m", "hmstudy", "run", "study.toml", "--out", "out", "--cpus", "1", "--no-report"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | limit, check=True, timeout=200)
    runs = hm.load(tmp_path / "out").runs
    assert (runs["status"] == "failed").equals(runs["a"] > 0.9)
    [failure] = runs["failure"][runs["a"] > 0.9]
    assert "each of the 4 times" in failure
    assert "OutOfMemoryError" in failure
