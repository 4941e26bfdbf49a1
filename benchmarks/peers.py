"""The peers, each set up as well as we know how."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import hmstudy as hm
from benchmarks.measuring import seconds
from hmstudy.problem import Array

CHUNKS = (250, 1000, 4000)
Predict = Callable[[Array], tuple[Array, Array]]


def scikit_learn(cube: Array, outputs: Array, fit: bool = True) -> Predict:
    """Its bare defaults collapse on these problems. Lengths do not change a prediction's cost, so `fit` may be off."""
    kernel = ConstantKernel() * RBF(np.full(cube.shape[1], 2.0)) + WhiteKernel(0.01)
    model = GaussianProcessRegressor(kernel, normalize_y=True, optimizer="fmin_l_bfgs_b" if fit else None)
    with warnings.catch_warnings(action="ignore"):
        model.fit(cube, outputs)
    return lambda points: model.predict(points, return_std=True)


def gpytorch(cube: Array, outputs: Array) -> Predict:
    """In float32, with `fast_pred_var`, which approximates the variance."""
    import gpytorch as gp
    import torch

    class Model(gp.models.ExactGP):
        def __init__(self) -> None:
            data = (torch.tensor(values, dtype=torch.float32) for values in (cube, outputs))
            super().__init__(*data, gp.likelihoods.GaussianLikelihood())
            self.mean, self.kernel = gp.means.ConstantMean(), gp.kernels.RBFKernel(ard_num_dims=cube.shape[1])
            self.kernel.lengthscale = 2.0

        def forward(self, points: torch.Tensor) -> gp.distributions.MultivariateNormal:
            return gp.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    torch.set_num_threads(1)
    model = Model().eval()

    def predict(points: Array) -> tuple[Array, Array]:
        with torch.no_grad(), gp.settings.fast_pred_var(), warnings.catch_warnings(action="ignore"):
            prediction = model.likelihood(model(torch.tensor(points, dtype=torch.float32)))
            return prediction.mean.numpy(), prediction.stddev.numpy()

    return predict


def in_chunks(predict: Predict, points: Array, chunk: int) -> Array:
    return np.hstack([predict(points[start : start + chunk]) for start in range(0, len(points), chunk)])


def seconds_a_point(emulator: hm.Emulator, points: Array) -> dict[str, float]:
    """For mean and variance from the emulator's runs, at each peer's best chunk size.

    A chunked peer's time is linear in the points, so it is given no more of them than take about a second.
    """
    training = getattr(emulator, "lead", emulator).training
    runs = training.points[: emulator.space.dimension].T, training.values
    peers = {"scikit-learn": scikit_learn(*runs, fit=False)}
    if find_spec("gpytorch"):
        peers["GPyTorch"] = gpytorch(*runs)
    points, times = np.ascontiguousarray(points[: max(1000, int(2e9 / len(runs[1]) ** 2 / 2))]), {}
    for name, predict in peers.items():
        predict(points[:10])
        tries = [
            seconds(lambda c=chunk, p=predict: in_chunks(p, points, c), 2 if len(points) > 100 else 50)
            for chunk in CHUNKS
        ]
        times[name] = min(tries) / len(points)
    return times


def scikit_learn_match(problem: hm.Problem, waves: int, runs: int) -> float:
    """Refit on all runs, and sample by rejection until 1,000 points survive. Gives the last size."""
    space, ((output, target),), rng = problem.space, problem.targets.items(), np.random.default_rng(1)
    cube, outputs = np.empty((0, space.dimension)), np.empty(0)
    survivors = 2 * qmc.LatinHypercube(space.dimension, rng=rng).random(runs) - 1
    for _ in range(waves):
        cube = np.vstack([cube, survivors[:runs]])
        outputs = np.append(outputs, problem.simulator(space.from_cube(survivors[:runs]))[output])
        predict, survivors, drawn = scikit_learn(cube, outputs), survivors[:0], 0
        while len(survivors) < 1000:
            candidates = rng.uniform(-1, 1, (10_000, space.dimension))
            mean, sd = in_chunks(predict, candidates, CHUNKS[1])
            survivors = np.vstack([survivors, candidates[target.implausibility(mean, sd**2) < 3]])
            drawn += len(candidates)
    return len(survivors) / drawn
