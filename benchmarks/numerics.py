"""Screening, prediction, fitting and whole matches, beside the peers."""

from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd

import hmstudy as hm
from benchmarks import feature_models, peers
from benchmarks.measuring import heading, multiplications_a_second, peak_megabytes, row, seconds
from hmstudy.problem import Array

# Inputs, runs, and the share of the space that an exact emulator would keep.
GRID = [
    (3, 60, 0.5),
    (3, 60, 0.01),
    (10, 200, 0.5),
    (20, 400, 0.01),
    (50, 500, 0.01),
    (10, 2000, 0.01),
    (20, 8000, 0.01),
]
SCREENING_COLUMNS = ("Case", "Points", "NROY", "Ours, s", "Peak MB", "scikit-learn, s", "GPyTorch, s", "Ratio")


def uniform(problem: hm.Problem, count: int, seed: int = 0) -> pd.DataFrame:
    return problem.space.from_cube(problem.space.uniform(count, np.random.default_rng(seed)))


def ensemble(problem: hm.Problem, count: int, seed: int = 1) -> pd.DataFrame:
    points = uniform(problem, count, seed)
    return points.join(problem.simulator(points, np.arange(count) + seed * count))


def synthetic(inputs: int, share: float, outputs: int = 1) -> hm.Problem:
    """Smooth but far from a polynomial, with inputs of falling importance and a little noise."""
    weights = np.random.default_rng(inputs).normal(size=(3, inputs, outputs)) / np.arange(1, inputs + 1)[:, None]
    names = [f"y{number}" for number in range(outputs)]

    def simulate(points: pd.DataFrame, seed: Array) -> pd.DataFrame:
        a, b, c = points.to_numpy() @ weights
        noise = np.random.default_rng(seed[0]).normal(0, 0.002, a.shape)
        return pd.DataFrame(np.sin(a) + b**2 / 2 + np.tanh(c) + noise, points.index, names)

    ranges = {f"x{number}": hm.Input(-1, 1) for number in range(inputs)}
    values = ensemble(hm.Problem(ranges, dict.fromkeys(names, hm.Target(0)), simulate), 20_000)[names]
    sds = (values - values.iloc[0]).abs().quantile(share) / 3
    return hm.Problem(ranges, {name: hm.Target(values[name][0], sds[name]) for name in names}, simulate)


def _screening_rows(case: str, problem: hm.Problem, nroy: hm.NROY, counts: tuple[int, ...]) -> None:
    points = uniform(problem, max(counts))
    rates = peers.seconds_a_point(*nroy.emulators.values(), points.to_numpy())
    for some in (points[:count] for count in counts):
        share, memory = nroy.contains(some).mean(), peak_megabytes(lambda some=some: nroy.contains(some))
        ours = seconds(lambda some=some: nroy.contains(some))
        theirs = [len(some) * rates[name] if name in rates else "" for name in ("scikit-learn", "GPyTorch")]
        row(case, f"{len(some):,}", f"{share:.2%}", ours, memory, *theirs, len(some) * min(rates.values()) / ours)


def screening() -> None:
    heading("Screening (`nroy.contains`); the ratio is to the faster peer", *SCREENING_COLUMNS)
    f1 = hm.builtin_problem("f1")
    match = hm.history_match(f1, 4, 200, seed=1)
    _screening_rows("f1, four adaptive waves", f1, match.nroy, (10**6,))
    for kind in ("adaptive", "gp", "regression"):
        emulator = hm.fit_emulator(f1.inputs, match.runs[:200], "y", kind=kind)
        _screening_rows(f"f1, 200 runs, {kind}", f1, hm.NROY(f1, {"y": emulator}), (10**6,))


def grid() -> None:
    heading("Screening over the grid", *SCREENING_COLUMNS)
    for inputs, runs, share in GRID:
        problem = synthetic(inputs, share)
        for kind in ("gp", "adaptive") if runs <= 500 else ("adaptive",):
            nroy = hm.NROY(problem, {"y0": hm.fit_emulator(problem.inputs, ensemble(problem, runs), "y0", kind=kind)})
            _screening_rows(f"{inputs} inputs, {runs} runs, {kind}", problem, nroy, (10_000, 100_000))


