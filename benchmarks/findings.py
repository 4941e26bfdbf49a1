"""How often a report's findings name a winner, on real sweeps: python -m benchmarks.findings [SWEEPS] [REPLICATES]"""

import re
import sys
import tempfile

import numpy as np
import pandas as pd

import hmstudy as hm
from hmstudy.problem import Array
from hmstudy.report import contents

VARIANTS = ["north", "east", "south", "west"]


def simulate(runs: pd.DataFrame, seed: Array, variant: str = "north", steep: str = "") -> Array:
    """Each variant has noise of its own. The `steep` one has twice the output, and so half the space."""
    noise = [np.random.default_rng([each, VARIANTS.index(variant)]).normal(0, 0.05) for each in seed]
    values = np.sin(2 * runs["a"] - 1) + runs["b"] * runs["c"] ** 2 - 0.2
    return values.to_numpy() * (2 if variant == steep else 1) + noise


def findings(seed: int, replicates: int, steep: str) -> str:
    model = hm.Function(simulate, parameters={"variant": "north", "steep": steep})
    problem = hm.Problem({name: hm.Input(0, 1) for name in "abc"}, {"y": hm.Target(0, 0.03)}, model)
    keys = {"waves": 2, "runs_per_wave": 20, "replicates": replicates, "seed": seed, "survivors": 300}
    study = hm.Study(problems={"p": problem}, branches=["gp1"], sweep={"simulator.variant": VARIANTS}, **keys)
    with tempfile.TemporaryDirectory() as folder:
        results = hm.run_study(study, folder, cpus=0)
        return " ".join(
            getattr(each, "text", "") for each in contents.study_summary([results], contents.study_of(results))
        )


def main(sweeps: str = "20", replicates: str = "5") -> None:
    alike, unlike = ([findings(seed, int(replicates), steep) for seed in range(int(sweeps))] for steep in ("", "south"))
    print(f"Alike: some condition is named in {sum('variant=' in text for text in alike)} of {sweeps}")
    print(f"One is steeper: it is named alone in {sum('south leaves least' in text for text in unlike)} of {sweeps}")
    ratios = [float(found[1]) for text in unlike if (found := re.search(r"south leaves least: (\S+) times", text))]
    print(f"  and leaves {np.median(ratios):.2f} times the others' space")


if __name__ == "__main__":
    main(*sys.argv[1:])
