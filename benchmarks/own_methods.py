"""Checks of perfect-model experiments and of users' emulators: python -m benchmarks.own_methods [SECTION...]"""

import sys
import tempfile
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

import hmstudy as hm
from benchmarks.measuring import heading, peak_megabytes, row, seconds

INPUTS = dict.fromkeys("abcd", hm.Input(0, 1))


def bowl(runs: pd.DataFrame) -> pd.Series:
    return (runs[list(INPUTS)] ** 2).sum(axis=1)


BOWL = hm.Problem(INPUTS, {"y": hm.Target(1, 0.05)}, bowl)


def survival(title: str, **keys: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        summary = hm.summarise(hm.run_study(hm.Study(perfect_model=True, **keys), folder, cpus=0))
    heading(title, "Wave", "True input survives", "95% interval", "Truth kept, as scored")
    for wave in summary.to_dict("records"):
        interval = f"{wave['survived_low']:.2%} to {wave['survived_high']:.2%}"
        row(wave["wave"], f"{wave['survived']:.2%}", interval, f"{wave['truth_kept']:.2%}")


def exact() -> None:
    strategy = hm.Strategy(emulator=lambda *_: SimpleNamespace(predict=lambda points: (bowl(points), 0.0)))
    keys = {"waves": 1, "runs_per_wave": 5, "survivors": 20, "replicates": 2000}
    survival("An exact emulator", problems={"bowl": BOWL}, branches={"exact": strategy}, **keys)


def regression() -> None:
    survival("Regression on f2", problems=["f2"], branches=["regression"], waves=2, survivors=200, replicates=200)


def screening() -> None:
    columns = "Screening, s", "Added to its calls of predict", "Added to one call for all", "Memory, MB"
    heading("Screening with a forest of 20 trees", "Points", *columns)
    rng, calls = np.random.default_rng(0), []
    runs = pd.DataFrame(rng.random((200, 4)), columns=list(INPUTS))
    forest = RandomForestRegressor(20, random_state=0).fit(runs, bowl(runs))

    def predict(points: pd.DataFrame) -> tuple[np.ndarray, float]:
        started, mean = perf_counter(), forest.predict(points)
        calls.append(perf_counter() - started)
        return mean, 0.01

    nroy = hm.history_match(BOWL, 1, 20, 1, hm.Strategy(emulator=lambda *_: SimpleNamespace(predict=predict))).nroy
    for count in (100_000, 1_000_000, 4_000_000):
        points = pd.DataFrame(rng.random((count, 4)), columns=list(INPUTS))
        at_once = seconds(partial(predict, points))
        calls.clear()
        screened = seconds(partial(nroy.contains, points), 1)
        added = (f"{screened / own - 1:.0%}" for own in (sum(calls), at_once))
        row(f"{count:,}", screened, *added, peak_megabytes(partial(nroy.volume, points=count)))


if __name__ == "__main__":
    SECTIONS = {each.__name__: each for each in (exact, regression, screening)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or SECTIONS:
            SECTIONS[name]()