def prediction() -> None:
    heading("Mean and variance (f1)", "Runs", "Points", "Ours, s", "Faster peer, s", "Ratio", "Share of BLAS's speed")
    f1 = hm.builtin_problem("f1")
    for runs, counts in ((60, (1, 10_000)), (200, (1, 100, 10_000, 10**6)), (2000, (1, 10_000)), (4000, (1,))):
        emulator = hm.fit_emulator(f1.inputs, ensemble(f1, runs), "y", kind="gp", lengths="likelihood")
        for points in (uniform(f1, count) for count in counts):
            emulator.predict(points[:1])
            ours = seconds(lambda e=emulator, p=points: e.predict(p))
            peer, rate = min(peers.seconds_a_point(emulator, points.to_numpy()).items(), key=lambda pair: pair[1])
            share = len(points) * runs**2 / 2 / ours / multiplications_a_second()
            theirs = f"{rate * len(points):.3g} ({peer})"
            row(runs, f"{len(points):,}", ours, theirs, rate * len(points) / ours, f"{share:.0%}")


def fitting() -> None:
    heading("Fitting to 400 runs of f3 (20 inputs)", "Method", "Seconds", "Ratio", "RMSE on 2,000 new runs")
    f3 = hm.builtin_problem("f3")
    runs, fresh = ensemble(f3, 400), ensemble(f3, 2000, seed=2)
    started = perf_counter()
    predict = peers.scikit_learn(f3.space.to_cube(runs), runs["y"].to_numpy())
    theirs = perf_counter() - started
    row("scikit-learn", theirs, "", float(np.sqrt(np.mean((predict(f3.space.to_cube(fresh))[0] - fresh["y"]) ** 2))))
    methods = {
        "gp, likelihood": ("gp", "likelihood"),
        "gp, appendix B": ("gp", "search"),
        "adaptive": ("adaptive", "search"),
    }
    for name, (kind, lengths) in methods.items():

        def fit(kind: str = kind, lengths: str = lengths) -> hm.Emulator:
            return hm.fit_emulator(f3.inputs, runs, "y", kind, lengths=lengths)

        error, ours = float(np.sqrt(np.mean((fit().predict(fresh)[0] - fresh["y"]) ** 2))), seconds(fit)
        row(name, ours, theirs / ours, error)


def match() -> None:
    heading("A four-wave match on f1", "Method", "Seconds", "Ratio", "NROY")
    f1, started = hm.builtin_problem("f1"), perf_counter()
    size = peers.scikit_learn_match(f1, 4, 200)
    theirs = perf_counter() - started
    row("scikit-learn loop", theirs, "", f"{size:.3%}")
    hm.history_match(f1, 2, 50, seed=0)
    started = perf_counter()
    sizes = [hm.history_match(f1, 4, 200, seed=seed).nroy.volume().value for seed in range(1, 6)]
    ours = (perf_counter() - started) / len(sizes)
    row("adaptive, mean of 5 seeds", ours, theirs / ours, f"{np.mean(sizes):.3%}")


def _series(count: int) -> hm.Problem:
    """A series of five inputs, given as so many single numbers."""
    inputs, simulate = {f"x{axis}": hm.Input(0, 1) for axis in range(5)}, partial(feature_models.numbers, count=count)
    observed = simulate(pd.DataFrame(0.45, [0], list(inputs))).iloc[0]
    return hm.Problem(inputs, {name: hm.Target(value, 0.05) for name, value in observed.items()}, simulate)


def growth() -> None:
    heading("Ten times the work", "What grows", "From, s", "To, s", "Time ratio", "From, MB", "To, MB")
    f1 = hm.builtin_problem("f1")
    nroy = hm.history_match(f1, 4, 200, seed=1).nroy
    counting = [lambda points=points: nroy.volume(points=points) for points in (10**7, 10**8)]
    problems = [synthetic(5, 0.5, outputs) for outputs in (20, 200)]
    waves = [lambda problem=problem: hm.history_match(problem, 1, 60, seed=1, cutoff=4) for problem in problems]
    related = [lambda problem=problem: hm.history_match(problem, 1, 60, seed=1) for problem in map(_series, (20, 200))]
    pairs = {
        "Points screened, 1e7 to 1e8": counting,
        "Unrelated outputs of a wave, 20 to 200": waves,
        "Related outputs of a wave, 20 to 200": related,
    }
    for name, pair in pairs.items():
        small, large = map(seconds, pair)
        row(name, small, large, large / small, *(map(peak_megabytes, pair) if pair is counting else ("", "")))
