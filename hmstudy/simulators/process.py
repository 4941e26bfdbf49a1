"""The running of a program so that nothing it started outlives it, its time limit, or this process."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, takewhile
from pathlib import Path

from hmstudy.errors import HmstudyError

GRACE_SECONDS = 2
LOG_BYTES_SHOWN = 400
# Leads the run's process group, and ends it if our pipe closes unannounced, as when we are killed outright.
# It reads in a subshell because Ray kills a leaving worker's direct children.
WATCHDOG = ["/bin/sh", "-c", "trap '' TERM; (read -r _ || kill -s KILL 0); :"]


def run_process(arguments: Sequence[str], folder: Path, timeout: float | None) -> None:
    """Run a program in `folder`, and raise HmstudyError unless it ends in time with status 0.

    Its output is left in that folder, in `stdout.txt` and `stderr.txt`.
    """
    with (
        (folder / "stdout.txt").open("wb") as stdout,
        (folder / "stderr.txt").open("wb") as stderr,
        subprocess.Popen(WATCHDOG, stdin=subprocess.PIPE, stdout=stderr, stderr=stderr, process_group=0) as watchdog,
    ):
        group, program = watchdog.pid, None
        try:
            program = subprocess.Popen(
                arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=group
            )
            status = program.wait(timeout)
        except OSError as error:
            raise HmstudyError(f"cannot start {arguments[0]!r}: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise HmstudyError(f"timed out after {timeout:g} s") from None
        finally:
            _end_group(watchdog, program)
    if status:
        ending = f"exit status {status}" if status > 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"
        raise HmstudyError(failure_in(folder, ending))


def failure_in(folder: Path, ending: str) -> str:
    """Return how a run ended, followed by the last lines of its logs."""
    last_words = _tail(folder / "stderr.txt") or _tail(folder / "stdout.txt")
    return ending + f": {last_words}" * bool(last_words)


def _attempt_folders(first: Path) -> Iterator[Path]:
    return chain([first], (first.with_name(f"{first.name}-{attempt}") for attempt in count(2)))


def attempts_at(first: Path) -> list[Path]:
    """Return the folders of all attempts so far at the run whose first folder this is."""
    return list(takewhile(Path.exists, _attempt_folders(first)))


def new_attempt(first: Path) -> Path:
    """Make a folder that did not exist, so that no attempt can read an earlier one's outputs."""
    for folder in _attempt_folders(first):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def _end_group(watchdog: subprocess.Popen[bytes], program: subprocess.Popen[bytes] | None) -> None:
    if program and program.poll() is None:  # a launcher such as mpirun needs a moment to end its remote processes
        os.killpg(watchdog.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            program.wait(GRACE_SECONDS)
    watchdog.communicate(b"\n")
    with suppress(ProcessLookupError):
        os.killpg(watchdog.pid, signal.SIGKILL)
    if program:
        program.kill()  # it may have left the group
        program.wait()


def _tail(log: Path) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_BYTES_SHOWN))
        return " | ".join(line.strip() for line in file.read().decode(errors="replace").strip().splitlines()[-3:])
