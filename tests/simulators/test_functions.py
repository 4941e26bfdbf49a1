import math
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from making import simulate

import hmstudy as hm
from hmstudy.seeds import Seed
from hmstudy.simulators import batching
from hmstudy.simulators.running import run_seeds
from hmstudy.simulators.shipping import find_function
from hmstudy.workers import InProcess

INPUTS = {"a": hm.Input(0, 1), "n": hm.Input(1, 9, integer=True)}
RNG = np.random.default_rng(0)
DESIGN = pd.DataFrame({"run": np.arange(101, 301), "a": RNG.random(200), "n": RNG.integers(1, 10, 200)})
Y = DESIGN["a"] * DESIGN["n"]


def problem_of(simulator, outputs="y"):
    return hm.Problem(INPUTS, {name: hm.Target(1, 0.1) for name in outputs}, simulator)


def runs_of(simulator, design=DESIGN, outputs="y", **options):
    return simulate(problem_of(simulator, outputs), design, **options)


class Counting(InProcess):
    tasks = 0

    def stream(self, function, items, cpus=1):
        for item in items:
            self.tasks += 1
            yield list(function(item))


class Backwards(InProcess):
    def stream(self, function, items, cpus=1):
        return super().stream(function, reversed(list(items)))


def overwrites(x):
    x["a"] *= x["n"]
    return {"y": x["a"]}


def sorts_in_place(x):
    x.iloc[:] = x.sort_values("a").reset_index(drop=True)
    return {"y": x["a"].to_numpy() * x["n"].to_numpy()}


@pytest.mark.parametrize(
    "simulator",
    [
        lambda x: {"y": x["a"] * x["n"], "other": "text"},
        lambda x: pd.DataFrame({"y": x["a"] * x["n"]}),
        lambda x: (x["a"] * x["n"]).to_numpy()[:, None],
        lambda x: [{"y": row.a * row.n} for row in x.itertuples()],
        lambda x: x.assign(y=x["a"] * x["n"]).sort_values("a"),
        lambda x: x.assign(y=x["a"] * x["n"]).sort_values("a", ignore_index=True),
        lambda x: (x["a"] * x["n"]).set_axis(x["a"]).sort_index(),
        lambda x: x[::-1].apply(lambda row: {"y": row.a * row.n}, axis=1),
        overwrites,
        sorts_in_place,
        lambda a, n: {"y": math.fsum(a for _ in range(n))},
        lambda a, n=1: {"y": float(a) * n},
        lambda **point: {"y": float(point["a"]) * point["n"]},
        lambda a, **options: {"y": a["a"] * a["n"]},
        lambda *arguments, **options: arguments[0].prod(axis=1),
        hm.Function(lambda point: pd.Series({"y": point["a"] * point["n"]}), batch=False),
        hm.Function(lambda **point: point["a"] * point["n"], batch=False),
    ],
)
def test_outputs_stay_with_their_inputs(simulator):
    runs = runs_of(simulator)
    pd.testing.assert_frame_equal(runs[list(DESIGN)], DESIGN)
    np.testing.assert_allclose(runs["y"], Y)


def raises(x):
    if (x["a"] > 0.8).any():
        raise RuntimeError("unstable")
    return x["a"] * x["n"]


@pytest.mark.parametrize(
    ("simulator", "cause"),
    [
        (raises, "RuntimeError: unstable (test_functions.py, line"),
        (lambda a, n: a * n if a <= 0.8 else sys.exit(3), "SystemExit: 3"),
        (lambda x: (x["a"] * x["n"])[x["a"] <= 0.8].to_numpy(), "0 values for 1 run"),
        (lambda x: np.where(x["a"] > 0.8, np.inf, x["a"] * x["n"]), "y is inf"),
        (lambda x: np.ma.masked_where(x["a"] > 0.8, x["a"] * x["n"]), "y is nan"),
        (lambda x: [None if a > 0.8 else a * n for a, n in zip(x["a"], x["n"], strict=True)], "y is nan"),
    ],
)
def test_a_failure_is_recorded_with_its_inputs_and_costs_no_other_run(simulator, cause):
    runs, bad = runs_of(simulator), DESIGN["a"] > 0.8
    assert list(runs["status"]) == list(np.where(bad, "failed", "ok"))
    np.testing.assert_allclose(runs["y"], Y.mask(bad))
    assert all(cause in failure for failure in runs["failure"][bad])


def test_a_run_that_lacks_one_output_keeps_the_other():
    runs = runs_of(lambda x: {"y": x["a"], "z": np.where(x["a"] > 0.8, np.nan, 1)}, outputs="yz")
    assert runs["y"].equals(runs["a"])
    assert list(runs["status"]) == list(np.where(runs["a"] > 0.8, "partial", "ok"))
    assert runs["failure"].str.contains("z is nan").equals(runs["a"] > 0.8)


