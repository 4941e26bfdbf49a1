"""Runs that are batch jobs, and so outlive the process that submitted them.

Nothing about a job is kept only in memory. A run's folder is named after all that decides its outputs, and Slurm says
which folder each job works in, so whoever next wants the same run finds its job.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hmstudy.errors import HmstudyError
from hmstudy.progress import stage
from hmstudy.simulators.process import attempts_at, failure_in, new_attempt
from hmstudy.simulators.protocol import Outcomes
from hmstudy.simulators.slurm import BusyError, Job, exit_status, jobs_by_folder

COLLECTED = "hmstudy-collected"
"""Marks a folder whose outcome has been taken. A later match makes the run anew, as unlisted data may have changed."""
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
PATIENCE_SECONDS = 3600
"""How long Slurm may go without answering, as while its controller restarts."""


@dataclass(eq=False)
class QueuedRun:
    first_folder: Path
    submit: Callable[[Path], None]
    outcome: Callable[[Path, str], Outcomes]
    """Takes the folder of a job that has ended, and why the job failed, which is empty if it did not."""
    retries: int
    folder: Path | None = None
    """The folder of the present attempt, once there is one."""
    is_submitted: bool = False

    def pick_up(self, jobs: dict[Path, Job]) -> None:
        """Take over an attempt that was never collected, unless it was cancelled or never reached the queue."""
        for folder in attempts_at(self.first_folder):
            job = jobs.get(folder)
            if not (folder / COLLECTED).exists() and (
                job.state != "CANCELLED" if job else exit_status(folder) is not None
            ):
                self.folder, self.is_submitted = folder, True


def run_as_jobs(runs: list[QueuedRun], sbatch: str) -> Iterator[Outcomes]:
    """Submit all the runs that have no job yet, and yield each one's outcome as its job ends."""
    started = answered = time.monotonic()
    jobs = jobs_by_folder(sbatch)
    for run in runs:
        run.pick_up(jobs)
    while runs:
        taken = []
        for run in [run for run in runs if _has_ended(run, jobs)]:
            assert run.folder
            if (outcome := run.outcome(run.folder, _failure(run.folder, jobs.get(run.folder)))).error:
                (run.folder / COLLECTED).touch()
                if run.retries:
                    run.folder, run.is_submitted, run.retries = None, False, run.retries - 1
                    continue
            runs.remove(run)
            yield outcome
            taken.append(run.folder)
        with stage(_submit([run for run in runs if not run.is_submitted], jobs) or _waiting_for(runs, jobs)):
            pause = (time.monotonic() - started) / 20 * bool(runs)
            time.sleep(min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE))
        # Marked only now, because on Ray an outcome takes a moment to reach the record.
        for folder in taken:
            (folder / COLLECTED).touch()
        while runs:
            try:
                jobs, answered = jobs_by_folder(sbatch), time.monotonic()
                break
            except HmstudyError as error:
                if time.monotonic() > answered + PATIENCE_SECONDS:
                    raise HmstudyError(f"{error}. The jobs go on, and running again picks them up") from None
                time.sleep(10 * SHORTEST_PAUSE)


def _has_ended(run: QueuedRun, jobs: dict[Path, Job]) -> bool:
    # The folder is not looked at earlier, as a network disk would remember for a while that its files were absent.
    return run.is_submitted and (run.folder not in jobs or jobs[run.folder].has_ended)


def _submit(runs: list[QueuedRun], jobs: dict[Path, Job]) -> str:
    """Submit runs until Slurm takes no more for now. Return its reason, which is empty if it took all."""
    for run in runs:
        if run.folder not in jobs:  # A submission whose answer timed out may have got through.
            run.folder = run.folder or new_attempt(run.first_folder)
            try:
                run.submit(run.folder)
            except BusyError as error:
                return f"waiting, as {error}"
        run.is_submitted = True
    return ""


def _waiting_for(runs: list[QueuedRun], jobs: dict[Path, Job]) -> str:
    running = sum(run.folder in jobs and jobs[run.folder].state == "RUNNING" for run in runs)
    return f"{running:,} jobs running and {len(runs) - running:,} queued"


def _failure(folder: Path, job: Job | None) -> str:
    status = exit_status(folder)
    if job and job.state not in ("COMPLETED", "FAILED"):
        return failure_in(folder, f"job {job.number} ended as {job.state}")
    if status is None:
        return failure_in(folder, "its job did not run to the end, or could not see this folder")
    return failure_in(folder, f"exit status {status}") if status else ""
