"""Running a study: from its file, through Ray, to its results folder."""

from collections.abc import Collection

from hmstudy.api.results import Results
from hmstudy.cluster.compute import Compute
from hmstudy.errors import HmstudyError, warn
from hmstudy.progress import Progress, tallies
from hmstudy.signals import unwinding_on_sigterm
from hmstudy.store.folder import Folder, Location, default_out
from hmstudy.study.definition import Study
from hmstudy.study.file import load_study
from hmstudy.study.launch import Launch
from hmstudy.study.revision import revise_folder


def run_study(
    study: Study | Location,
    out: Location | None = None,
    *,
    replicates: int | None = None,
    cpus: int | None = None,
    address: str | None = None,
    only: Collection[int] = (),
    overwrite: bool = False,
    same_simulator: bool = False,
    progress: Progress | None = None,
) -> Results:
    """Run an `hm.Study` or a study file, or carry on from what `out` holds.

    `out` defaults to `reports/<name>`, and may be a URI. A Ray runtime that is running already is used and left
    running. Otherwise the cluster at `address` is joined, or an embedded Ray is started and stopped. With `cpus=0`
    there is no Ray. `only` picks replicates. Matches that fail for good are in `failures`, with a warning; if nothing
    at all succeeds, that is an error.
    """
    launch = Launch.of(study, out, replicates, only, overwrite=overwrite, same_simulator=same_simulator)
    with tallies() as shown:
        results = Results(carry_out(launch, cpus, address, progress or shown))
    if len(failures := results.failures):
        message = f"{len(failures):,} of {results.planned:,} matches failed. The first cause: {failures['cause'][0]}"
        if results.waves.empty:
            raise HmstudyError(message)
        warn([message])
    return results


def revise_study(
    study: Study | Location,
    out: Location | None = None,
    *,
    cpus: int | None = None,
    address: str | None = None,
    progress: Progress | None = None,
) -> Results:
    """Revise every match in `out` to the problem that the study now states, as `HistoryMatch.revise` does.

    No run is made. `run_study` then carries on under the new problem. The other arguments are those of `run_study`.
    """
    plan = study if isinstance(study, Study) else load_study(study, simulator=False)
    folder = Folder(out or default_out(plan.name))
    with unwinding_on_sigterm(), Compute(cpus, address) as compute, tallies() as shown:
        if not revise_folder(plan, folder, compute.work_through, progress or shown):
            warn([f"The problem is as {folder} has it, so nothing is judged again."])
    return Results(folder)


def carry_out(launch: Launch, cpus: int | None, address: str | None, progress: Progress) -> Folder:
    """Do a launch's work in this process or on Ray, and return the folder that has its results."""
    with unwinding_on_sigterm(), Compute(cpus, address) as compute:
        return launch.carry_out(lambda: compute.workers, compute.work_through, progress)
