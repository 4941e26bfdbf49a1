"""Making the runs of a design, whatever the simulator, and handing each over as soon as it has finished."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.errors import HmstudyError, InputError
from hmstudy.files.arrow import stacked
from hmstudy.nroy.domains import Box, Domain, at_points_of
from hmstudy.problem import Array, Problem
from hmstudy.problem.inputs import shown
from hmstudy.progress import stage
from hmstudy.seeds import Seed
from hmstudy.simulators.batching import in_batches
from hmstudy.simulators.fingerprint import NO_ORIGIN, Fingerprint, Origin
from hmstudy.simulators.function import Function
from hmstudy.simulators.protocol import Batch, Outcomes, Simulator
from hmstudy.simulators.runs import RETRY, await_retry, gathered, runs_as_arrow, runs_table, unmarked, were_simulated
from hmstudy.workers import IN_PROCESS, Workers

GIVE_UP_AFTER = 30
"""A simulator that fails on 80% of its space fails at so many design points once in a thousand designs."""

Record = Callable[[pa.Table], None]
"""Takes runs that have just finished, and keeps them safe."""


def as_simulator(simulator: object) -> Simulator:
    if simulator is None:
        raise InputError("the problem has no simulator. Give it one, or make the runs elsewhere with propose and add")
    if isinstance(simulator, Simulator):
        return simulator
    if not callable(simulator):
        raise InputError(f"a simulator must be a function, an hm.Command or an hm.Database, not {simulator!r}")
    return Function(simulator)


def domain_of(problem: Problem) -> Domain:
    """Return the points at which a problem's runs can be made."""
    return Box(problem.space) if problem.simulator is None else as_simulator(problem.simulator).domain(problem)


def all_runs_of(problem: Problem) -> pd.DataFrame | None:
    """Return the table from which a problem's runs are looked up, or None if there is none."""
    return None if problem.simulator is None else as_simulator(problem.simulator).all_runs(problem)


def every_row_of(problem: Problem) -> pd.DataFrame | None:
    """Return `all_runs_of` a problem, together with the rows that its ranges or constraints leave out."""
    return None if problem.simulator is None else as_simulator(problem.simulator).every_row(problem)


def check_models(problem: Problem) -> None:
    """Raise InputError, before any run is made, unless the simulator and its approximations suit the problem."""
    as_simulator(problem.simulator).check(problem)
    for name, approximation in problem.approximations.items():
        if approximation.simulator is not None:
            if all_runs_of(cheap := problem.run_by(name)) is not None:
                raise InputError(f"the approximation {name!r} is a table; give it no simulator, and `add` its runs")
            as_simulator(cheap.simulator).check(cheap)


def fingerprint_of(problem: Problem) -> dict[str, str]:
    """Return the parts of the simulator's fingerprint, and of its approximations'."""
    return as_simulator(problem.simulator).fingerprint() | {
        f"{part} of the approximation {name!r}": digest
        for name, approximation in problem.approximations.items()
        if approximation.simulator is not None
        for part, digest in as_simulator(approximation.simulator).fingerprint().items()
    }


def ready_to_send(problem: Problem) -> Problem:
    """Return the problem with all its code in a form that serves on a node which cannot see the user's files."""

    def sent(model: Any) -> Simulator | None:
        return None if model is None else as_simulator(model).ready_to_send()

    cheaper = {name: replace(each, simulator=sent(each.simulator)) for name, each in problem.approximations.items()}
    return replace(problem, simulator=sent(problem.simulator), truth=sent(problem.truth), approximations=cheaper)


def run_seeds(seed: Seed, numbers: Array) -> Array:
    """Return a different seed for each run's number. They are below 2^31, so that any language takes them."""
    mask = np.uint64(2**31 - 1)
    seeds = numbers.astype(np.uint64) & mask
    for key in seed.rng().integers(2**31, size=3, dtype=np.uint64):  # each step is one-to-one
        seeds = ((seeds ^ key) * np.uint64(0x2C1B3C6D)) & mask
        seeds ^= seeds >> np.uint64(15)
    return seeds.astype(np.int64)


