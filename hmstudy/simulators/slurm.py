"""Slurm's commands: submitting a run's folder as a batch job, and asking how the jobs stand."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hmstudy.errors import HmstudyError, InputError

SCRIPT, WRAPPER, STATUS, DECLINED = "hmstudy-script", "hmstudy-job.sh", "hmstudy-status", "hmstudy-declined"
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
PASSING_TROUBLE = re.compile(r"MaxSubmit|GrpSubmit|timed out|Unable to contact|temporarily")
UNSUITED = {
    r"-a|--array": "each run is a job of its own",
    r"-M|--clusters?": "set SLURM_CLUSTERS instead, so that squeue looks there too",
    r"--test-only": "no job would be submitted",
}
# These describe the allocation or the Ray worker that hmstudy runs in, and would mislead a job that inherited them.
NOT_INHERITED = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|JWT)|SRUN_|SBATCH_WAIT$|RAY_|OMP_NUM_THREADS$|CUDA_VISIBLE_DEVICES$"
)
# Slurm soon forgets a job, so the job notes its own exit status. One that was told to stop has none.
# It declines to start if code that all jobs share was edited while it waited.
BODY = f"""
rm -f {STATUS}
for file in {{shared}}; do if [ "$file" -nt {WRAPPER} ]; then touch {DECLINED}; exit 1; fi; done
{{call}} &
script=$!
for name in HUP INT USR1 USR2; do trap "kill -s $name $script" $name; done
trap "stopped=1; kill $script" TERM
while wait $script; status=$?; kill -0 $script 2>/dev/null; do :; done
[ -n "$stopped" ] || echo $status >{STATUS}
exit $status
"""


class BusyError(HmstudyError):
    """Slurm cannot do what was asked just now, and may later."""


@dataclass(frozen=True)
class Job:
    number: str
    state: str
    reason: str
    """Why it is still waiting, if it is."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED


def is_sbatch(program: str) -> bool:
    return Path(program).name == "sbatch"


@dataclass(frozen=True)
class Submission:
    """A call of sbatch, taken apart."""

    options: list[str]
    script: bytes
    arguments: list[str]
    path: Path | None = None

    @classmethod
    def of(cls, words: Sequence[str], folder: Path) -> "Submission":
        """Read the words that follow `sbatch`. Raises InputError if they do not make one job."""
        words = [part for word in words for part in (word.split("=", 1) if word.startswith("--wrap=") else [word])]
        for at, word in enumerate(words):
            if word == "--wrap" and words[at + 1 :]:
                return cls([*words[:at], *words[at + 2 :]], f"#!/bin/sh\n{words[at + 1]}\n".encode(), [])
            if os.path.isfile(path := folder / word) and (text := path.read_bytes()).startswith(b"#!"):  # noqa: PTH113
                return cls(words[:at], text, words[at + 1 :], path)
        raise InputError("sbatch needs a script, whose first line starts with #!, or --wrap")

    def __post_init__(self) -> None:
        if b"\r\n" in self.script:
            raise InputError("the job's script has Windows line endings, which a shell cannot run; save it with LF")
        for word in (*self.options, *(word for line in self.directives for word in line.split()[1:2])):
            for pattern, reason in UNSUITED.items():
                if re.fullmatch(rf"({pattern})(=.*|\d.*)?", word):
                    raise InputError(f"sbatch cannot be given {word}: {reason}")

    @property
    def directives(self) -> list[str]:
        """The #SBATCH lines before the script's first command, which are those that Slurm heeds."""
        header = re.match(r"([ \t]*(#.*)?\n)*", self.script.decode(errors="replace"))
        return re.findall(r"(?m)^#SBATCH\b.*", header[0] if header else "")


def submit(
    words: Sequence[str], folder: Path, shared: Sequence[Path], timeout: float | None, cpus: float, reads_log: bool
) -> None:
    """Submit the command `words`, which starts with sbatch, as a job that works in `folder` and uses `shared` code."""
    if "%" in str(folder):
        raise InputError(f"Slurm would take the % in {folder} for a pattern; choose another `folder`")
    job, log = Submission.of(words[1:], folder), "--output=stdout.txt"
    (folder / SCRIPT).write_bytes(job.script)
    interpreter = job.script.splitlines()[0][2:].decode().split(maxsplit=1)
    defaults = f"#SBATCH --job-name=hmstudy {log} --error=stderr.txt" + f" --cpus-per-task={math.ceil(cpus)}" * (
        cpus > 1
    )
    shared = [path for path in shared if path != job.path]
    call = [*map(str.strip, interpreter), str(folder / SCRIPT), *job.arguments]
    body = BODY.format(call=shlex.join(call), shared=shlex.join(map(str, shared)))
    (wrapper := folder / WRAPPER).write_text(
        "\n".join(["#!/bin/sh", defaults, *job.directives, body]), encoding="utf-8"
    )
    os.utime(wrapper, ns=(newest := max(path.stat().st_mtime_ns for path in (wrapper, *shared)), newest))
    # Slurm does not make a log's folder, and without one the job fails before it can say why.
    for name in re.findall(
        r"(?<!\S)(?:-[oe]|--output|--error)[= ]*([^\s%/][^\s%]*)/", " ".join([*job.options, *job.directives])
    ):
        (folder / name.strip("\"'")).mkdir(parents=True, exist_ok=True)
    ours = [f"--chdir={folder}", *[log] * reads_log, *([f"--time={math.ceil(timeout / 60)}"] if timeout else [])]
    _call([words[0], *(word for word in job.options if word not in ("--wait", "-W")), *ours, WRAPPER], folder)


def jobs_by_folder(sbatch: str) -> dict[Path, Job]:
    """Return the user's jobs that Slurm still knows, by the folders that they work in."""
    squeue = str(Path(sbatch).with_name("squeue"))
    listing = _call([squeue, "--me", "--all", "--states=all", "--noheader", "--sort=i", "--format=%i|%T|%r|%Z"])
    rows = (line.split("|", 3) for line in listing.splitlines())
    return {Path(row[3]): Job(*row[:3]) for row in rows if len(row) == 4}


def exit_status(folder: Path) -> int | None:
    """Return the exit status of the script that ran in a folder, or None unless it ended by itself."""
    try:
        return int((folder / STATUS).read_text())
    except (FileNotFoundError, ValueError):
        return None


def _call(words: list[str], folder: Path | None = None) -> str:
    # squeue's own variables would hide some of the jobs.
    inherited = {key: value for key, value in os.environ.items() if not (NOT_INHERITED.match(key) or "SQUEUE_" in key)}
    try:
        done = subprocess.run(
            words, cwd=folder, env=inherited, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise HmstudyError(f"cannot start {words[0]!r}: {error.strerror}") from None
    if done.returncode:
        said = " ".join(done.stderr.split())
        raise (BusyError if PASSING_TROUBLE.search(said) else HmstudyError)(f"{Path(words[0]).name} failed: {said}")
    return done.stdout