@pytest.mark.parametrize("batch", [True, False])
def test_a_simulator_that_always_fails_stops_early(batch):
    seen = set()

    def broken(x):
        seen.update(np.ravel(x["a"]))
        raise ValueError("no licence")

    with pytest.raises(hm.HmstudyError, match=rf"(?s)at a={DESIGN['a'][0]:.6g}.*ValueError: no licence"):
        runs_of(hm.Function(broken, batch=batch))
    assert len(seen) < 40
    assert set(runs_of(broken, seen=["y"])["status"]) == {"failed"}


def test_crashes_that_finish_first_are_not_taken_for_always_failing():
    design = DESIGN.assign(a=np.sort(DESIGN["a"]) ** 0.2)
    runs = runs_of(hm.Function(raises, batch_size=1), design, workers=Backwards())
    assert (runs["status"] == "ok").equals(design["a"] <= 0.8)


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda x: {"yy": x["a"]}, r"returned no 'y'; it returned \['yy'\]"),
        (lambda x: None, "returned nothing"),
        (lambda x: math.sin(x["a"]), "batch=False"),
        (lambda x: {"y": ["high"] * len(x)}, "'y' is not a number"),
        (lambda x, seed: random.Random(seed).random(), "an array if it asks for `seed`"),
        (lambda a, N=1: a * N, "parameter 'N' would be given nothing, and the input 'n' would not reach it"),
        (lambda a, n, m: a, "parameter 'm' would be given nothing"),
        (lambda a, N=1, **others: a * N, "parameter 'N'"),
        (hm.Function(lambda a, count=1: a * count, batch=False), "'count' would be given nothing, and the input 'n'"),
        (None, "has no simulator"),
        ("model.py", "must be a function"),
    ],
)
def test_a_mistake_in_a_function_is_named(simulator, message):
    with pytest.raises(hm.HmstudyError, match=message):
        runs_of(simulator)


@pytest.mark.parametrize(
    ("seconds", "tasks", "largest"),
    [
        (lambda rows: 1e-3 + 1e-6 * rows, 1, 73),
        (lambda rows: 0.5 + 1e-4 * rows, 1, 73),
        (lambda rows: 0.5 * rows, 198, 2),
        (lambda rows: 3600 * rows, 200, 1),
    ],
)
def test_cheap_functions_take_one_task_and_slow_ones_a_task_a_run(monkeypatch, seconds, tasks, largest):
    sizes, workers = [], Counting()
    monkeypatch.setattr(batching, "_known_slow", set())
    monkeypatch.setattr(batching, "perf_counter", lambda: sum(map(seconds, sizes)))
    runs_of(lambda x: sizes.append(len(x)) or x["a"], workers=workers)
    assert (workers.tasks, max(sizes), sum(sizes)) == (tasks, largest, 200)


def test_a_seed_belongs_to_its_run_however_runs_are_grouped():
    whole = runs_of(lambda x, seed: [np.random.default_rng(each).random() for each in seed])
    part = runs_of(lambda a, n, seed: np.random.default_rng(seed).random(), DESIGN[::7])
    assert list(part["y"]) == list(whole["y"][::7])
    seeds = run_seeds(Seed(1), np.arange(200_000))
    assert len(np.unique(seeds)) == len(seeds)
    assert 0 <= seeds.min() < seeds.max() < 2**31
    assert (seeds != run_seeds(Seed(2), np.arange(200_000))).mean() > 0.999


def write_model(folder, factor=3):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "parts" / "__init__.py").write_text("")
    (folder / "parts" / "physics.py").write_text("from .constants import FACTOR")
    (folder / "parts" / "constants.py").write_text(f"FACTOR = {factor}")
    (folder / "offset.txt").write_text("10")
    (folder / "model.py").write_text(
        "from pathlib import Path\n"
        "def f(x):\n"
        "    from parts.physics import FACTOR\n"
        "    return FACTOR * x + float((Path(__file__).parent / 'offset.txt').read_text())\n"
    )
    return folder


def result_elsewhere(pickled):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).load()(2))"
    return float(subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("reference", ["model.py:f", "model:f"])
def test_a_file_with_its_imports_and_data_runs_where_its_folder_is_not(tmp_path, reference):
    folder = write_model(tmp_path / "study")
    pickled = pickle.dumps(find_function(reference, folder, [folder / "offset.txt"]))
    shutil.rmtree(folder)
    assert result_elsewhere(pickled) == 16


def test_a_notebooks_function_takes_its_local_modules_along(tmp_path):
    folder = write_model(tmp_path / "notebook")
    cell = (
        "import pathlib, pickle, sys, parts.physics as physics\n"
        "from hmstudy.simulators.shipping import find_function\n"
        "def f(x): return physics.FACTOR * x\n"
        "pickle.dump(find_function('__main__:f', pathlib.Path()), sys.stdout.buffer)"
    )
    pickled = subprocess.run([sys.executable, "-c", cell], cwd=folder, capture_output=True, check=True).stdout
    shutil.rmtree(folder)
    assert result_elsewhere(pickled) == 6


def test_models_with_the_same_file_names_are_not_confused(tmp_path):
    first, second = (find_function("model.py:f", write_model(tmp_path / str(factor), factor)) for factor in (3, 5))
    assert (first.load()(1), second.load()(1)) == (13, 15)
    assert first.fingerprint() != second.fingerprint()
