"""Checks of whether an emulator's error bars can be believed (Bastos and O'Hagan 2009)."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import bdtr, fdtrc

from hmstudy.emulators.protocol import Emulator, Summary
from hmstudy.problem import Array, Prediction, Scale
from hmstudy.workers import blocks

Z_95 = 1.959964
LEAVE_ONE_OUT, OUT_OF_SAMPLE = "leave-one-out", "out-of-sample"
VALIDATION_COLUMNS = ["output", "check", "observed", "mean", "variance", "error"]
MOST_JOINT_RUNS = 400


def inside_95(errors: Array) -> Array:
    return np.abs(errors) < Z_95


@cache
def coverage_band(count: int, tail: float = 0.025) -> tuple[int, int]:
    """Return the fewest and the most of `count` honest 95% intervals that can be expected to hold their runs."""
    low, high = np.searchsorted(bdtr(np.arange(count + 1), count, 0.95), [tail, 1 - tail])
    return int(low), int(high)


def covers(coverage: float, count: int) -> bool:
    """Return whether honest 95% intervals could well hold so small a share of so many runs."""
    return not count or round(coverage * count) >= coverage_band(count, 0.005)[0]


@dataclass(frozen=True, eq=False)
class Check:
    """Predictions of runs that the emulator was not given. Errors are standardised on the emulator's own scale."""

    observed: Array
    mean: Array
    variance: Array
    error: Array
    mahalanobis: float = np.nan
    mahalanobis_p: float = np.nan

    @classmethod
    def of(cls, latent: Array, prediction: Prediction, *joint: float) -> "Check":
        """Compare runs, given on the prediction's scale, with the prediction."""
        scale, mean, variance, _ = prediction
        # The floor is rounding error, which is all that an exact fit has.
        error = (latent - mean) / np.sqrt(variance + (1e-13 * latent) ** 2 + 1e-300)
        # On a log scale, the chord's slope makes a bar in the user's units hold the run just when the true bar does.
        return cls(scale.back(latent), scale.back(mean), variance * scale.chord(latent, mean) ** 2, error, *joint)

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean((self.observed - self.mean) ** 2)))

    @property
    def coverage(self) -> float:
        return float(inside_95(self.error).mean())

    @property
    def passes(self) -> bool:
        """Whether enough runs lie inside their 95% bars. Bars that are too wide pass, as they lose no truth."""
        return covers(self.coverage, len(self.error))


def checks_of(left_out: Check, unseen: Check | None) -> dict[str, Check]:
    return {LEAVE_ONE_OUT: left_out} | ({OUT_OF_SAMPLE: unseen} if unseen else {})


def validation_table(checks: Mapping[str, Mapping[str, Check]]) -> pd.DataFrame:
    """Return a row for each prediction in some checks, which are given by output and then by kind."""
    rows = [(output, kind, check) for output, kinds in checks.items() for kind, check in kinds.items()]
    if not rows:
        return pd.DataFrame()
    outputs, kinds, all_checks = zip(*rows, strict=True)
    counts = [len(check.error) for check in all_checks]
    numbers = {name: np.concatenate([getattr(check, name) for check in all_checks]) for name in VALIDATION_COLUMNS[2:]}
    return pd.DataFrame({"output": np.repeat(outputs, counts), "check": np.repeat(kinds, counts)} | numbers)


def out_of_sample(emulator: Emulator, cube: Array, outputs: Array) -> Check:
    """Check an emulator on runs that it was not fitted to.

    The check includes the Mahalanobis distance, which allows for correlated errors. With honest error bars, it is about
    the number of runs.
    """
    latent = emulator.scale.forward(outputs)
    mean, own, noise = emulator.latent(cube)
    distance = 0.0
    for block in blocks(len(cube), MOST_JOINT_RUNS):
        covariance = emulator.covariance(cube[block])
        stretch = np.sqrt(own[block] / np.maximum(np.diagonal(covariance), 1e-300))
        covariance *= np.outer(stretch, stretch)
        covariance += np.diag(noise[block] + 1e-4 * own[block] + (1e-13 * latent[block]) ** 2 + 1e-300)
        try:
            factor = np.linalg.cholesky(covariance)
            distance += float(np.sum(solve_triangular(factor, (latent - mean)[block], lower=True) ** 2))
        except np.linalg.LinAlgError:  # variances at rounding level have no joint distribution to speak of
            distance = np.nan
    freedom = max(emulator.freedom, 3)
    chance = float(fdtrc(len(cube), freedom, distance * freedom / (len(cube) * (freedom - 2))))
    return Check.of(latent, Prediction(emulator.scale, mean, own + noise), distance, chance)


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """One row of the table of diagnostics: an emulator's fitted form and the results of its checks."""

    output: str
    kind: str
    training_runs: int
    terms: int
    active_inputs: int
    scale: str
    noise_sd: float
    widening: float
    loo_rmse: float
    loo_coverage: float
    test_runs: int
    test_rmse: float
    test_coverage: float
    mahalanobis: float
    mahalanobis_p: float
    valid: bool

    @classmethod
    def of(
        cls, output: str, kind: str, scale: Scale, summary: Summary, loo: Check, test: Check | None, valid: bool
    ) -> "Diagnostics":
        """Gather one row of the table of diagnostics."""
        return cls(
            output=output,
            kind=kind,
            scale="linear" if scale.linear else "log",
            **asdict(summary) | {"training_runs": summary.training_runs or len(loo.error)},
            loo_rmse=loo.rmse,
            loo_coverage=loo.coverage,
            test_runs=len(test.error) if test else 0,
            test_rmse=test.rmse if test else np.nan,
            test_coverage=test.coverage if test else np.nan,
            mahalanobis=test.mahalanobis if test else np.nan,
            mahalanobis_p=test.mahalanobis_p if test else np.nan,
            valid=valid,
        )
