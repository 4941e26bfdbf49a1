"""A program as the simulator: an argument list with no shell, run in a folder of its own for each run."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from hashlib import sha256
from itertools import count
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from hmstudy.errors import HmstudyError, InputError
from hmstudy.problem import require_count
from hmstudy.simulators.bundle import Bundle
from hmstudy.simulators.outcomes import Outcomes, Request, Simulator, require_positive
from hmstudy.simulators.printed import read_outputs
from hmstudy.simulators.process import run_process
from hmstudy.tables import write_csv

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
OWN_PLACEHOLDERS = ("run", "seed", "python")


@dataclass(frozen=True)
class Command(Simulator):
    """`{name}` in an argument or in `template` stands for an input, as do `{run}`, `{seed}` and `{python}`.

    Each run gets a folder under `folder`, with `input_file`, copies of `files`, and its logs.
    Outputs are read from `output_file` in it, or else from standard output.
    `folder`, `files`, `template` and arguments that name a file are relative to `base`.
    """

    arguments: Sequence[str]
    _: KW_ONLY
    input_file: str = "inputs.json"
    template: str | PathLike[str] | None = None
    output_file: str | None = None
    files: Sequence[str | PathLike[str]] = ()
    timeout: float | None = None
    retries: int = 0
    cpus: float = 1
    folder: str | PathLike[str] = "runs"
    base: Path = field(default_factory=Path.cwd)
    bundle: Bundle = field(init=False, repr=False)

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

    def _files_to_send(self) -> list[Path]:
        listed = [self.base / name for name in (*self.files, *filter(None, [self.template]))]
        for path in listed:
            if not path.exists() or ".." in path.parts or not path.is_relative_to(self.base):
                raise InputError(f"{path} must exist, in or under {self.base}")
        named = [Path(argument) for argument in self.arguments if self._names_a_file(argument, self.base)]
        return listed + [self.base / path for path in named if not path.is_absolute() and ".." not in path.parts]

    def _names_a_file(self, argument: str, folder: Path) -> bool:
        """A run's own files do not count, though a trial by hand may have left some of those names in `base`."""
        own = (Path(self.input_file), Path(self.output_file or ""))
        return Path(argument) not in own and os.path.isfile(folder / argument)  # noqa: PTH113  False for overlong text

    def _require_program(self) -> None:
        """One with an absolute path is taken on trust, as it may be installed on the workers alone."""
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

    def check(self, inputs: Sequence[str]) -> None:
        """Find a mistyped placeholder before any run is made."""
        known = [*inputs, *OWN_PLACEHOLDERS]
        for argument in self.arguments:
            if (found := re.fullmatch(r"(?:[-\w]+=)?\{([\w ]+)\}", argument)) and found[1] not in known:
                close = get_close_matches(found[1], known, n=1)
                hint = f" Did you mean {{{close[0]}}}?" if close else ""
                raise InputError(f"{argument!r} names no input.{hint} Allowed: {', '.join(known)}")

    def fingerprint(self) -> str:
        parts = (self.arguments, self.input_file, self.output_file, self.bundle.digest)
        return sha256(repr(parts).encode()).hexdigest()

    def prepare(self, request: Request) -> None:
        self.check(list(request.inputs))

    def run(self, request: Request) -> Outcomes:
        return Outcomes.join([self._with_retries(one) for one in request.split(1)])

    def _with_retries(self, request: Request) -> Outcomes:
        for _ in range(self.retries + 1):
            folder = self._new_folder(request)
            try:
                found = self._attempt(request, folder)
            except HmstudyError as error:
                failure = f"{error} (logs in {folder})"
                continue
            missing = [name for name in request.outputs if name not in found]
            note = f"the program gave no number for {', '.join(missing[:10])} (logs in {folder})" if missing else ""
            return Outcomes(request.ids, np.array([[found.get(name, np.nan) for name in request.outputs]]), [note])
        return Outcomes.failure(request, failure)

    def _new_folder(self, request: Request) -> Path:
        """Never one that exists, so that no attempt can read an earlier one's outputs."""
        name = f"run{request.ids[0]:05d}-seed{request.seeds[0]}"
        for attempt in count(1):
            folder = self.base / self.folder / (name if attempt == 1 else f"{name}-{attempt}")
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
        return folder

    def _attempt(self, request: Request, folder: Path) -> dict[str, float]:
        source = self.bundle.folder()
        values = {"run": request.ids[0], "seed": request.seeds[0], "python": sys.executable} | request.point()

        def fill(text: str) -> str:
            return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)

        for name in self.files:
            copy = folder / (self.base / name).relative_to(self.base)
            copy.parent.mkdir(parents=True, exist_ok=True)
            original = source / copy.relative_to(folder)
            (shutil.copytree if original.is_dir() else shutil.copy)(original, copy)
        (folder / self.input_file).parent.mkdir(parents=True, exist_ok=True)
        if self.template:
            text = (source / self.template).read_bytes().decode(errors="surrogateescape")
            (folder / self.input_file).write_bytes(fill(text).encode(errors="surrogateescape"))
        else:
            _write_inputs(folder / self.input_file, request.point())

        arguments = [
            str(source / word) if self._names_a_file(word, source) and not (folder / word).exists() else fill(word)
            for word in self.arguments
        ]
        run_process(arguments, folder, self.timeout)
        return read_outputs(folder / (self.output_file or "stdout.txt"), request.outputs)


def _write_inputs(path: Path, point: dict[str, float]) -> None:
    with path.open("wb") as file:
        if path.suffix.lower() == ".csv":
            write_csv(pd.DataFrame([point]), file)
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(point, indent=1, ensure_ascii=False).encode())
        else:
            file.write("".join(f"{name} = {value}\n" for name, value in point.items()).encode())
