"""Make the runs of a design, whatever the simulator, and hand each over as soon as it is safe to store."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hmstudy.errors import HmstudyError, InputError
from hmstudy.problem import Array, Problem
from hmstudy.seeds import Seed
from hmstudy.simulators.batching import in_batches
from hmstudy.simulators.database import Database
from hmstudy.simulators.function import Function
from hmstudy.simulators.outcomes import Request, Simulator, runs_table
from hmstudy.workers import IN_PROCESS, Workers

GIVE_UP_AFTER = 30
"""Design points. A simulator that fails on 80% of its space fails at all of them once in a thousand designs."""


def simulate(
    problem: Problem, design: pd.DataFrame, seed: Seed, workers: Workers = IN_PROCESS, *, proven: bool = False
) -> Iterator[pd.DataFrame]:
    """Tables of finished runs: the design's columns, the outputs, `status` and `failure`.

    Unless the simulator is `proven` by an earlier run of this match, failures are held back until one run succeeds,
    so that a bug leaves nothing stored that its fix would have to undo.
    """
    if design.empty:
        return
    # The first points of the design, not the first to finish: on many workers, quick crashes all come first.
    first_points = design.drop_duplicates(problem.space.names)[:GIVE_UP_AFTER]
    awaited = set(design["run"][design["run"] <= first_points["run"].max()])
    held: list[pd.DataFrame] = []
    for runs in _tables(problem, design, seed, workers):
        held.append(runs)
        proven = proven or bool((runs["status"] != "failed").any())
        if proven:
            yield from held
            held.clear()
        elif not (awaited := awaited - set(runs["run"])):
            break
    if held:
        raise HmstudyError(_always_fails(problem, pd.concat(held).sort_values("run")))


def as_simulator(simulator: object) -> Simulator:
    if simulator is None:
        raise InputError("the problem has no simulator. Give it one, or make the runs elsewhere with propose and add")
    if isinstance(simulator, Simulator):
        return simulator
    if not callable(simulator):
        raise InputError(f"a simulator must be a function, an hm.Command or an hm.Database, not {simulator!r}")
    return Function(simulator)


def fingerprint(problem: Problem) -> str:
    """Changes when the simulator's source, command or rows do."""
    if isinstance(problem.simulator, Database):
        return problem.simulator.fingerprint(problem)
    return "" if problem.simulator is None else as_simulator(problem.simulator).fingerprint()


def default_runs(problem: Problem) -> int:
    """Runs a wave: the paper's twenty an input, within bounds that suit very few inputs and very many."""
    dimension = problem.space.dimension
    return max(30, min(20 * dimension, 400), 10 * dimension)


def run_seeds(seed: Seed, ids: Array) -> Array:
    """Distinct for distinct ids, and below 2^31 so that any language's generator takes them."""
    mask = np.uint64(2**31 - 1)
    seeds = ids.astype(np.uint64) & mask
    for key in seed.rng().integers(2**31, size=3, dtype=np.uint64):  # each step is one-to-one
        seeds = ((seeds ^ key) * np.uint64(0x2C1B3C6D)) & mask
        seeds ^= seeds >> np.uint64(15)
    return seeds.astype(np.int64)


def _tables(problem: Problem, design: pd.DataFrame, seed: Seed, workers: Workers) -> Iterator[pd.DataFrame]:
    ids = design["run"].to_numpy()
    design = design.assign(run_seed=(seeds := run_seeds(seed, ids)))
    if isinstance(problem.simulator, Database):
        found = problem.simulator.look_up(problem, design)
        yield runs_table(found[list(design)], problem.outputs, found[problem.outputs].to_numpy(float))
        return
    request = Request(ids, seeds, {name: design[name].to_numpy() for name in problem.inputs}, problem.outputs)
    by_id = pd.Index(ids)
    for outcomes in in_batches(as_simulator(problem.simulator), request, workers):
        rows = design.iloc[by_id.get_indexer(outcomes.ids)]
        yield runs_table(rows, problem.outputs, outcomes.values, outcomes.errors)


def _always_fails(problem: Problem, runs: pd.DataFrame) -> str:
    first = runs.iloc[0]
    point = ", ".join(f"{name}={first[name]:.6g}" for name in problem.inputs)
    return f"the simulator failed on its first {len(runs):,} runs. The first error, at {point}:\n{first['failure']}"
