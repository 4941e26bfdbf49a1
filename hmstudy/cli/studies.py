"""Commands for a whole study: run, revise, status, report and database."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from hmstudy.cli.console import console, say
from hmstudy.cli.options import Address, Cpus, Out, ResultsFolder, SameSimulator, StudyFile
from hmstudy.errors import DamagedError


def run(
    study: StudyFile,
    out: Out = None,
    replicates: Annotated[int | None, Option(min=1, metavar="N", help="In place of the study file's.")] = None,
    cpus: Cpus = None,
    address: Address = None,
    only: Annotated[list[int] | None, Option(metavar="N", help="Run just this replicate. May be repeated.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say how much work there is, and do none.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start again. The old results stay until new ones exist.")
    ] = False,
    same_simulator: SameSimulator = False,
    write_report: Annotated[bool, Option("--report/--no-report", help="Write DIR/report.html at the end.")] = True,
) -> None:
    """Run a study, or carry on with it, and write its report."""
    from hmstudy.api.results import load
    from hmstudy.api.results import write_report as write
    from hmstudy.api.studies import carry_out
    from hmstudy.cli.summary import show_notes, show_status
    from hmstudy.progress import tallies
    from hmstudy.store.status import status
    from hmstudy.study.launch import Launch

    launch = Launch.of(study, out, replicates, only or (), overwrite=overwrite, same_simulator=same_simulator)
    if dry_run:
        typer.echo(launch.describe_work())
        return
    with tallies(say) as progress:
        folder = carry_out(launch, cpus, address, progress)
    outcome, results = status(folder), load(folder)
    show_notes(results.table("waves", ["notes"]).to_dict("records"), outcome.planned, console)
    show_status(outcome, console)
    if write_report:
        typer.echo(write(results))
    if any(not only or wave.replicate in only for wave in outcome.failed):
        raise typer.Exit(1)


def revise(
    study: StudyFile,
    out: Out = None,
    cpus: Cpus = None,
    address: Address = None,
    write_report: Annotated[bool, Option("--report/--no-report", help="Write DIR/report.html at the end.")] = True,
) -> None:
    """Judge the stored runs again, under the problem that the study file now states. No run is made."""
    from hmstudy.api.results import write_report as write
    from hmstudy.api.studies import revise_study
    from hmstudy.cli.summary import show_notes, show_status
    from hmstudy.progress import tallies
    from hmstudy.store.layout import REPORT
    from hmstudy.store.status import status

    with tallies(say) as progress:
        results = revise_study(study, out, cpus=cpus, address=address, progress=progress)
    outcome, waves = status(results.folder), results.table("waves", ["notes"])
    last = waves.drop_duplicates(["problem", "condition", "branch", "replicate"], keep="last")
    show_notes(last.to_dict("records"), outcome.planned, console)
    show_status(outcome, console)
    typer.echo(write(results)) if write_report else results.folder.delete(REPORT)
    if outcome.failed:
        raise typer.Exit(1)


def status(folder: ResultsFolder) -> None:
    """Show how far a study has come, even while it runs."""
    from hmstudy.cli.summary import show_status
    from hmstudy.store.folder import Folder
    from hmstudy.store.status import status

    try:
        outcome = status(Folder(folder))
    except DamagedError as damage:
        from hmstudy.study.repair import repair

        repair(Folder(folder), damage)
        outcome = status(Folder(folder))
    show_status(outcome, Console(markup=False, highlight=False, emoji=False))


def report(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="A results folder, or several to compare.")],
    output: Annotated[Path | None, Option(metavar="FILE", help="[default: in the first folder]")] = None,
) -> None:
    """Write the HTML report from stored results alone."""
    from hmstudy.api.results import load, write_report

    results = [load(folder) for folder in folders]
    typer.echo(write_report(results if len(results) > 1 else results[0], output))


def export(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="A results folder, or several to compare.")],
    output: Annotated[str | None, Option(metavar="FOLDER", help="[default: export, in the first folder]")] = None,
) -> None:
    """Write the report's figures (SVG, PNG, PDF), tables (CSV, LaTeX) and paragraph of methods as files."""
    from hmstudy.api.results import export

    typer.echo(export(folders, output))


def database(
    study: StudyFile,
    output: Annotated[
        Path | None, Argument(metavar="[FILE.parquet]", help="[default: the path under the study's [database]]")
    ] = None,
    runs: Annotated[int | None, Option(min=1, metavar="N", help="[default: runs under the study's [database]]")] = None,
    cpus: Cpus = None,
    address: Address = None,
    same_simulator: SameSimulator = False,
) -> None:
    """Run a study's simulator at uniform random inputs, into a Parquet file.

    The same command resumes a build that was cut short, and a larger --runs adds to a finished one.
    """
    from hmstudy.cluster.compute import Compute
    from hmstudy.progress import tallies
    from hmstudy.study.database import DatabaseFile
    from hmstudy.study.file import load_study

    file = DatabaseFile.asked_for(load_study(study), output, runs, same_simulator)
    with Compute(cpus, address) as compute, tallies(say) as progress:
        total, failed = file.build(lambda: compute.workers, progress)
    say(f"{total:,} runs" + (f", of which {failed:,} failed; see the column `failure`" if failed else ""))
    typer.echo(file)
