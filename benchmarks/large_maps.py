"""The time and memory of one wave of 300 runs of a large map: python -m benchmarks.large_maps [CELLS] [LENGTH]"""

import resource
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.field_problems import spread
from benchmarks.measuring import row

NAMES = list("abcdef")


def main(cells: str = "100000", length: str = "") -> None:
    side = round(int(cells) ** 0.5)
    axis = np.linspace(0, 1, side)

    def simulate(points: pd.DataFrame) -> dict[str, np.ndarray]:
        x, y, width, height, slope, wave = spread(points[NAMES].to_numpy(), *[(0.3, 0.7)] * 3, (5, 10), *[(-1, 1)] * 2)
        across, down = height * np.exp(-(((axis - x) / width) ** 2)), np.exp(-(((axis - y) / width) ** 2))
        return {"map": across[:, :, None] * down[:, None] + (slope * axis + wave * np.sin(6 * axis))[:, None]}

    noise = np.random.default_rng(0).standard_normal((side, side)) * (not length)
    observed = simulate(pd.DataFrame([[0.4] * 6], columns=NAMES))["map"][0] + noise
    field = hm.Field(observed, at={"x": axis, "y": axis}, sd=1, length=float(length) if length else None)
    problem = hm.Problem({name: hm.Input(0, 1) for name in NAMES}, {"map": field}, simulate)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        match = hm.history_match(problem, 1, 300, 1, folder=folder)
        seconds = time.perf_counter() - started
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    kept = match.nroy.contains(pd.DataFrame([[0.4] * 6], columns=NAMES))[0]
    row(f"{side**2:,}", length or "none", f"{seconds:.0f} s", f"{memory:.1f} GB", match.nroy.volume(), kept)
    print(match.history.waves[0].seconds, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
