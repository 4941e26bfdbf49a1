"""The tables of docs/adaptive.md.

hmstudy run studies/adaptive.toml && python -m benchmarks.quality reports/adaptive
"""

import sys

import numpy as np

import hmstudy as hm
from benchmarks.measuring import heading, row
from hmstudy.store.results import Results

FRESH_RUNS = 300


def coverage(results: Results, problem: str, replicate: int) -> float:
    """The share of fresh runs in the last NROY space that lie inside `predict`'s 95% intervals."""
    history = results.history(problem, "adaptive", replicate)
    points = history.waves[-1].sample.head(FRESH_RUNS)
    runs = hm.builtin_problem(problem).simulator(points, replicate * FRESH_RUNS + np.arange(len(points)))
    predictions = {output: emulator.predict(points) for output, emulator in history.emulators.items()}
    return float(
        np.mean([abs(runs[name] - mean) < 1.96 * variance**0.5 for name, (mean, variance) in predictions.items()])
    )


def main(folder: str) -> None:
    results, ratios = hm.load(folder), {}
    columns = ("Perfect", "Wave 2", "Truth kept", "Wave 4", "Over perfect", "Truth kept", "Worst seed", "Coverage")
    heading("Means over the replicates", "Problem", "Inputs", "Runs a wave", *columns)
    for problem, waves in results.waves.groupby("problem", sort=False):
        half, last = waves[waves["wave"] == 2], waves.loc[waves.groupby("replicate")["wave"].idxmax()]
        perfect, size = last["perfect"].mean(), last["nroy"].mean()
        ratios[problem] = size / perfect
        covered = np.mean([coverage(results, problem, replicate) for replicate in last["replicate"]])
        row(
            f"`{problem}`", len(results.problems[problem].inputs), waves["runs"].max(), f"{perfect:.3%}",
            f"{half['nroy'].mean():.3%}", f"{half['truth_kept'].mean():.1%}", f"{size:.3%}", f"{ratios[problem]:.2f}",
            f"{last['truth_kept'].mean():.1%}", f"{last['truth_kept'].min():.1%}", f"{covered:.1%}",
        )  # fmt: skip
    suite = [ratio for problem, ratio in ratios.items() if problem not in ("f1", "f2", "f3", "borehole")]
    print(f"\nGeometric mean of size over perfect size on the suite: {np.exp(np.mean(np.log(suite))):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
