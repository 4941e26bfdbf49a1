"""Everything else that a user waits for: through the library, the command line and Ray."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.measuring import heading, row, seconds
from benchmarks.numerics import ensemble, uniform
from hmstudy.problem import Array

PAPER = 'problems = ["f1", "f2", "f3", "borehole"]\nbranches = ["regression", "gp1", "gp2", "gp3", "gp4"]\nwaves = 4\n'


class Radius:
    def predict(self, points: pd.DataFrame) -> tuple[Array, float]:
        return np.linalg.norm(points.to_numpy(), axis=1), 0.0


def library() -> None:
    heading("The library", "Operation", "Seconds")
    f1 = hm.builtin_problem("f1")
    match = hm.history_match(f1, 4, 200, seed=1)
    # A ball of this radius fills 1e-11 of the cube.
    tiny = hm.NROY(hm.Problem(f1.inputs, {"y": hm.Target(0, sd=0.1447 / 3)}), {"y": Radius()})
    runs = ensemble(f1, 8000)
    operations = {
        "Maximin design, 200 runs of 10 inputs": lambda: hm.HistoryMatch(f1, seed=1).propose(200),
        "Maximin design, 8,000 runs": lambda: hm.HistoryMatch(f1, seed=1).propose(8000),
        "Fit adaptive to 8,000 runs": lambda: hm.fit_emulator(f1.inputs, runs, "y"),
        "1,000 points of f1's NROY space (0.2%)": lambda: match.nroy.sample(1000, seed=1),
        "1,000 points of a space of 1e-11": lambda: tiny.sample(1000, seed=1),
        "Sobol indices, 800 runs of 10 inputs": lambda: hm.sobol(match.emulators["y"]),
    }
    for name, operation in operations.items():
        row(name, seconds(operation))


def _python(*arguments: object) -> float:
    return seconds(lambda: subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True))


def commands() -> None:
    heading("The command line, start-up included; Ray has two CPUs", "Command", "Seconds")
    with TemporaryDirectory() as name:
        study, out, points = (Path(name) / part for part in ("paper.toml", "out", "points"))
        study.write_text(PAPER)
        table = uniform(hm.builtin_problem("f1"), 10**6)
        table.to_csv(points.with_suffix(".csv"), index=False)
        table.to_parquet(points.with_suffix(".parquet"))
        row("`import hmstudy`", _python("-c", "import hmstudy"))
        first = ("--problem", "f1", "--branch", "gp1")
        lines = {
            "`--help`": ("--help",),
            "`run`, one replicate of the paper's study": ("run", study, "--out", out, "--cpus", 2, "--no-report"),
            "`report` of it": ("report", out),
            "`status`": ("status", out),
            "`screen`, a million rows of CSV": ("screen", out, points.with_suffix(".csv"), *first),
            "`screen`, a million rows of Parquet": (
                "screen", out, points.with_suffix(".parquet"), *first, "--output", points.with_name("judged.parquet")
            ),
            "`size`, 1e8 points on Ray": ("size", out, *first, "--points", "1e8", "--cpus", 2),
        }  # fmt: skip
        for label, arguments in lines.items():
            row(label, _python("-m", "hmstudy", *arguments))
        row("`hm.load`, and its table of waves", seconds(lambda: hm.load(out).waves))