def still_to_run(problem: Problem, design: pd.DataFrame, finished: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a design that `finished` has no run for."""
    if (done := finished[~await_retry(finished)]).empty:
        return design
    rest = design[~design["run"].isin(done["run"])]
    # Runs of a design of another size may have been made at some of these points already.
    ours, theirs = (
        pd.MultiIndex.from_arrays([table["run"].astype(float), *problem.space.columns(table)])
        for table in (done, design)
    )
    return rest[~at_points_of(rest, done[~ours.isin(theirs)], problem.space)]


def mark_for_retry(runs: pd.DataFrame, record: Record) -> pd.DataFrame:
    """Mark the simulator's failed runs to be made again when the match goes on. Returns all the runs."""
    failed = runs[(runs["status"] == "failed") & were_simulated(runs) & ~await_retry(runs)].assign(**{RETRY: 1.0})
    if failed.empty:
        return runs
    record(runs_as_arrow(failed))
    return gathered([runs, failed])


def make_runs(
    problem: Problem,
    design: pd.DataFrame,
    seed: Seed,
    finished: pd.DataFrame,
    record: Record,
    workers: Workers = IN_PROCESS,
    seen: Collection[str] = (),
    made_by: Fingerprint | None = None,
    deadline: float = math.inf,
    origin: Origin = NO_ORIGIN,
) -> pd.DataFrame:
    """Make the runs of a design that are not `finished`, giving each to `record` at once. Returns old and new together.

    `seen` names the outputs that earlier waves had. HmstudyError stops a simulator that seems broken, or whose
    code no longer has the fingerprint `made_by`. No run is waited for once `perf_counter` has passed the `deadline`.
    """
    seen = {*seen, *outputs_in(finished[finished["status"] != "failed"], problem)}
    if not seen:  # Nothing has worked yet, so the problem or the simulator may have been mended since.
        finished = mark_for_retry(finished, record)
    tables = []
    if len(rest := still_to_run(problem, design, finished)):
        watch = _Watch(problem, rest, seen)
        with stage("runs", len(rest)) as progress:
            for arrived in _outcomes(problem, rest, seed, finished[await_retry(finished)], workers, origin):
                if made_by and (edits := made_by.edits(as_simulator(problem.simulator).read_at_each_run())):
                    watch.edited = f"{edits[0]} changed while runs were being made"
                tables.append(stacked([watch.table_of(outcomes) for outcomes in arrived]))
                record(tables[-1])
                progress.done += len(tables[-1])
                if complaint := watch.complaint():
                    mark_for_retry(gathered([finished, *tables]), record)
                    raise HmstudyError(complaint)
                if perf_counter() > deadline:
                    break
    return unmarked(gathered([finished[~await_retry(finished)], *tables]))


def outputs_in(runs: pd.DataFrame, problem: Problem) -> list[str]:
    """Return the problem's outputs of which some run has a value."""
    return [name for name in problem.outputs if name in runs and runs[name].notna().any()]


def _outcomes(
    problem: Problem, design: pd.DataFrame, seed: Seed, failed: pd.DataFrame, workers: Workers, origin: Origin
) -> Iterator[list[Outcomes]]:
    simulator, numbers = as_simulator(problem.simulator), design["run"].to_numpy()
    simulator.check(problem)
    inputs = {name: design[name].to_numpy() for name in problem.inputs}
    batch = Batch(numbers, run_seeds(seed, numbers), inputs, problem.outputs, problem.layouts, origin)
    needed = np.ones(len(numbers), bool)
    for row, earlier in zip(pd.Index(numbers).get_indexer(failed["run"]), failed.to_dict("records"), strict=True):
        one = batch[row : row + 1]
        same = row >= 0 and ({"run_seed": one.seeds[0]} | one.point()).items() <= earlier.items()
        if same and (outcomes := simulator.read_again(one, earlier)):
            needed[row] = False
            yield [outcomes]
    if needed.any():
        yield from in_batches(simulator, batch[needed], workers if simulator.needs_workers else IN_PROCESS)


class _Watch:
    """Turns outcomes into runs, and notices a simulator that never works or never gives one of the outputs."""

    def __init__(self, problem: Problem, design: pd.DataFrame, seen: set[str]) -> None:
        self._problem, self._worked, self._unnamed = problem, bool(seen), set(problem.outputs) - seen
        self._names_only_outputs = as_simulator(problem.simulator).names_only_outputs
        self._first_failure: tuple[int, str] | None = None
        self._misnamed, self._count, self.edited = "", 0, ""
        # The first points of the design, not the first to finish: on many workers, quick crashes all come first.
        first_points = design.drop_duplicates(problem.space.names)[:GIVE_UP_AFTER] if self._unnamed else design
        self._awaited = set(design["run"][design["run"] <= first_points["run"].max()])

    def table_of(self, outcomes: Outcomes) -> pa.Table:
        batch = outcomes.batch
        if self.edited:  # Either version may have made it.
            outcomes = replace(outcomes, error=self.edited)
        if not outcomes.error:
            outcomes = self._checked_for_names(outcomes)
        if outcomes.misshapen and not self._worked:
            self._awaited.clear()
        design = {"run": batch.numbers, **batch.inputs, "run_seed": batch.seeds}
        runs = runs_table(design, self._problem, self._problem.without_missing(outcomes.columns), outcomes.error)
        self._awaited.difference_update(batch.numbers.tolist())
        self._count += len(batch)
        self._worked = self._worked or set(runs["status"].to_pylist()) != {"failed"}
        if not self._worked and (not self._first_failure or batch.numbers[0] < self._first_failure[0]):
            point = ", ".join(f"{name}={shown(value, 6)}" for name, value in batch.point().items())
            self._first_failure = batch.numbers[0], f"The first error, at {point}:\n{runs['failure'][0]}"
        return runs

    def _checked_for_names(self, outcomes: Outcomes) -> Outcomes:
        """Fail runs that lack an output which has never come, if they have some other name in its place."""
        self._unnamed.difference_update(outcomes.columns)
        if not (self._unnamed and self._names_only_outputs):
            return outcomes
        if set(outcomes.columns) <= {*self._problem.inputs, *self._problem.outputs}:
            return outcomes
        self._misnamed = (
            f"the simulator returned no {self._listed_unnamed()}; it returned {list(outcomes.columns)[:20]}"
        )
        return replace(outcomes, error=self._misnamed)

    def _listed_unnamed(self) -> str:
        return ", ".join(map(repr, sorted(self._unnamed)[:10]))

    def complaint(self) -> str:
        """Say why no more runs should be made, or nothing."""
        advice = "Names must match exactly. For an output that a run lacks, give NaN"
        if self.edited:
            return f"{self.edited}. Earlier runs are kept: put it back as it was, and run again"
        if self._misnamed:
            return f"{self._misnamed}. {advice}"
        if self._awaited:
            return ""
        if not self._worked and self._first_failure:
            return f"the simulator failed on its first {self._count:,} runs. {self._first_failure[1]}"
        return f"none of {self._count:,} runs gave {self._listed_unnamed()}. {advice}" if self._unnamed else ""
