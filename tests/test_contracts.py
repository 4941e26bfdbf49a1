"""What every strategy, every emulator and every kind of simulator must do, a user's own among them."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import hmstudy as hm
from hmstudy.emulators.protocol import as_emulator
from hmstudy.emulators.states import emulator_from_state
from hmstudy.seeds import Seed

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

INPUTS = {"a": hm.Input(0, 1), "k": hm.Input(0.1, 10, "log"), "n": hm.Input(1, 3, integer=True), "g": hm.Input(2, 2)}
TARGET = {"y": hm.Target(1.2, sd=0.03)}
SPACE = hm.Problem(INPUTS, TARGET).space
POINTS = SPACE.from_cube(SPACE.uniform(3000, np.random.default_rng(0)))


def truth(x):
    return np.sin(2 * x["a"]) + np.log10(x["k"]) ** 2 + 0.1 * x["n"]


class Regressor:
    def __init__(self, inputs, runs, output, seed):
        assert 0 <= seed < 2**31
        self.space = hm.Problem(inputs, TARGET).space
        self.model = GaussianProcessRegressor(RBF([1.5, 1.2, 5]) + WhiteKernel(1e-5), optimizer=None, normalize_y=True)
        self.model.fit(self.space.to_cube(runs), runs[output])

    def predict(self, points):
        mean, sd = self.model.predict(self.space.to_cube(points), return_std=True)
        return mean, sd**2


def least_implausible(match, count, seed):
    candidates = match.nroy.sample(2 * count, seed)
    return candidates.iloc[np.argsort(match.nroy.implausibility(candidates), kind="stable")[:count]]


STRATEGIES = {
    **{name: name for name in ("adaptive", "regression", "gp1", "gp2")},
    "own emulator": hm.Strategy(emulator=Regressor),
    "own design": hm.Strategy(design=least_implausible),
    "both": hm.Strategy(emulator=Regressor, design=least_implausible),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy(name, tmp_path):
    problem = hm.Problem(INPUTS, TARGET, truth)

    def match(waves, **options):
        return hm.history_match(problem, waves, 40, 1, STRATEGIES[name], survivors=200, **options)

    first, whole = match(1), match(2)
    design = first.propose(40)
    assert list(design) == ["run", *INPUTS]
    assert list(design["run"]) == list(range(41, 81))
    assert first.nroy.contains(design).all()
    assert whole.runs[list(design)][40:].reset_index(drop=True).equals(design)

    kept, true = whole.nroy.contains(POINTS), abs(truth(POINTS) - 1.2) < 0.06
    assert kept[true].mean() > 0.9
    assert kept.mean() == pytest.approx(whole.nroy.volume().value, rel=0.25)
    assert kept.mean() < 0.5
    np.testing.assert_array_equal(kept, whole.nroy.implausibility(POINTS) < 3)
    assert whole.diagnostics["loo_coverage"].between(0.7, 1).all()

    match(1, folder=tmp_path)
    resumed = match(2, folder=tmp_path)
    pd.testing.assert_frame_equal(resumed.waves, whole.waves)
    pd.testing.assert_frame_equal(hm.HistoryMatch.load(tmp_path).runs, whole.runs)
    assert whole.report(tmp_path).stat().st_size


@pytest.mark.parametrize("kind", ["adaptive", "regression", "gp", "own"])
def test_every_emulator(kind):
    runs, fresh = POINTS[:80].assign(y=truth), POINTS[80:]
    fitted = Regressor(INPUTS, runs, "y", 0) if kind == "own" else hm.fit_emulator(INPUTS, runs, "y", kind)
    emulator, cube = as_emulator(fitted, SPACE, "y"), SPACE.to_cube(fresh)
    mean, variance = emulator.predict(fresh[list(INPUTS)[::-1]])
    assert np.mean(abs(mean - truth(fresh)) < 3 * variance**0.5 + 1e-9) > 0.9
    assert np.sqrt(np.mean((mean - truth(fresh)) ** 2)) < 0.2 * truth(fresh).std()
    assert np.all((emulator.noise(fresh) >= 0) & (emulator.noise(fresh) <= variance * (1 + 1e-9)))
    np.testing.assert_allclose(emulator.mean(cube), mean, rtol=1e-3)
    assert [len(part) for part in emulator.predict(fresh[:0])] == [0, 0]
    assert np.linalg.eigvalsh(covariance := emulator.covariance(cube[:20])).min() > -1e-4 * covariance.max()
    assert len(emulator.realisations(5, Seed(0))(cube[:7])) == 7
    np.testing.assert_allclose(pickle.loads(pickle.dumps(emulator)).predict(fresh), [mean, variance], rtol=1e-9)
    if state := emulator.state():
        np.testing.assert_allclose(emulator_from_state(*state).predict(fresh)[0], mean, rtol=1e-9)

    nroy = hm.NROY(hm.Problem(INPUTS, TARGET), {"y": fitted})
    np.testing.assert_array_equal(nroy.contains(fresh), abs(mean - 1.2) < 3 * np.sqrt(variance + 0.03**2))
    assert hm.sobol(nroy, points=2048)["total"].idxmin() == "g"


def outputs(a, k, n, g):
    return {"y": np.where(a > 0.9, np.nan, a * n + g), "twice": 2 * k}


class Queue(hm.Simulator):
    """A user's own kind, which hands its runs back last first."""

    batch_size = 7

    def run(self, batch):
        for one in batch.split(1)[::-1]:
            yield hm.Outcomes(one, outputs(**one.inputs))


