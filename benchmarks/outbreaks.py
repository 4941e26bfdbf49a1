"""A stochastic epidemic that may die out at once: python -m benchmarks.outbreaks [OBSERVATIONS]

Each match is to the size and peak of one major outbreak, in three waves of 30 points with 10 repeats.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks.measuring import heading, row

PEOPLE, MAJOR = 500, 50
INPUTS = {"infection": hm.Input(0.1, 1), "recovery": hm.Input(0.05, 0.5)}
BRUTE_RUNS = 1_000_000


def epidemic(points: pd.DataFrame, seed: np.ndarray) -> dict[str, np.ndarray]:
    """Run Gillespie's SIR model from one case. Only the order of events matters to the size and the peak."""
    rng, ratio = np.random.default_rng(seed), (points["infection"] / points["recovery"]).to_numpy()
    size, infected, peak, going = *np.ones((3, len(points))), np.arange(len(points))
    while len(going):
        odds = ratio[going] * (PEOPLE - size[going]) / PEOPLE
        caught = rng.random(len(going)) < odds / (1 + odds)
        size[going] += caught
        infected[going] += 2 * caught - 1
        peak[going] = np.maximum(peak[going], infected[going])
        going = going[infected[going] > 0]
    return {"size": size, "peak": peak}


def uniform_runs(count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    points = pd.DataFrame({name: rng.uniform(each.low, each.high, count) for name, each in INPUTS.items()})
    return points.assign(**epidemic(points, np.array([seed])))


def matched(seed: int, observed: dict[str, float]) -> hm.HistoryMatch:
    warnings.simplefilter("ignore")
    problem = hm.Problem(INPUTS, {name: hm.Target(value, 1) for name, value in observed.items()}, epidemic)
    return hm.history_match(problem, 3, 30, seed, repeats=10)


def scored(case: tuple[int, pd.Series, pd.DataFrame]) -> dict[str, float]:
    """Match one true run. `alike` holds other runs that gave nearly the same, which are draws from the posterior."""
    seed, truth, alike = case
    match = matched(seed, truth[["size", "peak"]].to_dict())
    draws = hm.uncertainty(match, {}, n=5000)[["size", "peak"]]
    ratios = alike["infection"] / alike["recovery"]
    everywhere = uniform_runs(20_000, 2)
    best = (everywhere["infection"] / everywhere["recovery"]).between(*ratios.quantile([0.0015, 0.9985])).mean()
    return {
        "size": match.waves["nroy"].iloc[-1],
        "best": best,
        "kept": match.nroy.contains(alike).mean(),
        "survives": match.nroy.contains(truth.to_frame().T)[0],
        "impossible": ((draws < 1) | (draws > PEOPLE) | (draws % 1 != 0)).any(axis=1).mean(),
    }


def main(observations: str = "50") -> None:
    runs = uniform_runs(BRUTE_RUNS, 0)
    truths = uniform_runs(10 * int(observations), 1).query(f"size > {MAJOR}").head(int(observations))
    rng = np.random.default_rng(0)
    cases = []
    for seed, (_, truth) in enumerate(truths.iterrows()):
        squares = (runs["size"] - truth["size"]) ** 2 + (runs["peak"] - truth["peak"]) ** 2
        cases.append((seed, truth, runs[squares < 2 * rng.exponential(size=len(runs))]))
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(scored, cases))
    columns = ("Mean size", "Largest", "Best region", "Posterior kept", "Truths that survive", "Impossible forecasts")
    heading("Major outbreaks", "Observations", *columns)
    size, *rest = (f"{each:.1%}" for each in table.mean())
    row(len(table), size, f"{table['size'].max():.1%}", *rest)
    print(table.assign(**truths.reset_index()[["size", "peak"]].add_prefix("z ")).round(3).to_string(), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
