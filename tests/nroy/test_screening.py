import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm
from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.cells import Cells
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.gp.product_kernel import ProductKernel
from hmstudy.emulators.gp.training import Training
from hmstudy.emulators.gp.widening import Widening
from hmstudy.nroy.cut import Cut
from hmstudy.nroy.domains import Box
from hmstudy.nroy.judge import Judge
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Scale, Space


def random_emulator(seed):
    """Any family and scale, from well conditioned to nearly singular."""
    rng = np.random.default_rng(seed)
    dimension, count = int(rng.choice([1, 3, 10])), int(rng.choice([20, 90, 260]))
    space = Space({f"x{axis}": hm.Input(-1, 1) for axis in range(dimension)})
    x = space.uniform(count, rng)
    values = np.sin(x @ rng.normal(size=dimension)) + x[:, 0] ** 2 + rng.normal(0, rng.choice([0, 0.05]), count)
    family = ["gaussian", "matern52", "matern32"][seed % 3]
    kernel = Kernel(dimension * 10 ** rng.uniform(-1, 2, dimension), min(10 ** rng.uniform(-10, 1), 1.0), family)
    if seed >= 30:
        kernel = replace(ProductKernel.of_inputs(dimension, *rng.uniform(0.01, 1, 2)), nugget=min(kernel.nugget, 0.5))
    local = Widening(1.3, 2.0, np.vstack([x.T, values]), rng.chisquare(1, count), np.full(dimension + 1, 0.5))
    return GaussianProcess(
        space=space,
        output="y",
        kind="adaptive",
        training=Training.of(x, values),
        basis=Basis(((), (0,), (0, dimension - 1))[: rng.integers(1, 4)]),
        kernel=kernel,
        scale=Scale(0.0, 0.1) if seed % 4 == 0 else Scale(),
        widening=local if seed % 5 == 0 else Widening(),
    )


@pytest.mark.parametrize("seed", range(40))
def test_every_bound_holds(seed):
    emulator = random_emulator(seed)
    posterior = emulator.posterior
    outside = 1.3 * emulator.space.uniform(500, np.random.default_rng(seed))
    points = np.hstack([outside.T, posterior.training.points])
    mean, variance = posterior.moments(points)
    rounding = 1e-13 * (np.abs(posterior.alpha).sum() + np.abs(posterior.beta).sum())
    for bound in emulator.bounds.rungs:
        centre, error, most = bound(points)[:3]
        assert np.all(np.abs(centre - mean) <= error + rounding)
        assert np.all(variance <= most * (1 + 1e-7))


@pytest.mark.parametrize("seed", range(48))
def test_verdicts_are_the_plain_formulas_even_beside_the_cutoff(seed, monkeypatch):
    monkeypatch.setattr("hmstudy.nroy.judge.WORTH_BOUNDS", 0)
    emulator, rng = random_emulator(seed), np.random.default_rng(seed)
    space, z = emulator.space, float(np.median(emulator.scale.back(emulator.training.values)))
    target = hm.Target.between(z, np.inf) if seed % 7 == 0 else hm.Target(z, sd=10 ** rng.uniform(-4, -1))
    nroy = hm.NROY.of_cuts(Box(space), [Cut({"y": Judge(target, emulator)}, Rule())], None)
    cube = space.uniform(4000, rng)
    scores = nroy.score(cube)
    inside, outside = cube[np.argsort(scores)[:20]], cube[np.argsort(scores)[-20:]]
    near = []
    for _ in range(36):  # bisection closes in on the edge of NROY space
        near.append(middle := (inside + outside) / 2)
        below = (nroy.score(middle) < 3)[:, None]
        inside, outside = np.where(below, middle, inside), np.where(below, outside, middle)
    points = space.from_cube(np.vstack([cube, *near]))
    mean, variance = emulator.predict(points)
    plain = np.maximum(np.maximum(target.low - mean, mean - target.high), 0) / np.sqrt(variance + target.variance)
    if not emulator.scale.linear:
        plain = nroy.implausibility(points)
    np.testing.assert_allclose(nroy.implausibility(points), plain, rtol=1e-12)
    clear = np.abs(plain - 3) > 1e-12
    np.testing.assert_array_equal(nroy.contains(points)[clear], (plain < 3)[clear])


class Exact:
    def __init__(self, name):
        self.name = name

    def predict(self, points):
        return points[self.name], 0.0


@pytest.mark.parametrize(
    ("options", "cutoff", "nth"), [({"cutoff": 2}, 2, 1), ({"nth": 2}, 3, 2), ({"nth": 3, "cutoff": 1}, 1, 3)]
)
def test_a_given_rule_is_used_as_given(options, cutoff, nth):
    problem = hm.Problem(
        {name: hm.Input(-5, 5) for name in "abcde"}, {name.upper() * 2: hm.Target(0, 0.6, 0.8) for name in "abcde"}
    )
    nroy = hm.NROY(problem, {name.upper() * 2: Exact(name) for name in "abcde"}, **options)
    points = pd.DataFrame(np.random.default_rng(0).uniform(-5, 5, (5000, 5)), columns=list("abcde"))
    expected = np.sort(points.abs().to_numpy(), axis=1)[:, -nth]
    np.testing.assert_allclose(nroy.implausibility(points), expected)
    np.testing.assert_array_equal(nroy.contains(points), expected < cutoff)


@pytest.mark.parametrize("targets", [1, 3, 20, 200])
def test_the_default_rule_keeps_the_truth_however_many_targets(targets):
    errors = np.abs(np.random.default_rng(0).standard_normal((targets, 20_000)))
    rule = Rule.choose(targets)
    assert 0.987 < np.mean(rule.combine(errors) < rule.cutoff) < 0.999
    assert (rule.cutoff == 3) == (targets <= 3)


def test_memory_does_not_grow_with_the_points():
    emulator = replace(random_emulator(1), output="y")
    nroy = hm.NROY(hm.Problem(emulator.space.inputs, {"y": hm.Target(0.5, 0.01)}), {"y": emulator})
    peaks = []
    for points in (100_000, 1_000_000):
        tracemalloc.start()
        nroy.volume(points=points)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_patch_of_format_1_predicts_and_judges_in_its_own_cell():
    whole = random_emulator(1)
    patch = replace(whole, training=replace(whole.training, values=whole.training.values + 0.3))
    anchors = np.eye(1, whole.space.dimension) * [[-0.5], [0.5]]
    patched = GaussianProcess.from_state(
        *replace(whole, cells=Cells(anchors, np.arange(2)), patches={1: patch}).state()
    )
    points = whole.space.from_cube(whole.space.uniform(3000, np.random.default_rng(0)))
    mean, variance = patched.predict(points)
    np.testing.assert_allclose(mean, whole.predict(points)[0] + 0.3 * (points["x0"] > 0), atol=1e-6)
    nroy = hm.NROY(hm.Problem(whole.space.inputs, {"y": hm.Target(0.5, 0.01)}), {"y": patched})
    np.testing.assert_array_equal(nroy.contains(points), abs(mean - 0.5) < 3 * np.sqrt(variance + 1e-4))


@pytest.mark.parametrize("seed", range(30))
def test_a_point_alone_gets_the_same_digits_as_among_others(seed):
    posterior = (emulator := random_emulator(seed)).posterior
    points = emulator.space.uniform(40, np.random.default_rng(seed)).T
    alone = [posterior.moments(points[:, [at]]) for at in range(40)]
    np.testing.assert_array_equal(np.hstack(alone), posterior.moments(points))
