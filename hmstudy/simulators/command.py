"""A program as the simulator: an argument list with no shell, run in a folder of its own for each run."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.errors import HmstudyError, InputError
from hmstudy.files.arrays import holds_arrays
from hmstudy.files.decoding import open_text
from hmstudy.files.writing import write_csv
from hmstudy.problem import GIVEN, MAX_RUNS, Problem, require_count, require_positive
from hmstudy.problem.cells import as_column
from hmstudy.simulators.batch_jobs import QueuedRun, run_as_jobs
from hmstudy.simulators.bundle import MAX_BUNDLE_BYTES, Bundle, file_part, is_code
from hmstudy.simulators.fingerprint import Fingerprint, digest_of
from hmstudy.simulators.process import new_attempt, run_process
from hmstudy.simulators.program_output import read_outputs
from hmstudy.simulators.protocol import Batch, Outcomes, Simulator
from hmstudy.simulators.run_files import read_run
from hmstudy.simulators.slurm import Submission, is_sbatch, submit

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
OWN_PLACEHOLDERS = ("run", "seed", "python")
STDOUT = "stdout.txt"
PRINTED, PRINTED_BY = "printed", "printed_by"
"""The columns that keep what a run printed, if that could not be read, and which version of the program it was."""
MAX_PRINTED_BYTES = 10**6


@with_explanations
@dataclass(frozen=True)
class Command(Simulator):
    """A program as the simulator. It is run without a shell, in a new folder for each run, on Linux or macOS.

    In an argument or in the template, `{name}` stands for an input or one of the `parameters`, `{run}` for the run's
    number, `{seed}` for its seed, and `{python}` for the Python that runs hmstudy. The program may give its outputs as
    JSON, as `name = value` lines, as a table of one row, or as a single number.

    If the program is `sbatch`, each run is a Slurm job, which is waited for, and picked up again after an interruption.

    Args:
        arguments: The program and its arguments, as a list of texts.
        input_file: The file in the run's folder that gets the inputs, `inputs.json` by default. It is JSON or CSV by
            its extension, and otherwise has `name = value` lines.
        template: A file of yours with placeholders, such as a namelist. Filled in, it becomes `input_file`.
        output_file: The file in the run's folder where the program leaves its outputs. The default is standard output.
        columns: A dict from the problem's names for outputs to the program's, where they differ.
        files: Files and folders to copy into each run's folder.
        parameters: Constants for further placeholders, which a sweep may vary.
        timeout: The seconds after which a run is stopped and fails. There is no limit by default.
        retries: The number of further attempts after a bad exit status, a time-out or no outputs. The default is 0.
        cpus: The number of CPUs that are reserved for each run, 1 by default.
        folder: Where the runs' folders go, `runs` by default. Each keeps `stdout.txt` and `stderr.txt`.
        base: The folder from which `folder`, `files`, `template` and arguments that name a file start. The default is
            the current one.

    Raises:
        InputError: If the program or a listed file cannot be found.

    Example:
        >>> import hmstudy as hm
        >>> simulator = hm.Command(["awk", 'BEGIN { print "y =", 2 * {a} }'], timeout=60)
        >>> problem = hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(1, sd=0.05)}, simulator)
        >>> set(hm.history_match(problem, waves=1, runs_per_wave=8, seed=1).runs["status"])
        {'ok'}
    """

    arguments: Sequence[str]
    _: KW_ONLY
    input_file: str = "inputs.json"
    template: str | PathLike[str] | None = None
    output_file: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[str | PathLike[str]] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    timeout: float | None = None
    retries: int = 0
    cpus: float = 1
    folder: str | PathLike[str] = "runs"
    base: Path = field(default_factory=Path.cwd)
    bundle: Bundle = field(init=False, repr=False)
    names_only_outputs = False

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str) or not self.arguments:
            raise InputError('a command is a list of arguments, run with no shell, such as ["./model", "--a", "{a}"]')
        require_count("retries", self.retries, 0)
        require_positive("cpus", self.cpus)
        if self.timeout is not None:
            require_positive("timeout", self.timeout)
        for name in (self.input_file, self.output_file or ""):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{name!r} must be a path inside the run's own folder, or runs would share it")
        object.__setattr__(self, "arguments", tuple(map(str, self.arguments)))
        object.__setattr__(self, "files", [self.files] if isinstance(self.files, str | PathLike) else self.files)
        object.__setattr__(self, "base", Path(self.base).absolute())
        object.__setattr__(self, "bundle", Bundle.of(self.base, self._files_to_send()))
        self._require_program()
        if is_sbatch(self.arguments[0]):
            vars(self).update(needs_workers=False, batch_size=MAX_RUNS)
            if not (self.template or self.files):  # Otherwise the script may be one that each run gets for itself.
                Submission.of(self.arguments[1:], self.base)

    def _files_to_send(self) -> list[Path]:
        listed = [self.base / name for name in (*self.files, *filter(None, [self.template]))]
        for path in listed:
            if not path.exists() or ".." in path.parts or not path.is_relative_to(self.base):
                raise InputError(f"{path} must exist, in or under {self.base}")
        named = [Path(argument) for argument in self.arguments if self._names_a_file(argument, self.base)]
        return listed + [self.base / path for path in named if not path.is_absolute() and ".." not in path.parts]

    def _names_a_file(self, argument: str, folder: Path) -> bool:
        """Return whether an argument is a file in `folder`, other than one that each run has of its own."""
        own = (Path(self.input_file), Path(self.output_file or ""))
        return Path(argument) not in own and os.path.isfile(folder / argument)  # noqa: PTH113  False for overlong text

    def _require_program(self) -> None:
        """Check that the program exists. An absolute path is taken on trust, as only the workers may have it."""
        program = self.arguments[0]
        if Path(program).is_absolute() or PLACEHOLDER.fullmatch(program) or shutil.which(self.base / program):
            return
        if (self.base / program).is_file():
            raise InputError(
                f'{program} is not executable. Use chmod +x, or put its interpreter, such as "{{python}}", first'
            )
        if "/" in program or not shutil.which(program):
            raise InputError(
                f"there is no program {program!r} in {self.base} or on PATH. Each argument is an item of its own"
            )

    def check(self, problem: Problem) -> None:
        """Raise InputError if a placeholder, or a name in `columns`, is not one that the `problem` has."""
        known = [*problem.inputs, *OWN_PLACEHOLDERS, *self.parameters]
        for argument in self.arguments:
            if (found := re.fullmatch(r"(?:[-\w]+=)?\{([\w ]+)\}", argument)) and found[1] not in known:
                close = get_close_matches(found[1], known, n=1)
                hint = f" Did you mean {{{close[0]}}}?" if close else ""
                raise InputError(f"{argument!r} names no input.{hint} Allowed: {', '.join(known)}")
        if unknown := [name for name in self.columns if name not in problem.outputs]:
            raise InputError(f"columns renames {unknown[0]!r}, which is not in {', '.join(problem.outputs)}")

    def fingerprint(self) -> dict[str, str]:
        constants = {f"the parameter {key}": repr(value) for key, value in self.parameters.items()}
        return self._program_parts() | {"its columns": repr(sorted(self.columns.items()))} | constants

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Command":
        if unknown := [key for key in parameters if key not in self.parameters]:
            raise InputError(f"the command has no parameter {unknown[0]!r}; give it a usual value under `parameters`")
        changed = copy(self)
        vars(changed)["parameters"] = {**self.parameters, **parameters}
        return changed

    def _program_parts(self) -> dict[str, str]:
        call = {"the simulator": repr((self.arguments, self.input_file, self.output_file))}
        return self.bundle.fingerprint() | call | self.read_at_each_run()

    def read_at_each_run(self) -> dict[str, str]:
        """Digest the program, and the files that arguments name, where they are not packed in the bundle."""
        words = [*self.arguments, *(word.partition("=")[2] for word in self.arguments if "=/" in word)]
        named = [self.base / word for word in words if self._names_a_file(word, self.base)]
        named += [] if self._names_a_file(self.arguments[0], self.base) else _on_path(self.arguments[0])
        named = [path for path in named if not is_sbatch(path.name)]  # An upgrade of Slurm is no edit of the model.
        packed = {self.base / name for name, _ in self.bundle.files}
        parts: dict[str, str] = {}
        # The Python that runs hmstudy differs from one installation to the next, and is not the user's model.
        for path in (path for path in named if path not in packed and not path.samefile(sys.executable)):
            if path.suffix == ".py":
                parts |= Bundle.of(path.parent, [path]).fingerprint()
            elif (status := path.stat()).st_size <= MAX_BUNDLE_BYTES:
                parts |= _part_on_disk(path, status.st_ctime_ns)
        return parts

    def run(self, batch: Batch) -> Iterator[Outcomes]:
        if not self.needs_workers:
            # How the outputs are read has no bearing on what a job does.
            version = Fingerprint(
                self._program_parts() | {"the simulator": repr((self.arguments, self.input_file))}
            ).digest
            yield from run_as_jobs([self._queued(one, version) for one in batch.split(1)], self.arguments[0])
            return
        for one in batch.split(1):
            for _ in range(self.retries + 1):
                if not (outcome := self._attempt(one, new_attempt(self._first_folder(one)))).error:
                    break
            yield outcome

    def _first_folder(self, batch: Batch, suffix: str = "") -> Path:
        return self.base / self.folder / f"run{batch.numbers[0]:05d}-seed{batch.seeds[0]}{suffix}"

    def _queued(self, batch: Batch, version: str) -> QueuedRun:
        def start(folder: Path) -> None:
            code = [(name, self.base / name, content) for name, content in self.bundle.files if is_code(name, content)]
            for name, path, content in code:
                if not path.is_file() or path.read_bytes() != content:
                    raise HmstudyError(
                        f"{name} has changed since the match began, or cannot be seen from here. Put it back as "
                        "it was, or vouch that its outputs are the same, and run again"
                    )
            words = self._prepare(batch, self.base, folder)
            shared = [path for name, path, _ in code if not (folder / name).exists()]
            submit(words, folder, shared, self.timeout, self.cpus, reads_log=not self.output_file)

        wanted = f"{batch.origin.owner} {batch.point()} {sorted(self.parameters.items())}"
        first = self._first_folder(batch, "-" + digest_of(wanted.encode())[:12])
        return QueuedRun(
            first.resolve(), {version, batch.origin.lineage} - {""}, start, partial(self._ended, batch), self.retries
        )

    def read_again(self, batch: Batch, earlier: Mapping[str, Any]) -> Outcomes | None:
        if not isinstance(printed := earlier.get(PRINTED), str) or earlier.get(PRINTED_BY) != self._version:
            return None
        with TemporaryDirectory() as folder:
            (path := Path(folder, Path(self.output_file or STDOUT).name)).write_text(printed, encoding="utf-8")
            with suppress(InputError):
                return self._outcome(batch, path)
        return None

    @property
    def _version(self) -> str:
        return Fingerprint(self._program_parts()).digest

    def _outcome(self, batch: Batch, path: Path) -> Outcomes:
        labels = {self.columns.get(name, name): name for name in batch.outputs}
        layouts = {label: batch.layouts[name] for label, name in labels.items() if name in batch.layouts}
        found = read_run(path, list(labels), layouts)
        if any(map(np.ndim, found.values())) and (rest := [label for label in labels if label not in found]):
            with suppress(InputError):  # A file of arrays often has no place for single numbers.
                found = (
                    read_outputs(path.parents[len(Path(self.output_file or STDOUT).parts) - 1] / STDOUT, rest) | found
                )
        others = {
            label + GIVEN * (label in batch.outputs): [value] for label, value in found.items() if label not in labels
        }
        return Outcomes(
            batch, {name: _column(found[label]) for label, name in labels.items() if label in found} | others
        )

    def _attempt(self, batch: Batch, folder: Path) -> Outcomes:
        source = self.bundle.folder()
        try:
            run_process(self._prepare(batch, source, folder), folder, self.timeout)
        except HmstudyError as error:
            return self._ended(batch, folder, str(error))
        return self._ended(batch, folder, self._changed_file(source, folder))

    def _ended(self, batch: Batch, folder: Path, failure: str) -> Outcomes:
        """Return the outcome of a run that has ended, with a `failure` if it is known to have gone wrong."""
        if failure:
            return Outcomes(batch, {}, f"{failure} (logs in {folder})")
        output = folder / (self.output_file or STDOUT)
        try:
            return self._outcome(batch, output)
        except InputError as error:
            kept = {}
            if output.is_file() and output.stat().st_size <= MAX_PRINTED_BYTES and not holds_arrays(output):
                with open_text(output) as file:
                    kept = {PRINTED: [file.read()], PRINTED_BY: [self._version]}
            return Outcomes(batch, kept, f"{error} (logs in {folder})")

    def _filled(self, batch: Batch, text: str) -> str:
        values = {"run": batch.numbers[0], "seed": batch.seeds[0], "python": sys.executable}
        values |= {**self.parameters, **batch.point()}
        return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)

    def _prepare(self, batch: Batch, source: Path, folder: Path) -> list[str]:
        """Give the run's folder its inputs and its copies of the files in `source`, and return the arguments."""
        for name in self.files:
            own = folder / (self.base / name).relative_to(self.base)
            own.parent.mkdir(parents=True, exist_ok=True)
            original = source / own.relative_to(folder)
            (partial(shutil.copytree, dirs_exist_ok=True) if original.is_dir() else shutil.copy)(original, own)
        if self.output_file:  # One that came among the copies is some other run's.
            (folder / self.output_file).unlink(missing_ok=True)
        (folder / self.input_file).parent.mkdir(parents=True, exist_ok=True)
        if self.template:
            text = (source / self.template).read_bytes().decode(errors="surrogateescape")
            (folder / self.input_file).write_bytes(self._filled(batch, text).encode(errors="surrogateescape"))
        else:
            _write_inputs(folder / self.input_file, batch.point())
        return [
            str(source / word)
            if self._names_a_file(word, source) and not (folder / word).exists()
            else self._filled(batch, word)
            for word in self.arguments
        ]

    def _changed_file(self, source: Path, folder: Path) -> str:
        """Say which shared file has changed while a run was made, or nothing."""
        named = {source / word for word in self.arguments}
        for name, content in self.bundle.files:
            if (
                (shared := source / name) in named
                and not (folder / name).exists()
                and not (shared.is_file() and shared.read_bytes().startswith(content))
            ):
                return (
                    f"{name} changed during the run, and all runs share that file. If the program writes it, delete "
                    f"it from {self.base} or list it in `files`, so that each run has its own"
                )
        return ""


def _column(value: Any) -> Any:
    return as_column([value]) if np.ndim(value) else [value]


@lru_cache(maxsize=64)
def _part_on_disk(path: Path, _changed_at: int) -> dict[str, str]:
    return file_part(str(path), path.read_bytes())


def _on_path(program: str) -> list[Path]:
    return [Path(found) for found in [shutil.which(program)] if found]


def _write_inputs(path: Path, point: dict[str, Any]) -> None:
    with path.open("wb") as file:
        if path.suffix.lower() == ".csv":
            write_csv(pd.DataFrame([point]), file)
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(point, indent=1, ensure_ascii=False).encode())
        else:
            file.write("".join(f"{name} = {value}\n" for name, value in point.items()).encode())
