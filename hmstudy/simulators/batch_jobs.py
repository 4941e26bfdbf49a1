"""Runs that are batch jobs, and so outlive the process that submitted them.

Nothing about a job is kept only in memory. A run's folder is named after its match and its inputs, and Slurm says which
folder each job works in, so whoever carries on with that match finds the job.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmstudy.errors import HmstudyError, warn
from hmstudy.progress import stage
from hmstudy.simulators.process import attempts_at, failure_in, new_attempt
from hmstudy.simulators.protocol import Outcomes
from hmstudy.simulators.slurm import DECLINED, BusyError, Job, exit_status, jobs_by_folder

FAILED, VERSIONS = "hmstudy-failed", "hmstudy-versions"
"""Files in a job's folder: a mark that its failure has been told, and the names of the simulator that it was for."""
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
PATIENCE_SECONDS = 3600
"""How long Slurm may go without answering, as while its controller restarts."""


@dataclass(eq=False)
class QueuedRun:
    first_folder: Path
    versions: set[str]
    """Names for the present simulator. An earlier job serves if it was submitted under any of them."""
    submit: Callable[[Path], None]
    outcome: Callable[[Path, str], Outcomes]
    """Takes the folder of a job that has ended, and why the job failed, which is empty if it did not."""
    retries: int
    folder: Path | None = None
    """The folder of the present attempt, once there is one."""
    is_submitted: bool = False

    def pick_up(self, jobs: dict[Path, Job]) -> None:
        """Take over an earlier attempt that is under way, or that ended by itself and has not been dealt with."""
        for folder in attempts_at(self.first_folder):
            job, noted = jobs.get(folder), folder / VERSIONS
            if not (noted.exists() and self.versions & set(noted.read_text().split())):
                continue
            if (folder / FAILED).exists():  # Its outputs may only have been looked for in the wrong place.
                usable = exit_status(folder) == 0 and not _has_failed(self.outcome(folder, ""))
            else:
                usable = job.state != "CANCELLED" if job else exit_status(folder) is not None
            if usable:
                self.folder, self.is_submitted = folder, True

    def start(self) -> None:
        self.folder = self.folder or new_attempt(self.first_folder)
        (self.folder / VERSIONS).write_text(" ".join(self.versions))
        self.submit(self.folder)


def run_as_jobs(runs: list[QueuedRun], sbatch: str) -> Iterator[Outcomes]:
    """Submit all the runs that have no job yet, and yield each one's outcome as its job ends."""
    try:
        yield from _until_all_have_ended(runs, sbatch)
    except (KeyboardInterrupt, SystemExit):
        if left := sum(run.is_submitted for run in runs):
            warn([f"{left:,} batch job(s) are left with Slurm. Carrying on picks them up, and scancel ends them."])
        raise


def _until_all_have_ended(runs: list[QueuedRun], sbatch: str) -> Iterator[Outcomes]:
    started = time.monotonic()
    jobs = jobs_by_folder(sbatch)
    for run in runs:
        run.pick_up(jobs)
    while runs:
        for run in [run for run in runs if _has_ended(run, jobs)]:
            assert run.folder
            if (run.folder / DECLINED).exists():
                run.folder, run.is_submitted = None, False
                continue
            if _has_failed(outcome := run.outcome(run.folder, _failure(run.folder, jobs.get(run.folder)))):
                (run.folder / FAILED).touch()
                if run.retries:
                    run.folder, run.is_submitted, run.retries = None, False, run.retries - 1
                    continue
            runs.remove(run)
            yield outcome
        if runs:
            with stage(_submit([run for run in runs if not run.is_submitted], jobs) or _waiting_for(runs, jobs)):
                time.sleep(min(max((time.monotonic() - started) / 20, SHORTEST_PAUSE), LONGEST_PAUSE))
                jobs = _jobs_patiently(sbatch)


def _jobs_patiently(sbatch: str) -> dict[Path, Job]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return jobs_by_folder(sbatch)
        except HmstudyError as error:
            if time.monotonic() > deadline:
                raise HmstudyError(f"{error}. The jobs go on, and running again picks them up") from None
        time.sleep(10 * SHORTEST_PAUSE)


def _has_failed(outcome: Outcomes) -> bool:
    given = (outcome.columns[name][0] for name in outcome.batch.outputs if name in outcome.columns)
    return bool(outcome.error) or not any(np.isfinite(np.asarray(value, float)).any() for value in given)


def _has_ended(run: QueuedRun, jobs: dict[Path, Job]) -> bool:
    # The folder is not looked at earlier, as a network disk would remember for a while that its files were absent.
    return run.is_submitted and (run.folder not in jobs or jobs[run.folder].has_ended)


def _submit(runs: list[QueuedRun], jobs: dict[Path, Job]) -> str:
    """Submit runs until Slurm takes no more for now. Return its reason, which is empty if it took all."""
    for run in runs:
        if run.folder not in jobs:  # A submission whose answer timed out may have got through.
            try:
                run.start()
            except BusyError as error:
                return f"waiting, as {error}"
        run.is_submitted = True
    return ""


def _waiting_for(runs: list[QueuedRun], jobs: dict[Path, Job]) -> str:
    running = sum(run.folder in jobs and jobs[run.folder].state == "RUNNING" for run in runs)
    reasons = sorted({jobs[run.folder].reason for run in runs if run.folder in jobs} - {"None"})
    return f"jobs: {running:,} running, {len(runs) - running:,} queued" + f" ({', '.join(reasons[:3])})" * bool(reasons)


def _failure(folder: Path, job: Job | None) -> str:
    status = exit_status(folder)
    if job and job.state not in ("COMPLETED", "FAILED"):
        return failure_in(folder, f"job {job.number} ended as {job.state}")
    if status is None:
        return failure_in(folder, "its job did not run to the end, or could not see this folder")
    return failure_in(folder, f"exit status {status}") if status else ""
