"""Public ensembles of curves, with left-out runs as the truth: python -m benchmarks.field_ensembles DATA [NAME] [COUNT]

DATA is the folder that holds `jetscape_raa` and `cu_flyer`. A left-out run's outputs, plus a draw of the observation's
error, are matched in one wave of the other runs.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.measuring import heading, row

POINTS = 4000


class Jetscape:
    """Six curves of jet quenching, with the measurements' own covariances. Each of 70 runs is left out in turn."""

    truths = range(70)

    def __init__(self, data: Path) -> None:
        folder = data / "jetscape_raa"
        self.inputs = {"A+C": (0, 1.5), "A/(A+C)": (0, 1), "B": (0, 20), "D": (0, 20), "Q": (1, 4)}
        self.design = pd.DataFrame(np.loadtxt(folder / "Design.dat"), columns=list(self.inputs))
        names = [path.stem.removeprefix("Data_") for path in sorted(folder.glob("Data_*"))]
        self.outputs = {name: np.loadtxt(folder / f"Prediction_{name}.dat").T for name in names}
        self.covariances = {name: np.loadtxt(next(folder.glob(f"Covariance_{name}*"))) for name in names}
        self.measured = {
            name: hm.read_field(folder / f"Data_{name}.dat", 2, at=1, covariance=self.covariances[name])
            for name in names
        }

    def training(self, truth: int | None) -> np.ndarray:
        return np.flatnonzero(np.arange(len(self.design)) != truth)

    def field(self, name: str, values: np.ndarray) -> hm.Field:
        return hm.Field(values, covariance=self.covariances[name])

    def feasible(self, points: pd.DataFrame) -> pd.DataFrame:
        return points


class Flyer:
    """The speed of a copper plate, whose front moves. 900 runs train, and each of the last 100 is a truth."""

    truths = range(900, 1000)

    def __init__(self, data: Path) -> None:
        folder = data / "cu_flyer"
        self.design, self.time = pd.read_csv(folder / "design.txt", sep=" "), np.loadtxt(folder / "time.txt")
        self.inputs = {name: (column.min(), column.max()) for name, column in self.design.items()}
        self.outputs = {"velocity": 1e4 * np.load(folder / "velocity.npy")}
        self.covariances = {"velocity": 9 * np.exp(-np.abs(self.time[:, None] - self.time) / 0.05)}
        errors = {"sd": 3, "length": 0.05, "simulated_at": self.time}
        self.measured = {"velocity": hm.read_field(folder / "observed.txt", 2, at=1, **errors)}

    def training(self, truth: int | None) -> np.ndarray:
        return np.arange(900 if truth else 1000)

    def field(self, name: str, values: np.ndarray) -> hm.Field:
        return hm.Field(values, at=self.time, sd=3, length=0.05)

    def feasible(self, points: pd.DataFrame) -> pd.DataFrame:
        """Keep the points that obey the inequalities that every run does."""
        return points.query("sinf < s0 and y0 < s0 and yinf < y0 and yinf < sinf and s0 < y1")


def matched(case: Jetscape | Flyer, truth: int | None) -> dict:
    """Match one left-out run or, with None, the real measurements."""
    warnings.simplefilter("ignore")
    rng, rows, started = np.random.default_rng(truth or 0), case.training(truth), time.perf_counter()
    targets = case.measured
    if truth is not None:
        noisy = {
            name: rng.multivariate_normal(each[truth], case.covariances[name]) for name, each in case.outputs.items()
        }
        targets = {name: case.field(name, values) for name, values in noisy.items()}
    match = hm.HistoryMatch(
        hm.Problem({name: hm.Input(*ends) for name, ends in case.inputs.items()}, targets), 1, survivors=100
    )
    match.add(case.design.iloc[rows], {name: each[rows] for name, each in case.outputs.items()})
    points = pd.DataFrame({name: rng.uniform(*ends, 25 * POINTS) for name, ends in case.inputs.items()})
    return {
        "size": match.nroy.contains(case.feasible(points).head(POINTS)).mean(),
        "kept": truth is None or match.nroy.contains(case.design.iloc[[truth]])[0],
        "seconds": time.perf_counter() - started,
        "message": match.message,
    }


def main(data: str, only: str = "", count: str = "100") -> None:
    columns = ("Truths", "Mean size", "Survive", "Size with the real measurements", "Seconds a match")
    heading("Pseudo-truths", "Ensemble", *columns)
    for name, kind in {"jetscape_raa": Jetscape, "cu_flyer": Flyer}.items():
        if only in name:
            case = kind(Path(data))
            with ProcessPoolExecutor() as pool:
                real, *rows = pool.map(partial(matched, case), [None, *case.truths[: int(count)]])
            size, kept, seconds = pd.DataFrame(rows)[["size", "kept", "seconds"]].mean()
            row(name, len(rows), f"{size:.1%}", f"{kept:.1%}", f"{real['size']:.1%}", f"{seconds:.0f}")
            print(real["message"], file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
