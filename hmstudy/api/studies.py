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
    """Run every match of a study in parallel, or carry on from what its results folder holds.

    If Ray is running in this process already, it is used and left running. A match that fails for good does not stop
    the others. It is listed in `Results.failures`, with a warning.

    Args:
        study: An `hm.Study`, or the path of a study file.
        out: The path or URI of the results folder. The default is `reports/<name>`.
        replicates: The number of replicates, in place of the study's own.
        cpus: The number of CPUs to use. The default is all. With 0, the work is done in this process, without Ray.
        address: The address of a Ray cluster to join. By default, Ray is started on this machine and stopped at the
            end.
        only: The numbers of the replicates to run, counted from 1. The default is all.
        overwrite: Start afresh, and replace what `out` holds once a match has finished. By default, the study carries
            on.
        same_simulator: Carry on although the simulator has been edited since it made the earlier runs. Set this only if
            its outputs are the same.
        progress: A function `progress(what, done, total)` that is told how far the work has come, in place of the line
            in the terminal. `total` may be None.

    Returns:
        The `hm.Results` in `out`.

    Raises:
        InputError: If the study cannot be used, or has changed in a way that the stored results cannot follow.
        HmstudyError: If matches failed and no wave at all was finished.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> study = hm.Study(problems={"line": problem}, replicates=2, waves=1, runs_per_wave=12)
        >>> results = hm.run_study(study, "reports/line", cpus=0)
        >>> results.complete, len(results.runs)
        (True, 24)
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
    """Revise every stored match of a study to the problem that it now states, as `HistoryMatch.revise` does.

    No run is made. `hm.run_study` then carries on under the new problem. If the problem is unchanged, there is a
    warning.

    Args:
        study: The revised `hm.Study`, or the path of the edited study file.
        out: The path or URI of the results folder. The default is `reports/<name>`.
        cpus: The number of CPUs to use. The default is all. With 0, the work is done in this process, without Ray.
        address: The address of a Ray cluster to join. By default, Ray is started on this machine and stopped at the
            end.
        progress: A function `progress(what, done, total)` that is told how far the work has come, in place of the line
            in the terminal. `total` may be None.

    Returns:
        The `hm.Results` in `out`.

    Raises:
        InputError: If the stored runs cannot serve the new problem.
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
