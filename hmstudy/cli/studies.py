"""Commands for a whole study: run, status, report and database."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from hmstudy.cli.console import console, say
from hmstudy.cli.options import Address, Cpus, Out, ResultsFolder, StudyFile


def run(
    study: StudyFile,
    out: Out = None,
    replicates: Annotated[int | None, Option(min=1, metavar="N", help="In place of the study file's.")] = None,
    cpus: Cpus = None,
    address: Address = None,
    only: Annotated[list[int] | None, Option(metavar="N", help="Run just this replicate. May be repeated.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say how much work there is, and do none.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the folder's results and start again.")] = False,
    same_simulator: Annotated[
        bool, Option("--same-simulator", help="Carry on although the simulator was edited: its results are the same.")
    ] = False,
    write_report: Annotated[bool, Option("--report/--no-report", help="Write DIR/report.html at the end.")] = True,
) -> None:
    """Run a study, or carry on with it, and write its report."""
    from hmstudy.cli.progress import progress_bars
    from hmstudy.cli.summary import show_status
    from hmstudy.cluster.run import carry_out
    from hmstudy.store.status import status
    from hmstudy.study.request import Request

    request = Request.of(study, out, replicates, only or (), overwrite=overwrite, same_simulator=same_simulator)
    if dry_run:
        typer.echo(request.describe_work())
        return
    with progress_bars() as progress:
        carry_out(request, cpus, address, progress)
    outcome = status(request.folder)
    show_status(outcome, console)
    if write_report:
        from hmstudy.report import page
        from hmstudy.store.results import load

        typer.echo(page.write_report(load(request.folder)))
    if any(not only or slot.replicate in only for slot in outcome.failed):
        raise typer.Exit(1)


def status(folder: ResultsFolder) -> None:
    """Show how far a study has come, even while it runs."""
    from hmstudy.cli.summary import show_status
    from hmstudy.store.folder import Folder
    from hmstudy.store.status import status

    show_status(status(Folder(folder)), Console(markup=False, highlight=False, emoji=False))


def report(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="A results folder, or several to compare.")],
    output: Annotated[Path | None, Option(metavar="FILE", help="[default: in the first folder]")] = None,
) -> None:
    """Write the HTML report from stored results alone."""
    from hmstudy.report.page import write_report
    from hmstudy.store.results import load

    results = [load(folder) for folder in folders]
    typer.echo(write_report(results if len(results) > 1 else results[0], output))


def database(
    study: StudyFile,
    output: Annotated[
        Path | None, Argument(metavar="[FILE.parquet]", help="[default: the path under the study's [database]]")
    ] = None,
    runs: Annotated[int | None, Option(min=1, metavar="N", help="[default: runs under the study's [database]]")] = None,
    cpus: Cpus = None,
    address: Address = None,
) -> None:
    """Run a study's simulator at uniform random inputs, into a Parquet file.

    The same command resumes a build that was cut short, and a larger --runs adds to a finished one.
    """
    from hmstudy.cli.progress import progress_bars
    from hmstudy.cluster.compute import Compute
    from hmstudy.study.database import Build
    from hmstudy.study.file import load_study

    build = Build.asked_for(load_study(study), output, runs)
    with Compute(cpus, address) as compute, progress_bars() as progress:
        total, failed = build.run(lambda: compute.workers, progress)
    say(f"{total:,} runs" + (f", of which {failed:,} failed; see the column `failure`" if failed else ""))
    typer.echo(build)
