"""Size, truth kept and statuses on published test functions, from UQTestFuns (Wicaksono and Hecht 2023).

python -m benchmarks.published [tuning | held-out] [SEEDS]

Each function has a median and a 95th-percentile target, an sd of 1% of its output's middle 80%, and three waves of ten
runs an input. It needs the extra `published`, and uses only the documented interface, so it runs on any release.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import uqtestfuns

import hmstudy as hm
from benchmarks.measuring import heading, row

# Each name has its number of inputs, where that can be chosen.
HALVES = {
    "tuning": {"Ackley": 3, "BratleyB": 6, "BratleyD": 6, "DampedOscillator": None, "Dette8D": None, "Franke1": None}
    | {"GenzContinuous": 5, "GenzCornerPeak": 6, "OTLCircuit": None, "RSDampedOscillator": None, "SobolG": 6}
    | {"Sulfur": None},
    "held-out": {"BratleyA": 4, "BratleyC": 3, "DetteExp": None, "Flood": None, "FourBranch": None, "Friedman6D": None}
    | {"GenzOscillatory": 6, "GenzProductPeak": 5, "McLainS5": None, "RobotArm": None, "SobolGStar": 5}
    | {"WingWeight": None},
}
QUANTILES, WAVES, RUNS_PER_INPUT, SCORING_POINTS = (0.5, 0.95), 3, 10, 200_000


@cache
def function_named(name: str) -> tuple[dict[str, hm.Input], Any]:
    """Return a function's inputs, and a simulator. An unbounded input is given the middle 99.8% of its distribution."""
    dimension = (HALVES["tuning"] | HALVES["held-out"]).get(name)
    function = getattr(uqtestfuns, name)(*filter(None, [dimension]))
    ends = [
        each.icdf(np.array([0.0, 1.0] if each.distribution == "uniform" else [0.001, 0.999]))
        for each in function.prob_input.marginals
    ]
    inputs = {f"x{number}": hm.Input(*pair) for number, pair in enumerate(ends)}
    return inputs, lambda points: function(points[list(inputs)].to_numpy())


def uniform_points(inputs: dict[str, hm.Input], count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.uniform(limits.low, limits.high, count) for name, limits in inputs.items()})


def waves_of(case: tuple[str, float, int]) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    name, quantile, seed = case
    inputs, simulate = function_named(name)
    outputs = simulate(points := uniform_points(inputs, SCORING_POINTS, 0))
    target = hm.Target(np.quantile(outputs, quantile), 0.01 * np.subtract(*np.quantile(outputs, [0.9, 0.1])))
    errors = np.abs(outputs - target.value) / target.sd
    match, rows, seconds = hm.HistoryMatch(hm.Problem(inputs, {"y": target}, simulate), seed), [], 0.0
    for wave in range(1, WAVES + 1):
        started = time.perf_counter()
        match.run(1, RUNS_PER_INPUT * len(inputs))
        seconds += time.perf_counter() - started
        kept = np.average(match.nroy.contains(points[errors < 5]), weights=np.exp(-(errors[errors < 5] ** 2) / 2))
        size = match.waves["nroy"].iloc[-1] / np.mean(errors < 3)
        rows.append({"wave": wave, "size": size, "kept": kept, "status": match.status, "seconds": seconds})
    return [each | {"name": name, "quantile": quantile, "seed": seed} for each in rows]


def geometric_mean(sizes: pd.Series) -> float:
    """An empty space counts as perfect in size; its truth kept shows the loss."""
    return float(np.exp(np.log(sizes.where(sizes > 0, 1)).mean()))


def main(half: str = "held-out", seeds: str = "5") -> None:
    cases = list(product(HALVES[half], QUANTILES, range(1, int(seeds) + 1)))
    with ProcessPoolExecutor() as pool:
        waves = pd.DataFrame([each for rows in pool.map(waves_of, cases) for each in rows])
    first, last = waves[waves["wave"] == 1], waves[waves["wave"] == WAVES]
    columns = ("Median: over perfect", "Truth kept", "After wave 1", "Tail: over perfect", "Truth kept", "After wave 1")
    heading(f"The {half} functions, over {seeds} seeds", "Function", "Inputs", *columns)
    for name in HALVES[half]:
        cells = []
        for quantile in QUANTILES:
            start, end = (table[(table["name"] == name) & (table["quantile"] == quantile)] for table in (first, last))
            cells += [f"{geometric_mean(end['size']):.2f}", f"{end['kept'].mean():.1%}", f"{start['kept'].mean():.1%}"]
        row(name, len(function_named(name)[0]), *cells)
    print(f"\nGeometric mean {geometric_mean(last['size']):.2f}; {last['kept'].mean():.1%} kept", end="; ")
    print(f"worst match {last['kept'].min():.1%}; {last['seconds'].mean():.2f} s a match")
    waves["there"] = (waves["size"] < 1.5) & (waves["kept"] >= 0.97)
    claims = waves[waves["status"] == "converged"]
    print(f"{claims['there'].sum()} of {len(claims)} claims of convergence are under 1.5 times perfect with 97% kept")
    said = (waves["status"] == "converged") | (waves["status"].shift(-1) == "converged")
    print(f"{said[waves['there'] & (waves['wave'] < WAVES)].mean():.0%} of waves that are there say so by the next")


if __name__ == "__main__":
    main(*sys.argv[1:])
