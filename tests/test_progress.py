"""The line of progress, in a real terminal and a real notebook, and its absence from a log."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from jupyter_client.manager import run_kernel

MATCH = """
import time
import hmstudy as hm
from hmstudy import progress

progress.DELAY_SECONDS = {delay}

def simulate(a):
    time.sleep(0.1)
    return a

problem = hm.Problem({{"a": hm.Input(0, 1)}}, {{"y": hm.Target(0.5, sd=0.02)}}, hm.Function(simulate, batch=False))
match = hm.history_match(problem, 2, 8, seed=1, survivors=20)
"""
RUNS_OF_WAVE_TWO = r"\[00:\d\d, about 00:\d\d left\] waves: 1 of 2; runs: \d of 8"


def in_a_terminal(code, **variables):
    ours, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", code], stderr=theirs, env=os.environ | {"TERM": "xterm"} | variables):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    return shown.decode()


def test_a_terminal_shows_the_wave_and_its_runs_and_is_left_clean():
    shown = in_a_terminal(MATCH.format(delay=0.2))
    assert re.search(RUNS_OF_WAVE_TWO, shown)
    assert "\n" not in shown
    assert shown.endswith("\r\x1b[K")


def test_quick_work_shows_nothing():
    assert in_a_terminal(MATCH.format(delay=600)) == ""


def test_a_log_gets_nothing():
    done = subprocess.run([sys.executable, "-c", MATCH.format(delay=0.2)], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


def test_a_notebook_has_one_line_that_is_updated_in_place(tmp_path):
    messages = []
    with run_kernel(extra_arguments=[f"--IPKernelApp.ipython_dir={tmp_path}"]) as kernel:
        kernel.execute_interactive(MATCH.format(delay=0.2), output_hook=messages.append, timeout=120)
    shown = [each for each in messages if each["msg_type"] not in ("status", "execute_input")]
    assert [each["msg_type"] for each in shown] == ["display_data"] + ["update_display_data"] * (len(shown) - 1)
    texts = [each["content"]["data"]["text/plain"] for each in shown]
    assert any(re.fullmatch(RUNS_OF_WAVE_TWO, text) for text in texts)
    assert texts[-1] == ""
