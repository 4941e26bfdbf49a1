"""Whether an emulator's error bars can be believed (Bastos and O'Hagan 2009)."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import bdtr, fdtrc

from hmstudy.emulators.posterior import blocks
from hmstudy.problem import Array

if TYPE_CHECKING:
    from hmstudy.emulators.emulator import Emulator

Z_95 = 1.959964
LEAVE_ONE_OUT, OUT_OF_SAMPLE = "leave-one-out", "out-of-sample"
VALIDATION_COLUMNS = ["output", "check", "observed", "mean", "variance", "error"]
MOST_JOINT_RUNS = 400


def inside_95(errors: Array) -> Array:
    return np.abs(errors) < Z_95


@cache
def coverage_band(count: int, tail: float = 0.025) -> tuple[int, int]:
    """The fewest and most of `count` honest 95% intervals that should hold their run."""
    low, high = np.searchsorted(bdtr(np.arange(count + 1), count, 0.95), [tail, 1 - tail])
    return int(low), int(high)


@dataclass(frozen=True, eq=False)
class Check:
    """Predictions of runs that the emulator was not given. Errors are standardised on the emulator's own scale."""

    observed: Array
    mean: Array
    variance: Array
    error: Array
    mahalanobis: float = np.nan
    mahalanobis_p: float = np.nan

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean((self.observed - self.mean) ** 2)))

    @property
    def coverage(self) -> float:
        return float(inside_95(self.error).mean())

    @property
    def passes(self) -> bool:
        """Bars that are too wide cost size but lose no truth, so only too few runs inside them is a failure."""
        return int(inside_95(self.error).sum()) >= coverage_band(len(self.error), 0.005)[0]

    def table(self, output: str, check: str) -> pd.DataFrame:
        values = (output, check, self.observed, self.mean, self.variance, self.error)
        return pd.DataFrame(dict(zip(VALIDATION_COLUMNS, values, strict=True)))


def _check(emulator: "Emulator", latent: Array, mean: Array, variance: Array, *joint: float) -> Check:
    # The floor is rounding error, which is all that an exact fit has.
    error = (latent - mean) / np.sqrt(variance + (1e-13 * latent) ** 2 + 1e-300)
    # On a log scale, the chord's slope makes a bar in the user's units hold the run just when the true bar does.
    scale = emulator.scale
    return Check(scale.back(latent), scale.back(mean), variance * scale.chord(latent, mean) ** 2, error, *joint)


def leave_one_out(emulator: "Emulator") -> Check:
    training, posterior = emulator.training, emulator.posterior
    errors, variances = posterior.leave_one_out()
    mean = training.values - errors
    measured = 0 if emulator.noise_model is None else posterior.nugget_variance * training.nugget_weights
    widened = np.maximum(variances - measured, 0) * emulator.widening.without_own_run(training.points, mean)
    return _check(emulator, training.values, mean, widened + measured)


def out_of_sample(emulator: "Emulator", cube: Array, outputs: Array) -> Check:
    """With the Mahalanobis distance, which allows for correlated errors; honest bars give about the run count."""
    latent = emulator.scale.forward(outputs)
    mean, own, noise = emulator.latent(cube)
    distance = 0.0
    for block in blocks(len(cube), MOST_JOINT_RUNS):
        covariance = emulator.posterior.covariance(emulator.features(cube[block]))
        stretch = np.sqrt(own[block] / np.maximum(np.diagonal(covariance), 1e-300))
        covariance *= np.outer(stretch, stretch)
        covariance += np.diag(noise[block] + 1e-4 * own[block] + (1e-13 * latent[block]) ** 2 + 1e-300)
        try:
            factor = np.linalg.cholesky(covariance)
            distance += float(np.sum(solve_triangular(factor, (latent - mean)[block], lower=True) ** 2))
        except np.linalg.LinAlgError:  # variances at rounding level have no joint distribution to speak of
            distance = np.nan
    freedom = max(emulator.posterior.freedom, 3)
    chance = float(fdtrc(len(cube), freedom, distance * freedom / (len(cube) * (freedom - 2))))
    return _check(emulator, latent, mean, own + noise, distance, chance)


def _typical_factor(emulator: "Emulator") -> float:
    return float(np.median(emulator.widening(emulator.training.points, emulator.training.values)))


def typical_noise_sd(emulator: "Emulator") -> float:
    """In the user's units."""
    relative = _typical_factor(emulator) if emulator.noise_model is None else np.median(emulator.training.noise)
    slope = np.median(emulator.scale.slope(emulator.scale.back(emulator.training.values)))
    return float(slope * np.sqrt(emulator.posterior.nugget_variance * relative))


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    output: str
    kind: str
    training_runs: int
    terms: int
    active_inputs: int
    scale: str
    noise_sd: float
    widening: float
    """The typical factor on the emulator's own standard deviation."""
    loo_rmse: float
    loo_coverage: float
    test_runs: int
    test_rmse: float
    test_coverage: float
    mahalanobis: float
    mahalanobis_p: float
    valid: bool

    @classmethod
    def of(cls, emulator: "Emulator", loo: Check, test: Check | None, widened_since: bool = False) -> "Diagnostics":
        """`widened_since` says that `test` was of an earlier emulator, and that this one has allowed for it."""
        training = emulator.training
        return cls(
            output=emulator.output,
            kind=emulator.kind,
            training_runs=int(training.counts.sum()),
            terms=len(emulator.basis) - 1,
            active_inputs=len(emulator.active_inputs),
            scale="linear" if emulator.scale.linear else "log",
            noise_sd=typical_noise_sd(emulator),
            widening=float(np.sqrt(_typical_factor(emulator) * emulator.widening.doubt)),
            loo_rmse=loo.rmse,
            loo_coverage=loo.coverage,
            test_runs=len(test.error) if test else 0,
            test_rmse=test.rmse if test else np.nan,
            test_coverage=test.coverage if test else np.nan,
            mahalanobis=test.mahalanobis if test else np.nan,
            mahalanobis_p=test.mahalanobis_p if test else np.nan,
            valid=loo.passes and (test is None or widened_since or test.passes),
        )
