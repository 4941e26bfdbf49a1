"""Running a study: from its file, through Ray, to its results folder."""

import warnings
from collections.abc import Collection

from hmstudy.cluster.compute import Compute
from hmstudy.errors import HmstudyError
from hmstudy.store import lock
from hmstudy.store.folder import Location
from hmstudy.store.results import Results
from hmstudy.study.events import Progress
from hmstudy.study.request import Request
from hmstudy.study.schedule import Schedule


def run_study(
    study: Location,
    out: Location | None = None,
    *,
    replicates: int | None = None,
    cpus: int | None = None,
    address: str | None = None,
    only: Collection[int] = (),
    overwrite: bool = False,
    same_simulator: bool = False,
    progress: Progress = lambda what, done, total: None,
) -> Results:
    """Run a study file, or carry on from what `out` holds. `out` defaults to `reports/<name>`, and may be a URI.

    A Ray runtime that is running already is used and left running. Otherwise the cluster at `address` is joined, or
    an embedded Ray is started and stopped. With `cpus=0` there is no Ray. `only` picks replicates.
    Matches that fail for good are in `failures`, with a warning; if nothing at all succeeds, that is an error.
    """
    request = Request.of(study, out, replicates, only, overwrite=overwrite, same_simulator=same_simulator)
    carry_out(request, cpus, address, progress)
    results = Results(request.folder)
    if len(failures := results.failures):
        message = f"{len(failures):,} of {results.planned:,} matches failed. The first cause: {failures['cause'][0]}"
        if results.waves.empty:
            raise HmstudyError(message)
        warnings.warn(message, stacklevel=2)
    return results


def carry_out(request: Request, cpus: int | None, address: str | None, progress: Progress) -> None:
    compute = Compute(cpus, address)
    with lock.writing(request.folder):
        with compute:
            schedule = Schedule(*request.prepare(lambda: compute.workers, progress), progress)
            if schedule.waves_left:
                compute.work_through(schedule)
        schedule.finish()
