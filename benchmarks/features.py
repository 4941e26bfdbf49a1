"""Fields, approximations, revisions, constraints and plug-ins, through the library, the command line and Ray."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd

import hmstudy as hm
from benchmarks import feature_models
from benchmarks.measuring import heading, row, seconds
from hmstudy.study.file import load_study

# Inputs, runs a wave, and values in a series.
SIZES = {"small": (4, 40, 50), "large": (10, 150, 2000)}
FOREST = '[branches.forest]\nemulator = "sklearn.ensemble:RandomForestRegressor"\nparameters = { n_estimators = 20 }\n'
MORE = {
    "Three numbers": "",
    "A series": "",
    "An approximation": '[approximations.coarse]\nfunction = "models.py:coarse"\ncost = 0.2\n',
    "Constraints": "",
    "A forest as emulator": FOREST,
}
HARD = Path(__file__).parents[2] / "shared" / "data" / "hmer_hard"


def _study(folder: Path, feature: str, size: str, sd: float = 0.05) -> Path:
    """Write a study of two waves."""
    (inputs, runs, values), path = SIZES[size], folder / "study.toml"
    truth = pd.DataFrame({f"x{axis}": [0.3 + 0.04 * axis] for axis in range(inputs)})
    lines = [
        f"waves = 2\nruns_per_wave = {runs}",
        'constraints = ["x0 + x1 < 1", "x2 * x3 < 0.4"]' * (feature == "Constraints"),
    ]
    lines += ["[inputs]", *(f"{name} = [0, 1]" for name in truth), "[targets]"]
    if feature == "A series":
        observed = feature_models.series(truth, values)["flow"][0]
        pd.DataFrame({"step": range(values), "flow": observed}).to_csv(folder / "flow.csv", index=False)
        lines += [f'flow = {{ observed = "flow.csv", column = "flow", at = "step", sd = 0.1, length = {values / 10} }}']
        lines += [f'[simulator]\nfunction = "models.py:series"\nparameters = {{ count = {values} }}']
    else:
        lines += [f"{name} = {{ value = {z}, sd = {sd} }}" for name, z in feature_models.numbers(truth).iloc[0].items()]
        lines += ['[simulator]\nfunction = "models.py:numbers"']
    shutil.copy(feature_models.__file__, folder / "models.py")
    path.write_text("\n".join([*lines, MORE[feature]]))
    return path


def _through(interface: str, action: str, study: Path) -> float:
    out, started = study.with_name(interface), perf_counter()
    if interface == "library":
        (hm.run_study if action == "run" else hm.revise_study)(load_study(study), out, cpus=0)
    else:
        words = [action, study, "--out", out, "--cpus", "2" if interface == "Ray" else "0", "--no-report"]
        subprocess.run([sys.executable, "-m", "hmstudy", *words], check=True, capture_output=True)
    return perf_counter() - started


def features() -> None:
    interfaces = ("library", "command", "Ray")
    heading(
        "Two waves, in seconds; Ray has two CPUs", "Feature", "Size", "Library", "Command", "Command on Ray", "Report"
    )
    hm.history_match(hm.builtin_problem("ishigami"), 1, 30, seed=1)
    for feature, size in ((feature, size) for feature in MORE for size in SIZES):
        with TemporaryDirectory() as name:
            study = _study(Path(name), feature, size)
            times = [_through(each, "run", study) for each in interfaces]
            row(feature, size, *times, seconds(partial(hm.write_report, study.with_name("library")), 1))
            if feature == "Three numbers":
                _study(Path(name), feature, size, sd=0.03)
                row("Revising those", size, *(_through(each, "revise", study) for each in interfaces), "")


def hard() -> None:
    if not HARD.is_dir():
        print(f"\nhmer's hard first wave is not in {HARD}.")
        return
    heading("hmer's hard first wave: 21 inputs, 19 targets, 208 runs", "Step", "Seconds", "NROY")
    stated = json.loads((HARD / "problem.json").read_text())
    inputs = {name: hm.Input(*ends) for name, ends in stated["ranges"].items()}
    match = hm.HistoryMatch(
        hm.Problem(inputs, {name: hm.Target.between(*z) for name, z in stated["targets"].items()}), 1
    )
    row("`add`", seconds(lambda: match.add(HARD / "runs.csv"), 1), match.nroy.volume())
    row("of which fitting", match.history.waves[0].seconds["fit"], "")
    row("`propose`", seconds(match.propose, 1), "")
