"""How often intervals cover when the model is wrong: python -m benchmarks.discrepancy [stated | learned] [TRIALS]

Each trial draws the inputs, a discrepancy and correlated errors from their priors, and hides a quarter of a series.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import loguniform

import hmstudy as hm
from benchmarks.measuring import heading, row

TIMES = np.linspace(0, 10, 80)
HIDDEN = (np.arange(len(TIMES)) >= 68) | (np.abs(TIMES - 4) < 0.5)
INPUTS = {"height": hm.Input(2, 6), "decay": hm.Input(0.05, 0.5), "pace": hm.Input(0.6, 1.2)}
PRIORS = {"discrepancy_sd": loguniform(0.05, 1), "discrepancy_length": loguniform(0.5, 8)}
STATED = {"discrepancy_sd": 0.3, "discrepancy_length": 3}
SD, LENGTH = 0.1, 0.2


def ringing(points: pd.DataFrame) -> dict[str, np.ndarray]:
    height, decay, pace = points[list(INPUTS)].to_numpy().T[..., None]
    return {"y": height * np.exp(-decay * TIMES) * np.cos(pace * TIMES)}


def trial(learned: bool, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)

    def process(sd: float, length: float) -> np.ndarray:
        return rng.multivariate_normal(0 * TIMES, sd**2 * np.exp(-np.abs(TIMES[:, None] - TIMES) / length))

    truth = pd.DataFrame({name: [rng.uniform(each.low, each.high)] for name, each in INPUTS.items()})
    sizes = [prior.rvs(random_state=rng) for prior in PRIORS.values()] if learned else STATED.values()
    real = ringing(truth)["y"][0] + process(*sizes)
    observed = np.where(HIDDEN, np.nan, real + process(SD, LENGTH))
    field = hm.Field(observed, at=TIMES, sd=SD, length=LENGTH, **(PRIORS if learned else STATED))
    match = hm.history_match(hm.Problem(INPUTS, {"y": field}, ringing), 2, 36, seed, survivors=300)
    found = hm.reality(match, seed=seed)
    (low, high), table = found.inputs[list(INPUTS)].quantile([0.05, 0.95]).to_numpy(), found.summary(0.9)
    alone = np.quantile(found.simulated, [0.05, 0.95], axis=0)
    return {
        "inputs": np.mean((low < truth) & (truth < high)),
        "reality": np.mean(((table["low"] < real) & (real < table["high"]))[HIDDEN]),
        "alone": np.mean(((alone[0] < real) & (real < alone[1]))[HIDDEN]),
        "survives": match.nroy.contains(truth)[0],
    }


def main(which: str = "", trials: str = "200") -> None:
    columns = ("Trials", "Inputs", "Reality where it is hidden", "By the simulator alone", "True input in NROY space")
    heading("Coverage of 90% intervals", "Discrepancy", *columns)
    for kind in [which] if which else ["stated", "learned"]:
        with ProcessPoolExecutor() as pool:
            table = pd.DataFrame(pool.map(partial(trial, kind == "learned"), range(int(trials))))
        row(kind, len(table), *(f"{each:.1%}" for each in table.mean()))


if __name__ == "__main__":
    main(*sys.argv[1:])
