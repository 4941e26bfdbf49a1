"""What an approximation that costs a twentieth saves.

python -m benchmarks.approximations [tuning | held-out | NAME,NAME] [SEEDS]
python -m benchmarks.approximations power DATA

Each pair has a median target, an sd of 1% of the output's middle 80%, and waves that cost three runs an input. The goal
is the size after four waves with the approximation, or 1.25 times perfect if that is larger.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.measuring import heading, row
from benchmarks.model_pairs import HELD_OUT, TUNING, Model

PAIRS, COST, WAVES, MOST_WAVES_ALONE = TUNING | HELD_OUT, 0.05, 4, 20


def as_simulator(model: Model) -> Any:
    return lambda runs: model(runs.to_numpy())


def pure_noise(runs: pd.DataFrame, seed: np.ndarray) -> np.ndarray:
    return np.array([np.random.default_rng(each).normal() for each in seed])


def reference(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    pair = PAIRS[name]
    points = np.random.default_rng(0).random((pair.scoring_points, pair.inputs))
    return pd.DataFrame(points).add_prefix("x"), pair.dear(points)


def compared(references: dict[str, Any], case: tuple[str, int]) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    (name, seed), (points, outputs) = case, references[case[0]]
    pair, target = PAIRS[name], hm.Target(np.median(outputs), 0.01 * np.subtract(*np.quantile(outputs, [0.9, 0.1])))
    scores = target.implausibility(outputs, 0)
    perfect, near, size = np.mean(scores < 3), scores < 4.5, max(3 * pair.inputs, 12)

    def matched(cheap: Any, waves: int, until: float | None = None) -> hm.HistoryMatch:
        cheaper = {"cheap": hm.Approximation(cheap, cost=COST)} if cheap else {}
        problem = hm.Problem(
            dict.fromkeys(points, hm.Input(0, 1)), {"y": target}, as_simulator(pair.dear), approximations=cheaper
        )
        return hm.history_match(problem, waves, size, seed, until_size=until)

    def kept(match: hm.HistoryMatch) -> float:
        return float(np.average(match.nroy.contains(points[near]), weights=np.exp(-(scores[near] ** 2) / 2)))

    linked = matched(as_simulator(pair.cheap), WAVES, 1.25 * perfect)
    goal = max(linked.nroy.volume().value, 1.25 * perfect)
    alone, noisy = matched(None, MOST_WAVES_ALONE, min(goal, 0.999)), matched(pure_noise, WAVES)
    figures = {"size": linked.nroy.volume().value / perfect, "cost": linked.history.cost, "alone": alone.history.cost}
    return {"name": name, **figures, "kept": kept(linked), "kept_alone": kept(alone), "kept_noisy": kept(noisy)}


def pairs(chosen: str = "held-out", seeds: str = "3") -> None:
    names = {"tuning": list(TUNING), "held-out": list(HELD_OUT)}.get(chosen) or chosen.split(",")
    with ProcessPoolExecutor() as pool:
        references = dict(zip(names, pool.map(reference, names), strict=True))
        table = pd.DataFrame(pool.map(partial(compared, references), product(names, range(1, int(seeds) + 1))))
    table["ratio"] = table["cost"] / table["alone"]
    titles = "Size over perfect", "Cost", "Cost alone", "Ratio", "Truth kept", "Alone", "With pure noise"
    heading(f"Approximations, over {seeds} seeds", "Pair", *titles)
    for name, part in [*table.groupby("name", sort=False), ("All", table)]:
        middle, kept = part.median(numeric_only=True), part[["kept", "kept_alone", "kept_noisy"]].mean()
        costs = f"{middle['size']:.2f}", f"{middle['cost']:.0f}", f"{middle['alone']:.0f}", f"{middle['ratio']:.2f}"
        row(name, *costs, *map("{:.1%}".format, kept))


def power_spectrum(folder: Path) -> tuple[float, float]:
    """Return the mean relative error of P(k) at the test runs of `matter_power_mf`, and the 95% intervals' coverage."""
    names, load = ["omega_0", "omega_b", "h", "a_s", "n_s"], lambda name: np.loadtxt(folder / f"{name}.txt")
    inputs = {name: hm.Input(*ends) for name, ends in zip(names, load("input_limits"), strict=True)}
    cheap, dear = (pd.DataFrame(load(f"train_input_fidelity_{level}"), columns=names) for level in (0, 1))
    cheaply, dearly = (load(f"train_output_fidelity_{level}") for level in (0, 1))
    # A match needs a target. This one rules nothing out.
    problem = hm.Problem(
        inputs, {"first": hm.Target(0, 100)}, forecasts=["power"], approximations={"low": hm.Approximation(cost=1 / 64)}
    )
    match = hm.HistoryMatch(problem, 1).add(cheap, {"power": cheaply, "first": cheaply[:, 0]}, approximation="low")
    match.add(dear, {"power": dearly, "first": dearly[:, 0]})
    mean, variance = match.emulators["power"].predict(pd.DataFrame(load("test_input"), columns=names))
    errors = mean - load("test_output")
    return float(np.mean(np.abs(10**errors - 1))), float(np.mean(errors**2 < 1.96**2 * variance))


if __name__ == "__main__":
    if sys.argv[1:2] == ["power"]:
        print(
            "Mean relative error {:.2%}; {:.0%} covered".format(*power_spectrum(Path(sys.argv[2]) / "matter_power_mf"))
        )
    else:
        pairs(*sys.argv[1:])
