"""What a folder of format version 1 kept elsewhere than in its tables, which have not changed."""

import inspect
import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

import pyarrow as pa

from hmstudy.problem import Problem
from hmstudy.simulators.command import Command
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.function import Function
from hmstudy.simulators.shipping import FileFunction, PickledFunction
from hmstudy.store.folder import Folder
from hmstudy.store.layout import FORMAT_1_JOURNAL, FORMAT_1_UNFINISHED, MANIFEST
from hmstudy.store.manifest import Manifest
from hmstudy.store.parquet import row_groups
from hmstudy.store.problems import describe
from hmstudy.store.steps import Step, name_of, steps_of
from hmstudy.store.tables import Tables

PART = "its files or command"
MOST_WAVES = 100


def journal(folder: Folder) -> dict[str, list[pa.Table]]:
    """Return the batches of runs in a journal's folder, by the name that they were filed under."""
    batches: dict[str, list[pa.Table]] = {}
    for name in (name for name in folder.names() if name.endswith(".parquet")):
        batches.setdefault(name.rpartition("-")[0], []).extend(row_groups(folder, name))
    return batches


def unfinished_runs(folder: Folder, manifest: Manifest) -> dict[tuple[str, str], list[pa.Table]]:
    """Return the runs of waves that were not stored yet, by their problem and the name that their ensemble has now."""
    found, names = {}, dict[str, tuple[str, Step]]()
    batches = journal(folder.subfolder(FORMAT_1_JOURNAL))
    for arm in manifest.arms if batches else ():
        # The size of a wave was always part of its name.
        old = steps_of(replace(arm, swept={"runs_per_wave": arm.runs_per_wave}), MOST_WAVES)
        names |= {was.design: (arm.problem, now) for was, now in zip(old, steps_of(arm, MOST_WAVES), strict=True)}
    for name, tables in batches.items():
        replicate, design, draw = name.split(".")
        problem, step = names[design]
        found[problem, step.ensemble(int(replicate), int(draw))] = tables
    for runs in row_groups(folder, FORMAT_1_UNFINISHED):
        arm, stored = manifest.arms[0], Tables(folder, manifest).read("runs", ["run"])
        runs = runs.filter(runs["status"].is_valid())
        if not set(runs["run"].to_pylist()) & set(stored.to_pydict().get("run", ())):
            step = steps_of(arm, max(stored["wave"].to_pylist(), default=0) + 1)[-1]
            if "run_seed" in runs.column_names:
                runs = runs.set_column(
                    runs.column_names.index("run_seed"), "run_seed", runs["run_seed"].cast(pa.int64())
                )
            found[arm.problem, step.ensemble(1)] = [runs]
    return found


def with_size(folder: Folder, manifest: Manifest) -> Manifest:
    """Put the size of a saved match's unfinished wave into its plan. Format 1 stored the whole design instead."""
    if manifest.format_version > 1 or not (rows := sum(map(len, row_groups(folder, FORMAT_1_UNFINISHED)))):
        return manifest
    [arm] = manifest.arms
    return replace(manifest, arms=(replace(arm, waves=arm.waves + 1, runs_per_wave=rows // arm.settings["repeats"]),))


def stored_fingerprints(folder: Folder) -> dict[str, Fingerprint]:
    simulators = json.loads(folder.read(MANIFEST)).get("simulators", {})
    return {problem: Fingerprint({PART: digest}) for problem, digest in simulators.items() if digest}


def fingerprint(simulator: object) -> dict[str, str]:
    """Return the one digest that format 1 had of a study file's simulator, as a part of a fingerprint."""
    if isinstance(simulator, Command):
        parts = (simulator.arguments, simulator.input_file, simulator.output_file, simulator.bundle.digest)
        return {PART: sha256(repr(parts).encode()).hexdigest()}
    function = simulator.function if isinstance(simulator, Function) else None
    if isinstance(function, FileFunction):
        return {PART: f"{function.name}:{function.bundle.digest}"}
    if isinstance(function, PickledFunction):
        with suppress(OSError, TypeError):
            return {PART: f"{function.name}:{sha256(inspect.getsource(function.load()).encode()).hexdigest()}"}
        return {PART: function.name}
    return {}


def database_identity(problem: Problem, seed: int) -> str:
    """Return the name under which format 1 would have built a database of this problem."""
    digest = fingerprint(problem.simulator).get(PART, "")
    return name_of(str(seed), str(describe(problem)["inputs"]), str(problem.outputs), digest)
