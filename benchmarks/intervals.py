"""How often the 95% intervals of the analyses cover: python -m benchmarks.intervals [analyses | truth] [SEEDS]"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.measuring import heading, row
from benchmarks.published import function_named, uniform_points
from hmstudy.analysis.truth import Truth, score
from hmstudy.examples.builtin import builtin

FUNCTIONS = ("Ishigami", "Franke1", "GenzContinuous", "OTLCircuit", "SobolG", "DampedOscillator")
BRANCHES, PROBLEMS = ("regression", "gp1", "gp3"), {"f1": 100, "f2": 100, "borehole": 80, "ishigami": 45, "piston": 42}


@cache
def exact_answers(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    inputs, simulate = function_named(name)
    exact = SimpleNamespace(predict=lambda points: (simulate(points), 0.0))
    return hm.sobol(exact, inputs=inputs, points=2**17), hm.main_effects(exact, inputs=inputs, points=2**14)


def distances(truth: Any, middle: Any, low: Any, high: Any) -> np.ndarray:
    """Return how far each truth is from the middle, where 1 is the end of its interval."""
    truth, middle, low, high = (np.asarray(each, float) for each in (truth, middle, low, high))
    middle = np.clip(middle, low, high)
    return np.abs(truth - middle) / (np.where(truth > middle, high - middle, middle - low) + 1e-4 * np.ptp(truth))


def analysed(case: tuple[str, int]) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    (name, seed), rows = case, []
    (inputs, simulate), (indices, effects) = function_named(name), exact_answers(name)
    outputs = simulate(uniform_points(inputs, 20_000, 0))
    target = hm.Target(np.median(outputs), 0.01 * np.subtract(*np.quantile(outputs, [0.9, 0.1])))

    def with_forecast(points: pd.DataFrame) -> dict[str, Any]:
        mirrored = points.assign(x0=inputs["x0"].low + inputs["x0"].high - points["x0"])
        return {"y": simulate(points), "forecast": simulate(mirrored)}

    match = hm.HistoryMatch(hm.Problem(inputs, {"y": target}, with_forecast, forecasts=["forecast"]), seed)
    for after, waves in (("a hypercube", 1), ("three waves", 2)):
        match.run(waves, 10 * len(inputs))
        found, curves, points = hm.sobol(match, "y"), hm.main_effects(match, "y"), match.nroy.sample(100, seed=seed)
        draws = hm.uncertainty(match, pd.concat([points] * 200), outputs="forecast")["forecast"].to_numpy()
        limits = np.quantile(draws.reshape(200, -1), [0.5, 0.025, 0.975], axis=0)
        kinds = {
            f"Sobol, {kind}": distances(indices[kind], found[kind], found[f"{kind}_low"], found[f"{kind}_high"])
            for kind in ("first", "total")
        }
        kinds["Main effects"] = distances(effects["mean"], curves["mean"], curves["low"], curves["high"])
        kinds["Forecasts"] = distances(with_forecast(points)["forecast"], *limits)
        rows += [
            {"what": what, "after": after, "name": name, "distance": each} for what in kinds for each in kinds[what]
        ]
    return rows


def analyses(seeds: int) -> None:
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame([each for rows in pool.map(analysed, product(FUNCTIONS, range(seeds))) for each in rows])
    heading("95% intervals", "Of", "After", "Coverage", "Worst function", "Width over what 90% needs")
    for (what, after), part in table.groupby(["what", "after"], sort=False):
        covered = (part["distance"] <= 1).groupby(part["name"]).mean()
        spare = 1 / part["distance"].quantile(0.9)
        row(what, after, f"{covered.mean():.0%}", f"{covered.min():.0%} ({covered.idxmin()})", f"{spare:.1f}")


def estimated(case: tuple[str, str, int]) -> dict[str, float]:
    warnings.simplefilter("ignore")
    name, branch, seed = case
    match = hm.history_match(builtin(name).problem, 4, PROBLEMS[name], seed, branch, survivors=200)
    return vars(hm.truth_kept(match)) | {
        "scored": score(match.history, Truth.built_in(builtin(name))).truth_kept or 0.0
    }


def truth(seeds: int) -> None:
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(estimated, product(PROBLEMS, BRANCHES, range(seeds))))
    heading("hm.truth_kept against the scored figure", "Matches", "Number", "Mean absolute error", "Coverage")
    for label, part in (("Under 95% kept", table[table["scored"] < 0.95]), ("All", table)):
        error, covered = (
            (part["value"] - part["scored"]).abs().mean(),
            part["scored"].between(part["low"], part["high"]),
        )
        row(label, len(part), f"{100 * error:.1f} points", f"{covered.mean():.0%}")


if __name__ == "__main__":
    chosen, seeds = [*sys.argv[1:], *("analyses", "5")[len(sys.argv) - 1 :]]
    {"analyses": analyses, "truth": truth}[chosen](int(seeds))