PROGRAM = (
    "a, k, n, g = map(float, __import__('sys').argv[1:]); "
    "print('y =', a * n + g if a <= 0.9 else 'NaN', ', twice =', 2 * k)"
)
SIMULATORS = {
    "a batch": lambda folder: lambda x: outputs(**x),
    "one run": lambda folder: outputs,
    "a command": lambda folder: hm.Command([sys.executable, "-SIc", PROGRAM, "{a}", "{k}", "{n}", "{g}"], base=folder),
    "a database": lambda folder: hm.Database(POINTS.assign(**outputs(**POINTS))),
    "own": lambda folder: Queue(),
}


@pytest.mark.parametrize("kind", SIMULATORS)
def test_every_kind_of_simulator(kind, tmp_path):
    def match(waves, folder):
        problem = hm.Problem(INPUTS, {"y": hm.Target(3, sd=0.1)}, SIMULATORS[kind](tmp_path))
        return hm.history_match(problem, waves, 15, seed=1, survivors=50, folder=tmp_path / folder)

    runs = match(2, "whole").runs
    expected = outputs(**runs[list(INPUTS)])
    assert list(runs["run"]) == list(range(1, 31))
    np.testing.assert_allclose(runs[["y", "twice"]].T, list(expected.values()), rtol=1e-15)
    assert list(runs["status"]) == list(np.where(runs["a"] > 0.9, "failed", "ok"))
    assert (runs["status"] == "failed").any()
    assert runs["run_seed"].is_unique

    match(1, "resumed")
    pd.testing.assert_frame_equal(match(2, "resumed").runs, runs)
    record = hm.load(tmp_path / "resumed").record.dropna(subset="run")
    assert (len(record), record["fingerprint"].nunique()) == (30, 1)
    assert record["fingerprint"].str.len().all()


def test_no_strategy_is_known_by_name_outside_its_package():
    compared = re.compile(
        r"""(==|!=| in) *[(\[{]?"(adaptive|regression|gp\d*)"|"(adaptive|regression|gp\d*)" *(==|!=|:| in )"""
    )
    sources = [path for path in Path(hm.__file__).parent.rglob("*.py") if "strategies" not in path.parts]
    assert len(sources) > 100
    assert [path.name for path in sources if compared.search(path.read_text(encoding="utf-8"))] == []
