import numpy as np
import pytest
from balls import Balls
from scipy import stats

import hmstudy as hm
from hmstudy.nroy.domains import Box
from hmstudy.nroy.parts import label_parts
from hmstudy.nroy.screen import Screen
from hmstudy.nroy.subset import subset_simulation
from hmstudy.seeds import Seed
from hmstudy.workers import IN_PROCESS


@pytest.mark.parametrize(("share", "survivors"), [(0.5, 10), (0.02, 30)])
def test_the_interval_covers_a_known_volume_95_times_in_100(share, survivors):
    nroy = Balls(2, [share], [0]).nroy
    volumes = [nroy.volume(survivors, seed=seed) for seed in range(600)]
    assert 0.93 <= np.mean([volume.low < share < volume.high for volume in volumes]) <= 0.985
    assert np.mean([volume.value for volume in volumes]) == pytest.approx(share, rel=0.03)


def test_a_tiny_ball_gets_its_volume_and_uniform_points():
    ball = Balls(10, [1e-11], [0.2])
    volume, points = ball.nroy.volume(seed=1), ball.nroy.sample(1000, seed=2)
    assert 1 / 1.5 < volume.value / 1e-11 < 1.5
    assert volume.low < 1e-11 < volume.high
    assert len(points.drop_duplicates()) == 1000
    assert stats.kstest(ball.distances(points)[:, 0] ** 10, "uniform").pvalue > 0.01
    along_one_axis = ((points["x3"] - 0.2) / ball.radii[0] + 1) / 2
    assert stats.kstest(along_one_axis, stats.beta(5.5, 5.5).cdf).pvalue > 0.01


def test_separate_balls_get_points_in_the_ratio_of_their_volumes():
    balls = Balls(10, [0.75e-8, 0.25e-8], [-0.4, 0.5])
    points = balls.nroy.sample(1000, seed=1)
    nearest = balls.distances(points).argmin(axis=1)
    assert nearest.mean() == pytest.approx(0.25, abs=0.1)
    np.testing.assert_array_equal(label_parts(balls.nroy.screen, points.to_numpy()), nearest)


class Formula:
    def __init__(self, function):
        self.function = function

    def predict(self, points):
        return self.function(*points.to_numpy().T), 0.0


@pytest.mark.parametrize(
    ("dimension", "function", "parts"),
    [
        (1, lambda a: a**2 - 0.25, 2),
        (2, lambda a, b: a**2 + b**2 - 0.5, 1),
        (2, lambda a, b: 5 * (np.hypot(a, b) - 0.3) * (np.hypot(a, b) - 0.8), 2),
        (12, lambda a, *idle: 3 * (a**2 - 0.04), 2),
        (8, lambda *x: np.sin(2 * x[0]) + x[1] * x[2] + sum(x) / 3, 1),
    ],
    ids=["two intervals", "a ring", "a ring in a ring", "two slabs among idle inputs", "a curved sheet"],
)
def test_parts_are_counted(dimension, function, parts):
    problem = hm.Problem({f"x{axis}": hm.Input(-1, 1) for axis in range(dimension)}, {"y": hm.Target(0, sd=0.02)})
    nroy = hm.NROY(problem, {"y": Formula(function)})
    assert label_parts(nroy.screen, nroy.sample(1000, seed=0).to_numpy()).max() + 1 == parts


def test_log_and_integer_inputs_are_uniform_on_their_own_scales():
    inputs = {"k": hm.Input(1e-5, 0.1, scale="log"), "n": hm.Input(1, 4, integer=True)}
    problem = hm.Problem(inputs, {"y": hm.Target.between(0, 1e-4)})
    nroy = hm.NROY(problem, {"y": Formula(lambda k, n: k + (n == 4))})
    assert nroy.volume(20_000, seed=0).value == pytest.approx(1 / 4 * 3 / 4, rel=0.03)
    assert nroy.sample(3000, seed=0)["n"].value_counts().tolist() == pytest.approx([1000] * 3, rel=0.1)


def test_an_empty_space_has_no_volume_and_no_points():
    nroy = hm.NROY(hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(5, sd=0.01)}), {"y": Formula(lambda a: a)})
    assert nroy.sample(10, seed=0).empty
    assert nroy.volume().value == 0


@pytest.mark.long
def test_with_dear_emulators_one_islands_families_give_an_interval_that_covers(monkeypatch):
    monkeypatch.setattr(Screen, "cost", 10**6)
    ball = Balls(6, [1e-9], [0.2])
    surveys = [subset_simulation(ball.nroy.screen, 1000, Seed(seed), IN_PROCESS) for seed in range(40)]
    assert np.mean([volume.low < 1e-9 < volume.high for volume, _ in surveys]) >= 0.88
    assert np.mean([volume.value for volume, _ in surveys]) == pytest.approx(1e-9, rel=0.2)
    assert {len(points) for _, points in surveys} == {1000}


@pytest.mark.parametrize("count", [300, 5000])
def test_a_tiny_space_that_was_measured_is_sampled_without_another_search(monkeypatch, count):
    ball = Balls(10, [1e-9], [0.2])
    survey = ball.nroy.survey(1000, Seed(1))
    monkeypatch.setattr(Box, "survey", None)
    points = ball.nroy.as_measured(survey.volume, survey.points).sample(count, seed=2)
    assert len(points.drop_duplicates()) == count
    assert stats.kstest(ball.distances(points)[:, 0] ** 10, "uniform").pvalue > 0.01
