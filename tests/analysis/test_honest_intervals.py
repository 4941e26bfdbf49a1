"""Intervals cover what brute force gives."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.analysis.truth import Truth, score
from hmstudy.cli import app
from hmstudy.examples.builtin import builtin
from hmstudy.study.file import load_study

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


@pytest.mark.long
def test_total_indices_of_ishigamis_function_from_few_runs():
    inputs, covered = {name: hm.Input(-np.pi, np.pi) for name in "abc"}, []
    for seed in range(12):
        points = hm.HistoryMatch(hm.Problem(inputs, {"y": hm.Target(0)}), seed).propose(30)
        emulator = hm.fit_emulator(inputs, points.eval("y = sin(a) * (1 + c**4 / 10) + 7 * sin(b) ** 2"), "y")
        found, exact = hm.sobol(emulator, points=2**12), np.array([0.5576, 0.4424, 0.2437])
        covered += list((found["total_low"] < exact) & (exact < found["total_high"]))
    assert np.mean(covered) >= 0.85


@pytest.mark.long
def test_the_tutorials_main_effects_after_its_waves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(app, ["init"], catch_exceptions=False)
    (problem,) = load_study(tmp_path / "study.toml").problems.values()
    simulate = problem.simulator.shipped.load()
    exact = SimpleNamespace(predict=lambda points: (simulate(points)["ever_ill"], 0.0))
    truth = hm.main_effects(exact, inputs=problem.inputs, points=1024)["mean"]
    curves = hm.main_effects(hm.history_match(problem, 3, 40, seed=1), "ever_ill")
    assert truth.between(curves["low"], curves["high"]).mean() >= 0.9


@pytest.mark.parametrize(
    ("name", "strategy", "runs"), [("f1", "gp1", 100), ("f1", "regression", 100), ("kink", "adaptive", 60)]
)
def test_the_estimate_of_truth_kept_is_near_the_scored_figure(name, strategy, runs):
    match = hm.history_match(builtin(name).problem, 4, runs, 3, strategy, survivors=200)
    for wave in (1, 4):
        estimate, scored = (
            hm.truth_kept(match, wave=wave),
            score(match.history.until(wave), Truth.built_in(builtin(name))).truth_kept,
        )
        assert estimate.low <= scored <= estimate.high + 0.002
        assert estimate.value == pytest.approx(scored, abs=0.05)


def test_an_overconfident_emulator_of_ones_own_is_found_out(tmp_path):
    def biased(inputs, runs, output, seed):
        return SimpleNamespace(predict=lambda points: (points["a"] + points["b"] + 0.06, 0.0))

    problem = hm.Problem({name: hm.Input(0, 1) for name in "ab"}, {"y": hm.Target(0.5, 0.02)})
    runs = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"]).eval("y = a + b")
    match = hm.HistoryMatch(problem, 1, hm.Strategy(emulator=biased)).add(runs)
    # A bias of three sds loses the upper half, where the triangle a + b = y is a little longer.
    assert hm.truth_kept(match).value == pytest.approx(0.484, abs=0.04)
    assert "estimated chance that the true input survives" in match.report(tmp_path).read_text()
