"""Matches of series and maps against the exact posterior, beside ES-MDA.

python -m benchmarks.fields [tuning | held-out | NAME,NAME] [OBSERVATIONS]

Each has four waves of twelve runs an input. ES-MDA (the extra `smoother`) gets as many runs, in four steps.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import chdtri, gammaln, ndtr, softmax
from scipy.stats import multivariate_t, qmc

import hmstudy as hm
from benchmarks.field_problems import HELD_OUT, TUNING, Array, Case
from benchmarks.measuring import heading, row
from hmstudy.problem.tempering import tempered

CASES, WAVES, RUNS_PER_INPUT, HELD = TUNING | HELD_OUT, 4, 12, 0.997


class Experiment:
    """A true input, a noisy observation of it, and the exact likelihood."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.rng = case, np.random.default_rng(seed)
        self.names = [f"x{number}" for number in range(case.inputs)]
        self.truth = self.rng.uniform(0.1, 0.9, (1, case.inputs))
        fields, covariances = {}, []
        for name, (values,) in case.simulate(self.truth).items():
            options = case.fields[name]
            points = hm.Field(values, **options).places.points
            distances = cdist(points, points) / options.get("length", 1e-100)
            covariances.append(options["sd"] ** 2 * np.exp(-distances))
            noise = np.linalg.cholesky(covariances[-1]) @ self.rng.standard_normal(values.size)
            fields[name] = hm.Field(values + noise.reshape(values.shape), **options)
        self.covariance = block_diag(*covariances)
        self.root, self.observed = np.linalg.cholesky(self.covariance), np.hstack([f.values for f in fields.values()])
        inputs = {name: hm.Input(0, 1) for name in self.names}
        self.problem = hm.Problem(inputs, fields, lambda points: case.simulate(points[self.names].to_numpy()))

    def outputs(self, unit: Array) -> Array:
        return np.hstack([values.reshape(len(unit), -1) for values in self.case.simulate(unit).values()])

    def log_likelihood(self, unit: Array) -> Array:
        parts = np.array_split(unit, -(-len(unit) // 5000))
        gaps = (solve_triangular(self.root, (self.outputs(part) - self.observed).T, lower=True) for part in parts)
        return np.concatenate([-np.sum(gap**2, axis=0) / 2 for gap in gaps])

    def posterior(self, particles: int, draws: int) -> tuple[Array, Array, float]:
        """Return weighted points of the exact posterior, and the size of the best region, by importance sampling."""
        starts = self.rng.uniform(-1, 1, (particles, self.case.inputs))
        cloud = (
            tempered(lambda x: self.log_likelihood((x + 1) / 2), starts, particles, 8, self.rng, power=0.4)[0] + 1
        ) / 2
        centres, step = cloud[self.rng.choice(particles, 150)], max(particles // 12, 3 * self.case.inputs)
        distances = cdist(centres, cloud, "mahalanobis", VI=np.linalg.inv(np.cov(cloud.T)))
        shapes = [np.cov(cloud[np.argsort(each)[:step]].T) + 1e-4 * np.cov(cloud.T) for each in distances]
        kernels = [
            multivariate_t(centre, shape, 5, seed=self.rng) for centre, shape in zip(centres, shapes, strict=True)
        ]
        points = np.vstack([kernel.rvs(draws // len(kernels)) for kernel in kernels])
        count, points = len(points), points[((points > 0) & (points < 1)).all(axis=1)]
        volumes = 1 / (count * np.mean([kernel.pdf(points) for kernel in kernels], axis=0))
        logs = self.log_likelihood(points)
        weights = softmax(logs + np.log(volumes))
        least = np.quantile(logs, 1 - HELD, weights=weights, method="inverted_cdf")
        return points, weights, float(volumes[logs >= least].sum())

    def smoothed(self, members: int, points: Array) -> tuple[float, Array]:
        """Return the size of the 99.7% ellipsoid of ES-MDA's last ensemble, and which of the points it holds."""
        from iterative_ensemble_smoother import ESMDA
        from scipy.special import ndtri

        dimension = self.case.inputs
        normal = ndtri(qmc.LatinHypercube(dimension, rng=self.rng).random(members)).T
        smoother = ESMDA(self.covariance, self.observed, alpha=WAVES, seed=self.rng)
        for _ in range(WAVES):
            smoother.prepare_assimilation(Y=self.outputs(ndtr(normal.T)).T)
            normal = smoother.assimilate_batch(X=normal)
        mean, root, radius = (
            ndtr(normal).mean(axis=1),
            np.linalg.cholesky(np.cov(ndtr(normal))),
            chdtri(dimension, 1 - HELD),
        )
        ball = self.rng.standard_normal((20_000, dimension + 2))
        ball = mean + (ball / np.linalg.norm(ball, axis=1, keepdims=True))[:, :dimension] @ root.T * radius**0.5
        size = np.exp(dimension / 2 * np.log(np.pi * radius) - gammaln(dimension / 2 + 1)) * root.diagonal().prod()
        inside = np.sum(solve_triangular(root, (points - mean).T, lower=True) ** 2, axis=0) < radius
        return size * ((ball > 0) & (ball < 1)).all(axis=1).mean(), inside


def scored(key: tuple[str, int]) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    name, seed = key
    experiment, runs = Experiment(CASES[name], seed), RUNS_PER_INPUT * CASES[name].inputs
    points, weights, best = experiment.posterior(*((200, 3000) if name == "reservoir" else (1500, 45_000)))
    started = time.perf_counter()
    match = hm.history_match(experiment.problem, WAVES, runs, seed)
    seconds, table = time.perf_counter() - started, pd.DataFrame(points, columns=experiment.names)
    size, inside = experiment.smoothed(runs, points)
    return {
        "name": name,
        "best": best,
        "size": match.waves["nroy"].iloc[-1] / best,
        "kept": weights @ match.nroy.contains(table),
        "smoother_size": size / best,
        "smoother_kept": weights @ inside,
        "converged": match.status == "converged",
        "seconds": seconds,
    }


def main(which: str = "held-out", observations: str = "5") -> None:
    names = {"tuning": TUNING, "held-out": HELD_OUT}.get(which) or which.split(",")
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(scored, product(names, range(1, int(observations) + 1))))
    columns = (
        "Best region",
        "NROY over best",
        "Kept",
        "Worst kept",
        "ES-MDA over best",
        "Kept",
        "Converged",
        "Seconds",
    )
    heading(f"Series and maps, over {observations} observations each", "Problem", *columns)
    for name, part in [
        *table.groupby("name", sort=False),
        ("All but the reservoir", table.query("name != 'reservoir'")),
    ]:
        best, size, other = np.exp(np.log(part[["best", "size", "smoother_size"]]).mean())
        ours = f"{size:.2f}", f"{part['kept'].mean():.1%}", f"{part['kept'].min():.1%}"
        theirs = f"{other:.1f}", f"{part['smoother_kept'].mean():.1%}"
        row(name, f"{best:.1e}", *ours, *theirs, f"{part['converged'].mean():.0%}", f"{part['seconds'].mean():.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
